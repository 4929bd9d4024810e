// Small pieces that several views share.

import { compact, count, duration, money, seconds } from "../lib/format.js";
import { html, visible } from "../lib/html.js";
import { runLink } from "../lib/route.js";
import { now } from "../lib/store.js";

const ICONS = {
  check: "m5 12.5 4.5 4.5L19 7.5",
  cross: "M6 6l12 12M18 6 6 18",
  dash: "M7 12h10",
  clock: "M12 7v5l3 2M21 12a9 9 0 1 1-18 0 9 9 0 0 1 18 0",
  bell: "M6 9a6 6 0 0 1 12 0c0 6 2 8 2 8H4s2-2 2-8M10 21h4",
  theme: "M21 12a9 9 0 1 1-18 0 9 9 0 0 1 18 0M12 3v18M12 8h7.5M12 12h9M12 16h7.5",
  keys: "M3 6h18v12H3zM7 10h.01M12 10h.01M17 10h.01M8 14h8",
  leave: "M10 4H5v16h5M15 8l4 4-4 4M19 12H9",
  phone: "M7 3h10v18H7zM11 18h2",
  menu: "M4 7h16M4 12h16M4 17h16",
  search: "m20 20-4.5-4.5M17 10.5a6.5 6.5 0 1 1-13 0 6.5 6.5 0 0 1 13 0",
  down: "M12 5v14M6 13l6 6 6-6",
  tool: "m5 7 5 5-5 5M13 17h6",
  said: "M4 5h16v11H10l-4 4v-4H4z",
  shield: "M12 3 4 6v6c0 5 4 8 8 9 4-1 8-4 8-9V6z",
  person: "M16 8a4 4 0 1 1-8 0 4 4 0 0 1 8 0M4 21c1-7 15-7 16 0",
  up: "M12 19V5M6 11l6-6 6 6",
  flag: "M6 21V4h12l-3 4 3 4H6",
  ask: "M9 9a3 3 0 1 1 4.5 2.6C12.5 12.2 12 13 12 14M12 18h.01",
  braces: "M9 4C5 4 9 12 4 12c5 0 1 8 5 8M15 4c4 0 0 8 5 8-5 0-1 8-5 8",
  warning: "M12 4 2.5 20h19zM12 10v4M12 17h.01",
};

export const Icon = ({ name }) => html`<svg class="icon" viewBox="0 0 24 24" aria-hidden="true"><path d=${ICONS[name]} /></svg>`;

export const IconButton = ({ icon, label, ...rest }) =>
  html`<button class="icon-button" aria-label=${label} title=${label} ...${rest}><${Icon} name=${icon} /></button>`;

export const RunLink = ({ id }) => html`<a class="run-link" href=${runLink(id)} title=${id}>${id}</a>`;

// Matches generated ids, such as UUIDs, which tell a person nothing.
const GENERATED_ID = /[0-9a-f]{8}|[A-Za-z0-9]{20}/;

/** A run's name for people: its id if someone chose that, or else its project. */
export function runName({ run, labels, goal }) {
  return GENERATED_ID.test(run) && (labels.project || goal) ? (labels.project ?? "") : run;
}

export const runTitle = (run) => [runName(run), run.goal].filter(Boolean).join(": ");

export function RunTitle({ run }) {
  const name = runName(run);
  const [inside, beside] = name === run.run ? ["", run.goal] : [run.goal || run.run, ""];
  return html`<span class="run-title" title=${visible(`${runTitle(run)}\n${run.run}`)}>
    <a href=${runLink(run.run)}><b>${name}</b>${inside && ` ${inside}`}</a>${beside && ` ${beside}`}
  </span>`;
}

/** A run's labels, except the standard ones that a row shows elsewhere. */
export function otherLabels(run) {
  const shown = ["harness", "host", "protocol", runName(run) === run.labels.project && "project"];
  return Object.fromEntries(Object.entries(run.labels).filter(([key]) => !shown.includes(key)));
}

export const Since = ({ at }) => html`<time datetime=${at} title=${at}>${duration(now() - seconds(at))}</time>`;

/** With `onPick` each label is a button. */
export const Labels = ({ labels, onPick }) =>
  html`<span class="labels">
    ${Object.entries(labels).map(([key, value]) => {
      const [words, pair] = [html`<i>${key}</i>${" "}${value}`, `${key}=${value}`];
      return onPick
        ? html`<button class="label" tabindex="-1" title=${visible(pair)} onClick=${() => onPick(pair)}>${words}</button>`
        : html`<span class="label" title=${visible(pair)}>${words}</span>`;
    })}
  </span>`;

export function stateOf({ state, failed, outcome, idle }) {
  if (state === "ended") return failed ? "failed" : outcome === "cancelled" ? "cancelled" : state;
  return state === "running" && idle ? "idle" : state;
}

export function State({ run }) {
  const stopping = run.cancelled && run.state !== "lost" && (run.idle ? "cancelled" : "stopping");
  return html`<span class="state ${stateOf(run)}"><i class="dot"></i>${stopping || stateOf(run)}</span>`;
}

const NEEDS = { decision: "needs a decision", answer: "needs an answer", prompt: "needs a prompt" };

export const Needs = ({ run }) => run.needs && html`<span class="pill warn">${NEEDS[run.needs]}</span>`;

export function budgetWords({ tokens, usd, spent_tokens, spent_usd }) {
  if (!spent_tokens && spent_usd === null) return "Cannot apply: the run reports no usage to hold against it";
  // Rounding must not hide which of the two is greater.
  const spell = tokens && compact(spent_tokens) === compact(tokens) ? count : compact;
  const uses = [
    tokens && (spent_tokens ? `${spell(spent_tokens)} of ${spell(tokens)} tokens` : `the run reports no tokens to hold against ${spell(tokens)}`),
    usd && (spent_usd === null ? `a price is missing, so the limit of ${money(usd)} cannot apply` : `${money(spent_usd)} of ${money(usd)}`),
  ];
  return uses.filter(Boolean).join(", ");
}

export function BudgetFlag({ budget }) {
  const flag = { exceeded: ["bad", "over budget"], unmetered: ["warn", "budget unmetered"] }[budget?.state];
  return flag && html`<span class="pill ${flag[0]}" title=${budgetWords(budget)}>${flag[1]}</span>`;
}

export const Search = ({ label, value, onChange }) =>
  html`<label class="search">
    <${Icon} name="search" />
    <input type="search" aria-label=${label} placeholder=${label} value=${value} onInput=${(e) => onChange(e.target.value)} />
  </label>`;

/** `options` are `[value, words, count]`. */
export const Choice = ({ label, options, value, onChange }) =>
  html`<div class="choice" role="group" aria-label=${label}>
    ${options.map(
      ([own, words, tally]) =>
        html`<button aria-pressed=${own === value} onClick=${() => onChange(own)}>
          ${words}${tally !== undefined && html`${" "}<b>${tally}</b>`}
        </button>`,
    )}
  </div>`;

export const Picked = ({ words, onRemove }) =>
  html`<button class="button picked" aria-label="Remove the filter ${visible(words)}" onClick=${onRemove}>
    <span>${words}</span><${Icon} name="cross" />
  </button>`;

export const Paused = () =>
  html`<button class="button paused" onClick=${() => scrollTo(0, 0)}><${Icon} name="up" />Paused while you read</button>`;

export const Empty = ({ icon, title, children }) =>
  html`<div class="empty panel">
    <span class="empty-icon"><${Icon} name=${icon} /></span>
    <h2>${title}</h2>
    ${children}
  </div>`;
