// The inbox with the fleet beside it, and one approval by itself.

import { capital, count, duration, moment, plural, seconds } from "../lib/format.js";
import { useFetched } from "../lib/hooks.js";
import { html } from "../lib/html.js";
import { approvalLink } from "../lib/route.js";
import { mayDecide, now, pending, store } from "../lib/store.js";
import { useEffect, useRef } from "../vendor/hooks.js";
import { Board } from "./board.js";
import { Card } from "./card.js";
import { Connect } from "./connect.js";
import { Overview } from "./overview.js";
import { Result } from "./approval_status.js";
import { Empty, RunLink } from "./widgets.js";

const UNCONFIRMED_SHOWN = 20;

export function Inbox() {
  const waiting = pending();
  const oldest = waiting.reduce((least, { at }) => Math.min(least, seconds(at)), Infinity);
  const after = (onCards) => html`${!onCards.size && html`<${NothingWaits} />`}<${Unconfirmed} except=${onCards} />`;
  return html`<div class="split">
    <section aria-labelledby="heading">
      <div class="heading">
        <h1 id="heading">Inbox</h1>
        <p>${waiting.length ? `${count(waiting.length)} waiting, the oldest for ${duration(now() - oldest)}` : ""}</p>
        ${waiting.length > 0 && mayDecide() && html`<p class="hint"><kbd>j</kbd><kbd>k</kbd> to pick a card</p>`}
      </div>
      <${Board} approvals=${store.approvals} after=${after} />
    </section>
    <${Overview} />
  </div>`;
}

function NothingWaits() {
  const { found } = useFetched(store.runs.size ? null : "v1/runs");
  if (found?.runs.length === 0) return html`<${Connect} />`;
  if (!found && !store.runs.size) return null;
  return html`<${Empty} icon="check" title="Nothing waits for you">
    <p>A request shows up here the moment that an agent asks. Past answers are in the <a href="#/history">history</a>.</p>
  <//>`;
}

function Unconfirmed({ except }) {
  const decided = [...store.approvals.values()].filter(
    (one) => one.state === "decided" && !except.has(one.approval) && now() - seconds(one.decision.at) > 2,
  );
  if (!decided.length) return null;
  return html`<details class="unconfirmed panel">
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
  // The store lets go of an approval once it has closed, and then the daemon is asked again.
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
  const others = pending().filter((one) => one.approval !== approval.approval).length;
  const facts = [
    ["Asked", moment(approval.at)],
    ["Decided", decision && `${moment(decision.at)}, after ${duration(seconds(decision.at) - seconds(approval.at))}`],
    ["Note", decision?.note],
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
