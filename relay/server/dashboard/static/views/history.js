// Past requests: who answered, how, and what the harness then did.

import { duration, moment, seconds } from "../lib/format.js";
import { usePages } from "../lib/hooks.js";
import { html } from "../lib/html.js";
import { memo } from "../lib/memo.js";
import { decisionOf, sequelOf } from "../lib/outcome.js";
import { approvalLink, setQuery } from "../lib/route.js";
import { store } from "../lib/store.js";
import { useEffect, useRef } from "../vendor/hooks.js";
import { Choice, Empty, Icon, Labels, RunLink, Search } from "./widgets.js";

const REFRESH_MS = 1000;
const SHOWN = [
  ["", "All"],
  ["allowed", "Allowed"],
  ["denied", "Denied"],
  ["rule", "By rule"],
  ["grant", "By grant"],
  ["unanswered", "Unanswered"],
];

export function History({ query }) {
  const [show, search, run] = ["show", "search", "run"].map((name) => query.get(name) ?? "");
  const list = usePages("v1/dashboard/history", { show, search, run }, "approvals");
  const loaded = useRef({ seq: store.approvalsSeq, at: performance.now() });
  useEffect(() => {
    // Someone who has paged back or is searching reads the past, and keeps their place.
    const due = loaded.current.seq !== store.approvalsSeq && performance.now() - loaded.current.at > REFRESH_MS;
    if (!due || !list.current || list.pages > 1 || search || scrollY > innerHeight / 2) return;
    loaded.current = { seq: store.approvalsSeq, at: Infinity };
    list.reload().then(() => (loaded.current.at = performance.now()));
  });
  const rows = memo(() => list.rows.map((approval) => html`<${Row} key=${approval.approval} approval=${approval} />`), [list.rows]);

  return html`<div class="heading"><h1>History</h1><p>Newest request first</p></div>
    <div class="filters">
      <${Search} label="Search commands, runs and names" value=${search} onChange=${(search) => setQuery({ search })} />
      <${Choice} label="Show" options=${SHOWN} value=${show} onChange=${(show) => setQuery({ show })} />
      ${run &&
      html`<button class="button picked" aria-label="Show every run" onClick=${() => setQuery({ run: "" })}>
        <span>run ${run}</span><${Icon} name="cross" />
      </button>`}
    </div>
    ${list.error && html`<p class="bad" role="alert">The history cannot be read: ${list.error.message}</p>`}
    ${list.rows.length > 0 &&
    html`<div class="table history panel" role="table" aria-label="Decisions">
      <div role="row" class="head">
        ${["When", "Call", "Decision", "Then"].map((name) => html`<div role="columnheader">${name}</div>`)}
      </div>
      ${rows}
    </div>`}
    ${!list.rows.length && list.current && !list.more &&
    html`<${Empty} icon="clock" title=${query.size ? "No decision matches" : "No decisions yet"}>
      <p>Every answer is kept here, with the calls that an earlier, wider approval let through.</p>
    <//>`}
    ${list.more && html`<button class="button more" onClick=${list.more}>Look further back</button>`}`;
}

function Row({ approval }) {
  const [{ verdict, tone, by }, sequel] = [decisionOf(approval), sequelOf(approval)];
  const at = approval.decision?.at ?? approval.closed_at ?? approval.at;
  const waited = seconds(at) - seconds(approval.at);
  return html`<div role="row">
    <div role="cell" class="when">
      <time datetime=${at} title=${at}>${moment(at)}</time>
      ${waited >= 1 && html`<span class="muted">waited ${duration(waited)}</span>`}
    </div>
    <div role="cell" class="call">
      <a class="code" href=${approvalLink(approval.approval)}>${approval.summary || "a call that the harness did not name"}</a>
      <span class="origin"><${RunLink} id=${approval.run} /><${Labels} labels=${approval.labels} /></span>
    </div>
    <div role="cell" class="decision">
      <span><span class="pill ${tone}">${verdict}</span>${" "}${by}</span>
      ${approval.decision?.note && html`<q class="muted">${approval.decision.note}</q>`}
    </div>
    <div role="cell" class="then ${sequel.tone ?? "muted"}">${sequel.text}</div>
  </div>`;
}
