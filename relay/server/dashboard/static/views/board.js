// A list of cards in which nothing moves that a person may be reading.

import { arrange, isPending, isUntidy, tidied } from "../lib/arrange.js";
import { count } from "../lib/format.js";
import { useDocument } from "../lib/hooks.js";
import { html } from "../lib/html.js";
import { shortcut } from "../lib/keys.js";
import { isOnScreen } from "../lib/screen.js";
import { changed, keyOf } from "../lib/store.js";
import { useRef, useState } from "../vendor/hooks.js";
import { Card } from "./card.js";
import { SETTLING_MS } from "./card_frame.js";
import { IdleCard } from "./idle_card.js";

const CARDS_AT_A_TIME = 30;

/** Counts the cards that must not move: all down to the last one that has the focus, or is open and on the screen. */
function countHeld(list, cards, items, now) {
  const inUse = (element, index) => {
    if (element.matches(".open:focus-within, :has(textarea:focus)")) return true;
    const { since, members } = cards[index];
    // A card that just appeared is not held, so identical requests that arrive together can still be grouped.
    const read = now - since >= SETTLING_MS && element.matches(".open") && isOnScreen(element);
    return read && members.some((member) => items.has(keyOf(member)));
  };
  return [...(list?.children ?? [])].findLastIndex(inUse) + 1;
}

/**
 * `idle` are runs from the store's `idleRuns`. `before` renders what precedes the cards, given a function that tidies
 * them, or null if they are tidy. `after` renders what follows, given all the items on the cards.
 */
export function Board({ approvals, idle = [], before, after }) {
  const [list, cards, tidying] = [useRef(), useRef([]), useRef(false)];
  const [limit, setLimit] = useState(CARDS_AT_A_TIME);
  const now = performance.now();
  const items = new Map([...approvals, ...idle.map((run) => [keyOf(run), run])]);
  const held = tidying.current ? 0 : countHeld(list.current, cards.current, items, now);
  cards.current = arrange(tidying.current ? tidied(cards.current) : cards.current, items, held, now);
  tidying.current = false;

  // Answered cards do not count against the limit, except that at most twice the limit is shown after the held cards.
  const closed = cards.current.filter((card) => !card.members.some(isPending)).length;
  const shown = cards.current.slice(0, Math.max(held, Math.min(held + 2 * limit, limit + closed)));
  const hidden = cards.current.slice(shown.length).flatMap((card) => card.members.filter(isPending));

  const tidy = () => {
    tidying.current = true;
    changed();
  };
  useDocument("keydown", (event) => shortcut(event) === "c" && tidy());

  // A minimum height. If the page got shorter while scrolled to its end, everything on it would slide down.
  const floor = held && scrollY ? `${innerHeight - list.current.getBoundingClientRect().top}px` : "";
  return html`${before?.(isUntidy(cards.current) ? tidy : null)}
    <div class="board" style=${{ minHeight: floor }}>
      <div class="cards" ref=${list}>
        ${shown.map(({ key, members }) => html`<${members[0].idle ? IdleCard : Card} key=${key} members=${members} />`)}
      </div>
      ${hidden.length > 0 && html`<button class="button more" data-more onClick=${() => setLimit(limit + CARDS_AT_A_TIME)}>Show more: ${count(hidden.length)} waiting</button>`}
      ${after?.(cards.current.flatMap((card) => card.members))}
    </div>`;
}
