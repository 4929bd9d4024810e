// Past requests: who answered, how, and what the harness then did.

import { duration, moment, seconds } from "../lib/format.js";
import { html } from "../lib/html.js";
import { useLive } from "../lib/live_list.js";
import { memo } from "../lib/memo.js";
import { decisionOf, sequelOf } from "../lib/outcome.js";
import { approvalLink, runLink, setQuery } from "../lib/route.js";
import { store } from "../lib/store.js";
import { useRef } from "../vendor/hooks.js";
import { Choice, Empty, Labels, Paused, Picked, RunTitle, Search, otherLabels, runTitle } from "./widgets.js";

const SHOWN = [
  ["", "All"],
  ["allowed", "Allowed"],
  ["denied", "Denied"],
  ["rule", "By rule"],
  ["grant", "By grant"],
  ["unanswered", "Unanswered"],
];
const RESULTS = { finished: ["", "Ran and finished"], failed: ["bad", "Ran and failed"], running: ["accent", "Running"], denied: ["muted", "Did not run"] };

export function History({ query }) {
  const [show, search, run, since] = ["show", "search", "run", "since"].map((name) => query.get(name) ?? "");
  // Also refresh when a running call's run changes: neither a result nor a lost run changes any approval.
  const awaited = useRef([]);
  const occasion = [store.approvalsSeq, ...awaited.current.flatMap((id) => [store.runs.get(id)?.seq, store.runs.get(id)?.state])].join();
  const list = useLive("v1/dashboard/history", { show, search: search.trim(), run, since }, { name: "approvals", occasion, pauses: true });
  awaited.current = list.rows.filter(mayYetEnd).map((approval) => approval.run);
  const rows = memo(() => list.rows.map((approval) => html`<${Row} key=${approval.approval} approval=${approval} />`), [list.rows]);

  return html`<div class="heading"><h1>History</h1><p>Newest request first</p></div>
    <div class="filters">
      <${Search} label="Search commands, runs and names" value=${search} onChange=${(search) => setQuery({ search })} />
      <${Choice} label="Show" options=${SHOWN} value=${show} onChange=${(show) => setQuery({ show })} />
      ${run && html`<${Picked} words=${list.current && list.rows[0] ? runTitle(list.rows[0]) : run} onRemove=${() => setQuery({ run: "" })} />`}
      ${since && html`<${Picked} words="since ${moment(since)}" onRemove=${() => setQuery({ since: "" })} />`}
    </div>
    ${list.error && html`<p class="bad problem" role="alert">The history cannot be read: ${list.error.message}</p>`}
    ${list.rows.length > 0 &&
    html`<div class="table history panel" role="table" aria-label="Decisions" aria-busy=${!list.current}>
      <div role="row" class="head">
        ${["When", "Call", "Decision", "Then"].map((name) => html`<div role="columnheader">${name}</div>`)}
      </div>
      ${rows}
    </div>`}
    ${!list.rows.length && list.current &&
    html`<${Empty} icon="clock" title=${list.more ? "No recent decision matches" : query.size ? "No decision matches" : "No decisions yet"}>
      <p>Every answer is kept here, with the calls that an earlier, wider approval let through.</p>
    <//>`}
    ${list.more && html`<button class="button more" onClick=${list.more}>Look further back</button>`}
    ${list.paused && html`<${Paused} />`}`;
}

const mayYetEnd = ({ allow, result, run }) => allow !== false && (result ?? "running") === "running" && store.runs.has(run);

function Row({ approval }) {
  const [{ verdict, tone, by }, sequel] = [decisionOf(approval), sequelOf(approval)];
  // If the harness went against the decision, show that and not how the call ended.
  const result = approval.settlement?.allowed === false && approval.decision ? "denied" : approval.result;
  const [thenTone, then] = (sequel.tone !== "bad" && RESULTS[result]) || [sequel.tone ?? "muted", sequel.text];
  const at = approval.decision?.at ?? approval.closed_at ?? approval.at;
  const { harness } = approval.labels;
  const waited = seconds(at) - seconds(approval.at);
  return html`<div role="row">
    <div role="cell" class="when">
      <time datetime=${at} title=${at}>${moment(at)}</time>
      ${waited >= 1 && html`<span class="muted">waited ${duration(waited)}</span>`}
    </div>
    <div role="cell" class="call">
      <a class="code" href=${approvalLink(approval.approval)}>${approval.summary || "a call that the harness did not name"}</a>
      <span class="origin"><${RunTitle} run=${approval} />${harness && html`<span class="label">${harness}</span>`}<${Labels} labels=${otherLabels(approval)} /></span>
    </div>
    <div role="cell" class="decision">
      <span><span class="pill ${tone}">${verdict}</span>${" "}${by}</span>
      ${approval.decision?.note && html`<q class="muted">${approval.decision.note}</q>`}
    </div>
    <div role="cell" class="then">
      <span class=${thenTone}>${then}</span>
      <a href=${runLink(approval.run, approval.approval)}>Show in the run</a>
    </div>
  </div>`;
}
