// Runs as compact rows, for the fleet and the summary.

import { cost, tokenCount, tokens } from "../lib/format.js";
import { html, visible } from "../lib/html.js";
import { memo } from "../lib/memo.js";
import { now, store } from "../lib/store.js";
import { BudgetFlag, Labels, Needs, RunTitle, Since, State, otherLabels } from "./widgets.js";

/** Renders runs, preferring the feed's newer copy of each. A run that appears on two pages is shown once. */
export function RunRows({ runs, onLabel }) {
  const latest = new Map(runs.map((run) => [run.run, store.runs.get(run.run) ?? run]));
  return [...latest].map(([id, run]) => html`<${Row} key=${id} run=${run} onLabel=${onLabel} />`);
}

const Row = ({ run, onLabel }) => memo(() => cells(run, onLabel), [run, Math.floor(now())]);

/** What the run is doing, or else how its last turn or the run ended. */
function latest({ state, idle, error, outcome, last_said, doing }) {
  if (state !== "ended" && !idle) return doing;
  if (error) return error;
  const unusual = state === "ended" && !["success", "cancelled"].includes(outcome) && outcome;
  // The model's last words are not the cause of a failure, and must not read as that.
  return unusual && last_said ? `${unusual}, after it said: ${last_said}` : last_said || outcome || doing;
}

function cells(run, onLabel) {
  const away = !run.connected && !run.idle && (run.state === "running" || run.state === "waiting");
  const none = html`<span class="none">–</span>`;
  return html`<div role="row">
    <div role="cell" class="state"><${State} run=${run} /></div>
    <div role="cell" class="run">
      <span class="name"><${RunTitle} run=${run} /><${Labels} labels=${otherLabels(run)} onPick=${onLabel} /></span>
      <span class="doing">
        <${Needs} run=${run} /><${BudgetFlag} budget=${run.budget} />${away && html`<span class="pill">offline</span>`}${latest(run).slice(0, 300)}
      </span>
    </div>
    <div role="cell" class="agent" title=${visible(run.labels.host ?? "")}>
      <span>${run.labels.harness ?? run.dialect}</span><span class="muted">${run.model}</span>
    </div>
    <div role="cell" class="silent number"><${Since} at=${run.last_at} /><span class="unit"> ago</span></div>
    <div role="cell" class="tokens number">${tokens(run) ? html`${tokenCount(run)}<span class="unit"> tokens</span>` : none}</div>
    <div role="cell" class="cost number">${run.usd === null ? none : cost(run)}</div>
  </div>`;
}
