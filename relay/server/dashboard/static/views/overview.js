// The fleet at a glance: totals, a square for each run, and recent activity.

import { leftAt, periodStart } from "../lib/away.js";
import { compact, cost, count, duration, plural, tokens } from "../lib/format.js";
import { html, visible } from "../lib/html.js";
import { useLive } from "../lib/live_list.js";
import { memo } from "../lib/memo.js";
import { runLink } from "../lib/route.js";
import { store } from "../lib/store.js";
import { useMemo } from "../vendor/hooks.js";
import { runTitle, stateOf } from "./widgets.js";

const SQUARES_MAX = 1000;

function totals(runs) {
  const sum = { running: 0, idle: 0, waiting: 0, lost: 0, tokens: 0, usd: null };
  for (const run of runs) {
    sum[stateOf(run)] += 1;
    sum.tokens += tokens(run);
    if (run.usd !== null) sum.usd += run.usd;
    sum.usd_estimated ||= run.usd_estimated;
    sum.usage_partial ||= run.usage_partial;
    sum.unpriced ||= run.usd === null && tokens(run) > 0;
  }
  return sum;
}

export function Activity() {
  const { seconds, rates } = store.activity;
  const [peak, latest] = [Math.max(...rates, 0), rates.at(-1) ?? 0];
  const bars = rates.map((rate, index) => `M${index + 0.5} 100V${98 - (rate && (rate / peak) * 98)}`).join("");
  const rounded = (rate) => compact(rate < 10 ? rate : Math.round(rate));
  const span = duration(seconds * rates.length).replace(" 0s", "");
  return html`<figure class="activity">
    <figcaption><span><b>${rounded(latest)}</b> events a second</span><span>peak ${rounded(peak)} in ${span}</span></figcaption>
    <svg viewBox="0 0 ${rates.length} 100" preserveAspectRatio="none" aria-hidden="true"><path d=${bars} /></svg>
  </figure>`;
}

export const Stat = ({ name, value, tone = "" }) => html`<div class="stat ${tone}"><dt>${name}</dt><dd>${value}</dd></div>`;

export function Overview() {
  const runs = [...store.runs.values()].filter((run) => run.state !== "ended");
  runs.sort((a, b) => (a.started_at < b.started_at ? -1 : 1));
  const sum = totals(runs);
  const byState = (state) => html`<a href="#/fleet?state=${state}">${count(sum[state])}</a>`;
  const square = (run) => html`<a key=${run.run} class=${stateOf(run)} data-run=${run.run} href=${runLink(run.run)} tabindex="-1"></a>`;
  const squares = memo(() => runs.slice(-SQUARES_MAX).map(square), [runs.map((run) => run.run + stateOf(run)).join()]);
  // The squares are only visual. The fleet's table gives the same to keyboards and screen readers.
  const describe = ({ target }) => {
    const run = store.runs.get(target.dataset.run);
    if (run) target.title = visible(`${runTitle(run)}\n${stateOf(run)}: ${run.doing}`);
  };
  return html`<aside aria-labelledby="overview">
    <div class="heading"><h2 id="overview">Fleet</h2><p class="end"><a href="#/fleet">All runs</a></p></div>
    <div class="overview panel">
      <dl class="stats states">
        <${Stat} name="Running" value=${byState("running")} tone="running" />
        <${Stat} name="Idle" value=${byState("idle")} tone="idle" />
        <${Stat} name="Waiting" value=${byState("waiting")} tone="waiting" />
        <${Stat} name="Lost" value=${byState("lost")} tone="lost" />
      </dl>
      ${runs.length > 0 &&
      html`<div class="squares ${runs.length > 120 ? "many" : ""}" aria-hidden="true" onPointerOver=${describe}>
        ${squares}
      </div>`}
      <${Activity} />
      <dl class="stats">
        <${Stat} name="Live runs" value=${count(runs.length)} />
        <${Stat} name="Tokens" value=${compact(sum.tokens)} />
        <${Stat} name="Cost" value=${cost(sum)} />
      </dl>
    </div>
    <${WhileAway} />
  </aside>`;
}

/** A link to the summary, shown if runs ended while the person was away. */
function WhileAway() {
  const left = leftAt();
  const since = useMemo(() => left && periodStart(Date.now() - left), [left]);
  const occasion = Math.max(0, ...[...store.runs.values()].map((run) => (run.state === "ended" ? run.seq : 0)));
  const tally = (filter) => useLive(left ? "v1/runs" : null, { ...filter, since, totals: 1, limit: 1 }, { occasion }).answer?.totals.runs;
  const [ended, failed] = [tally({ state: "ended" }), tally({ failed: 1 })];
  return ended > 0 && html`<a class="away panel" href="#/summary">
    <b>Since you left</b>${" "}<span>${plural(ended, "run")} ended${failed > 0 && html`, and <span class="bad">${count(failed)} failed</span>`}</span>
  </a>`;
}
