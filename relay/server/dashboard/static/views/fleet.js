// Every run. The daemon filters, sorts and adds up all of them, and the feed keeps each row fresh.

import { cost, count, explainFigures, figuresOf, moment, tokenCount } from "../lib/format.js";
import { html, visible } from "../lib/html.js";
import { useLive } from "../lib/live_list.js";
import { memo } from "../lib/memo.js";
import { currentRoute, setQuery } from "../lib/route.js";
import { now, runsOccasion } from "../lib/store.js";
import { Connect } from "./connect.js";
import { Activity, Stat } from "./overview.js";
import { RunRows } from "./run_table.js";
import { Choice, Empty, Icon, Paused, Picked, Search } from "./widgets.js";

// What each choice in the URL asks of /v1/runs.
const STATES = new Map([
  ["", ["All", {}]],
  ["needs", ["Needs you", { needs: "any" }]],
  ["waiting", ["Waiting", { state: "waiting" }]],
  ["running", ["Running", { state: "running", idle: 0 }]],
  ["idle", ["Idle", { state: "running", idle: 1 }]],
  ["lost", ["Lost", { state: "lost" }]],
  ["ended", ["Ended", { state: "ended" }]],
  ["failed", ["Failed", { failed: 1 }]],
  ["cancelled", ["Cancelled", { cancelled: 1 }]],
]);
const SORTS = { state: "attention", run: "started_at", silent: "last_at", tokens: "tokens", cost: "usd" };
const LABELS_KEPT_SECONDS = 30;

const pick = (label) => setQuery({ label: [...new Set([...currentRoute().query.getAll("label"), label])] });

export function Fleet({ query }) {
  const [search, since, picked] = [query.get("search") ?? "", query.get("since"), query.getAll("label")];
  const state = STATES.has(query.get("state")) ? query.get("state") : "";
  const sort = Object.hasOwn(SORTS, query.get("sort")) ? query.get("sort") : "state";
  const labels = picked.map((pair) => pair.match(/^([^=]*)=?(.*)$/s)).map(([, key, value]) => [`label.${key}`, value]);
  const [filter, occasion] = [{ search: search.trim(), since, ...Object.fromEntries(labels) }, runsOccasion()];
  const list = useLive("v1/runs", { ...filter, ...STATES.get(state)[1], sort: SORTS[sort], totals: 1 }, { name: "runs", occasion, pauses: true });
  const counts = useLive("v1/dashboard/counts", filter, { occasion }).answer ?? {};
  const totals = list.answer?.totals;
  // "Needs you" includes the waiting runs, so "Waiting" is offered only when a link selects it.
  const offered = [...STATES].filter(([name]) => name !== "waiting" || name === state);
  const heading = (name, words, order, kind = "") =>
    html`<div role="columnheader" class="${name} ${kind}" aria-sort=${sort === name ? "descending" : null}>
      <button title=${order} onClick=${() => setQuery({ sort: name })}>${words}${sort === name && html`<${Icon} name="down" />`}</button>
    </div>`;

  if (totals?.runs === 0 && list.current && !query.size) return html`<div class="narrow"><h1 class="unseen">Fleet</h1><${Connect} /></div>`;
  return html`<div class="heading"><h1>Fleet</h1></div>
    <div class="totals panel">
      <div>
        <dl class="stats">
          <${Stat} name="Matching runs" value=${totals ? count(totals.runs) : "–"} />
          <${Stat} name="Their tokens" value=${totals ? tokenCount(figuresOf(totals)) : "–"} />
          <${Stat} name="Their cost" value=${totals ? cost(figuresOf(totals)) : "–"} />
        </dl>
        <p class="footnote">${totals && explainFigures(totals)}</p>
      </div>
      <${Activity} />
    </div>
    <div class="filters">
      <${Search} label="Search runs" value=${search} onChange=${(search) => setQuery({ search })} />
      <${LabelPicker} runs=${totals?.runs ?? 0} />
      <${Choice}
        label="State"
        value=${state}
        onChange=${(state) => setQuery({ state })}
        options=${offered.map(([name, [words]]) => [name, words, name in counts ? count(counts[name]) : undefined])}
      />
      ${picked.map((label) => html`<${Picked} words=${label} onRemove=${() => setQuery({ label: picked.filter((one) => one !== label) })} />`)}
      ${since && html`<${Picked} words="since ${moment(since)}" onRemove=${() => setQuery({ since: "" })} />`}
    </div>
    ${list.error && html`<p class="bad problem" role="alert">The list is not up to date: ${list.error.message}</p>`}
    ${list.rows.length > 0 &&
    html`<div class="table fleet panel" role="table" aria-label="Runs" aria-busy=${!list.current}>
      <div role="row" class="head">
        ${heading("state", "State", "Those that need you first")}${heading("run", "Run", "Newest first")}
        <div role="columnheader" class="agent">Agent</div>
        ${heading("silent", "Last spoke", "Latest first", "number")}${heading("tokens", "Tokens", "Most first", "number")}
        ${heading("cost", "Cost", "Most expensive first", "number")}
      </div>
      <${RunRows} runs=${list.rows} onLabel=${pick} />
    </div>`}
    ${!list.rows.length && list.current && html`<${Empty} icon="search" title="No run matches"><p><a href="#/fleet">Show all runs</a></p><//>`}
    ${list.more && html`<button class="button more" onClick=${list.more}>Show more runs</button>`}
    ${list.paused && html`<${Paused} />`}`;
}

/** Offers the labels of all runs. They are fetched again on a timer, and for each new run while there are few. */
function LabelPicker({ runs }) {
  const occasion = `${Math.min(runs, 100)}/${Math.floor(now() / LABELS_KEPT_SECONDS)}`;
  const offered = useLive("v1/dashboard/labels", {}, { occasion }).answer ?? [];
  const options = memo(() => offered.map((pair) => html`<option value=${pair} label=${visible(pair)}></option>`), [offered.join("\n")]);
  const onChange = ({ target }) => {
    pick(target.value);
    target.value = "";
  };
  return html`<select aria-label="Filter by label" onChange=${onChange}><option value="">Label…</option>${options}</select>`;
}
