// Which cards the inbox has, and in which order. A card's members are requests, or one idle run.

import { aboutApproval, isUnderWay, sent } from "./control.js";
import { draftOf } from "./drafts.js";
import { keyOf } from "./store.js";
import { requestTopic } from "./topics.js";

// How long a closed card stays: if it was answered here, if it closed otherwise, and if our answer came too late.
const LINGER_MS = { own: 4000, other: 12_000, late: 60_000 };

export const isPending = (item) => item.state === "pending";
export const awaitsAnswer = (approval) => isPending(approval) && !isUnderWay(approval);

/** Closes a card's copy of an item that left the store: a run that is no longer idle, or a request closed long ago. */
function asClosed(copy, now) {
  return isPending(copy) || copy.state === "decided" ? { ...copy, state: "closed", changedAt: copy.idle ? now : -Infinity } : copy;
}

function lingers(item, now) {
  const own = sent(aboutApproval(item));
  const beaten = own && own.state !== "done";
  const kind = beaten ? "late" : item.idle || (own && item.state === "settled") ? "own" : "other";
  return isPending(item) || now - item.changedAt < LINGER_MS[kind];
}

/** The key by which identical requests share a card. A request with its own draft has none, so it stays separate. */
function likenessOf(members) {
  const [first] = members;
  return members.some(isPending) && first.likeness && !draftOf(requestTopic(first).key) ? first.likeness : null;
}

/** Whether any card is closed, or could be merged with another. */
export function isUntidy(cards) {
  const likenesses = cards.map(({ members }) => likenessOf(members)).filter(Boolean);
  return cards.some(({ members }) => !members.some(isPending)) || new Set(likenesses).size < likenesses.length;
}

export const tidied = (cards) => cards.map((card) => ({ ...card, members: card.members.filter(isPending) }));

/**
 * The next list of cards, each `{key, members, since}`. The first `held` keep their place and their members.
 * Among the rest, identical requests share a card, new cards go last, and idle runs go after requests.
 */
export function arrange(cards, items, held, now) {
  const [fixed, rest] = [[], []];
  const joinable = new Map();
  const placed = new Set();
  const place = (card) => {
    const likeness = likenessOf(card.members);
    if (joinable.has(likeness)) {
      joinable.get(likeness).members.push(...card.members);
    } else if (card.members.length) {
      rest.push(card);
      if (likeness) joinable.set(likeness, card);
    }
  };
  cards.forEach((card, index) => {
    const members = card.members.map((member) => items.get(keyOf(member)) ?? asClosed(member, now));
    members.forEach((member) => placed.add(keyOf(member)));
    if (index < held) fixed.push({ ...card, members });
    else place({ ...card, members: members.filter((member) => lingers(member, now)) });
  });
  const arrived = [...items.values()].filter((item) => isPending(item) && !placed.has(keyOf(item)));
  arrived.sort((a, b) => (a.at === b.at ? a.approval - b.approval : a.at < b.at ? -1 : 1));
  arrived.forEach((item) => place({ key: keyOf(item), members: [item], since: now }));
  const isIdle = ({ members }) => members[0].idle;
  return [...fixed, ...rest.filter((card) => !isIdle(card)), ...rest.filter(isIdle)];
}
