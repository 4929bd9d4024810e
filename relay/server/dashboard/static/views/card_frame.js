// What every card has: its run, and a row of buttons that the outcome replaces.

import { html, visible } from "../lib/html.js";
import { runLink } from "../lib/route.js";
import { mayDecide, store } from "../lib/store.js";
import { useLayoutEffect, useRef, useState } from "../vendor/hooks.js";
import { Steady } from "./answer_button.js";

// How long a card must stand still before it takes a click, which may have been aimed at what was there before.
export const SETTLING_MS = 500;
const UUID = /^([0-9a-f]{4})[0-9a-f-]{26}([0-9a-f]{6})$/i;

/** Whether the card's position and `shape` have been unchanged for `SETTLING_MS`. */
export function useSteady(card, shape) {
  const [steady, setSteady] = useState(false);
  const [timer, last] = [useRef(), useRef()];
  useLayoutEffect(() => {
    let top = 0;
    for (let box = card.current; box; box = box.offsetParent) top += box.offsetTop;
    if (`${top} ${shape}` === last.current) return;
    last.current = `${top} ${shape}`;
    clearTimeout(timer.current);
    timer.current = setTimeout(() => setSteady(true), SETTLING_MS);
    setSteady(false);
  });
  return steady;
}

/** `actions` show while it is `open`, and then `result` covers them, so that the card keeps its height. */
export function CardFrame({ label, open, shape = "", actions, result, children }) {
  const card = useRef();
  const steady = useSteady(card, shape);
  return html`<article ref=${card} class="card panel ${open ? "open" : "answered"}" tabindex="0" aria-label=${visible(label)} data-keys>
    <${Steady.Provider} value=${steady}>
      ${children}
      <footer>
        <div class="actions" inert=${!open}>${mayDecide() ? actions : html`<span class="muted">Waits for someone who may decide.</span>`}</div>
        <div class="result" role="status">${!open && result}</div>
      </footer>
    <//>
  </article>`;
}

/** Shortens a UUID to both its ends, since UUIDs from the same minute may begin alike. Other ids are never cut. */
export const shortId = (id) => id.replace(UUID, "$1…$2");
export const nameOf = ({ run, labels }) => labels.project || shortId(run);

/** The run's project and goal. The goal may arrive later, so it gets one line of fixed height. */
export function Origin({ item, name = nameOf(item) }) {
  const goal = store.runs.get(item.run)?.goal ?? "";
  return html`<a class="run-link" href=${runLink(item.run)} title=${item.run} data-key="o">${name}</a><span class="aim" title=${visible(goal)}>${goal}</span>`;
}

export const Fact = ({ name, value, kind = "" }) => value && html`<span class="label ${kind}"><i>${name}</i>${" "}${value}</span>`;

/** The subagent, task and directory of a request. A task that only repeats its subagent or run is left out. */
export const Asker = ({ item: { run, task, subagent, directory }, kind }) =>
  html`<${Fact} name="subagent" value=${subagent} kind=${kind} />
    <${Fact} name="task" value=${task !== subagent && task !== run && task} />
    <${Fact} name="in" value=${directory} />`;

/** The run's id and labels, except what the title already shows. */
export function RunFacts({ item: { run, labels } }) {
  const others = Object.entries(labels).filter(([name]) => name !== "project");
  return [labels.project && ["run", shortId(run)], ...others].filter(Boolean).map(([name, value]) => html`<${Fact} name=${name} value=${value} />`);
}
