// The inbox with the fleet beside it, and one approval by itself.

import { capital, count, duration, moment, plural, seconds } from "../lib/format.js";
import { useFetched } from "../lib/hooks.js";
import { html } from "../lib/html.js";
import { approvalLink } from "../lib/route.js";
import { mayDecide, now, store, waiting } from "../lib/store.js";
import { useEffect, useRef } from "../vendor/hooks.js";
import { Key } from "./answer_button.js";
import { Board } from "./board.js";
import { Card } from "./card.js";
import { Connect } from "./connect.js";
import { EditDiff } from "./edit.js";
import { Overview } from "./overview.js";
import { Result } from "./approval_status.js";
import { Unsent } from "./unsent.js";
import { Empty, RunLink } from "./widgets.js";

const UNCONFIRMED_SHOWN = 20;

/** Such as "2 calls, 1 question, the oldest for 3m 5s". */
function inWords(items) {
  const kinds = ["call", "plan", "question", "idle run"].map((kind) => [items.filter((item) => (item.kind ?? "idle run") === kind).length, kind]);
  const oldest = items.reduce((least, { at }) => Math.min(least, seconds(at)), Infinity);
  return [...kinds.filter(([number]) => number).map((pair) => plural(...pair)), `${items.length > 1 ? "the oldest " : ""}for ${duration(now() - oldest)}`].join(", ");
}

export function Inbox() {
  const items = waiting();
  const before = (tidy) =>
    html`<div class="heading">
      <h1 id="heading">Inbox</h1>
      <p>${items.length > 0 && inWords(items)}</p>
      <span class="controls">
        ${items.length > 0 && mayDecide() && html`<span class="hint muted"><kbd>j</kbd><kbd>k</kbd> mark a card</span>`}
        ${tidy && html`<button class="button quiet" title="Clear answered cards, and group identical ones" onClick=${tidy}>Tidy up<${Key}>c<//></button>`}
      </span>
    </div>`;
  const after = (onCards) => html`${!onCards.length && html`<${NothingWaits} />`}<${Unsent} onCards=${onCards} /><${Unconfirmed} onCards=${onCards} />`;
  return html`<div class="split">
    <section aria-labelledby="heading">
      <${Board} approvals=${store.approvals} idle=${items.filter((item) => item.idle)} before=${before} after=${after} />
    </section>
    <${Overview} />
  </div>`;
}

function NothingWaits() {
  const { found } = useFetched(store.runs.size ? null : "v1/runs");
  if (found?.runs.length === 0) return html`<${Connect} />`;
  if (!found && !store.runs.size) return null;
  return html`<${Empty} icon="check" title="Nothing waits for you">
    <p>A call, a question or a run whose turn has ended shows up here at once. Past answers are in the <a href="#/history">history</a>.</p>
  <//>`;
}

function Unconfirmed({ onCards }) {
  const except = new Set(onCards.map(({ approval }) => approval));
  const decided = [...store.approvals.values()].filter(
    (one) => one.state === "decided" && !except.has(one.approval) && now() - seconds(one.decision.at) > 2,
  );
  if (!decided.length) return null;
  return html`<details class="leftovers panel">
    <summary>${plural(decided.length, "answer")} that no agent has confirmed yet</summary>
    <ul>
      ${decided.slice(-UNCONFIRMED_SHOWN).map(
        (one) =>
          html`<li key=${one.approval}>
            <span><${RunLink} id=${one.run} />${" "}<a class="code" href=${approvalLink(one.approval)}>${one.summary}</a></span>
            <${Result} members=${[one]} />
          </li>`,
      )}
    </ul>
  </details>`;
}

export function OneApproval({ subject }) {
  const [live, last, place] = [store.approvals.get(Number(subject)), useRef(), useRef()];
  const number = /^\d{1,18}$/.test(subject) ? subject : 0;
  // The store drops an approval after it closes, so fetch it again then.
  const { found, error } = useFetched(`v1/dashboard/approvals/${number}`, Boolean(live));
  last.current = live ?? (last.current?.closed_at ? last.current : found);
  const approval = last.current;
  useEffect(() => place.current?.querySelector(".card").focus({ preventScroll: true }), [Boolean(approval)]);
  if (!approval) {
    return error && html`<${Empty} icon="search" title=${error.status === 404 ? "No such approval" : capital(error.message)}>
      <p>It may be older than what the journal keeps. <a href="#/">Back to the inbox</a></p>
    <//>`;
  }
  const { decision, closed_at } = approval;
  const others = waiting().filter((one) => one.approval !== approval.approval).length;
  const facts = [
    ["Asked", moment(approval.at)],
    ["Decided", decision && `${moment(decision.at)}, after ${duration(seconds(decision.at) - seconds(approval.at))}`],
    ["Note", decision?.note],
    ["Answers", approval.answers?.map((answer) => answer.join(", ")).join("\n")],
    ["Edited", approval.edited_input && found && html`<${EditDiff} fields=${found.editing} input=${approval.edited_input} />`],
    ["Closed", closed_at && moment(closed_at)],
    ["The harness's id", approval.id],
  ];
  return html`<section class="narrow" ref=${place}>
    <div class="heading">
      <h1>Approval ${approval.approval}</h1>
      <p><a href="#/">${others ? `${count(others)} more in the inbox` : "Back to the inbox"}</a></p>
    </div>
    <${Card} members=${[approval]} />
    <dl class="facts panel">
      ${facts.map(([name, value]) => value && html`<div><dt>${name}</dt><dd>${value}</dd></div>`)}
    </dl>
  </section>`;
}
