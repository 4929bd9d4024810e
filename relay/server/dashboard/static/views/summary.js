// For a person who comes back: what needs them, what ended and how, what rules decided, and what it cost.

import { leftAt, periodStart } from "../lib/away.js";
import { cost, count, explainFigures, figuresOf, moment, plural, tokenCount } from "../lib/format.js";
import { html } from "../lib/html.js";
import { useLive } from "../lib/live_list.js";
import { link, runLink, setQuery } from "../lib/route.js";
import { now, runsOccasion, store } from "../lib/store.js";
import { useMemo } from "../vendor/hooks.js";
import { Chart } from "./chart.js";
import { Stat } from "./overview.js";
import { RunRows } from "./run_table.js";
import { Choice, runName } from "./widgets.js";

const DAY_MS = 86_400_000;
const ROWS = 6;
const PERIODS = [["day", "24 hours", 1], ["week", "7 days", 7], ["month", "30 days", 30]];
const GROUPINGS = [["project", "Project"], ["harness", "Harness"], ["model", "Model"]];
const MEASURES = [["usd", "Cost"], ["tokens", "Tokens"]];

const chosen = (options, value) => options.find(([name]) => name === value) ?? options[0];

export function Summary({ query }) {
  const left = leftAt();
  const periods = left ? [["", "Since you left"], ...PERIODS] : PERIODS;
  const [period, words, days] = chosen(periods, query.get("period"));
  // Fixed while the view is open, so that no row drops out of the period before it is read.
  const since = useMemo(() => periodStart(days ? days * DAY_MS : Date.now() - left), [period, left]);
  const fleet = (state) => link("fleet", { state, since });
  return html`<div class="heading"><h1>${days ? `The last ${words}` : words}</h1><p>from ${moment(since).slice(0, -3)}</p></div>
    <div class="filters"><${Choice} label="Period" options=${periods.map((one) => one.slice(0, 2))} value=${period} onChange=${(period) => setQuery({ period })} /></div>
    <div class="summary">
      <div>
        <${Runs} title="Needs you" none="Nothing waits for you." filter=${{ needs: "any", sort: "attention" }} href="#/" more="Open the inbox" />
        <${Unanswered} since=${since} />
        <${Runs} title="Failed" none="No run failed." filter=${{ failed: 1, since }} href=${fleet("failed")} />
        <${Runs} title="Lost" filter=${{ state: "lost" }} href="#/fleet?state=lost" />
        <${Runs} title="Finished" none="No run finished." filter=${{ state: "ended", failed: 0, cancelled: 0, since }} href=${fleet("ended")} />
        <${Runs} title="Cancelled" filter=${{ cancelled: 1, since }} href=${fleet("cancelled")} />
      </div>
      <div>
        <${Spending} since=${since} by=${chosen(GROUPINGS, query.get("by"))[0]} measure=${chosen(MEASURES, query.get("measure"))[0]} />
        <${Rules} since=${since} />
      </div>
    </div>`;
}

function Section({ title, tally, href, more, error, children }) {
  return html`<section aria-label=${title}>
    <header><h2>${title}${tally > 0 && html`${" "}<span class="muted">${count(tally)}</span>`}</h2>${href && html`<a href=${href}>${more}</a>`}</header>
    ${error && html`<p class="bad problem" role="alert">This is not up to date: ${error.message}</p>`}${children}
  </section>`;
}

/** A section of runs. If there are none, it shows the text `none`, or without that is left out. */
function Runs({ title, none, filter, href, more = "In the fleet" }) {
  const { answer, rows, error } = useLive("v1/runs", { sort: "last_at", ...filter, totals: 1, limit: ROWS }, { name: "runs", occasion: runsOccasion() });
  if (!rows.length && !none && !error) return null;
  const hidden = answer ? answer.totals.runs - rows.length : 0;
  return html`<${Section} title=${title} tally=${answer?.totals.runs} href=${rows.length > 0 && href} more=${more} error=${error}>
    ${rows.length > 0 && html`<div class="table fleet brief panel" role="table" aria-label=${title}><${RunRows} runs=${rows} /></div>`}
    ${!rows.length && html`<p class="panel nothing">${answer ? none : "…"}</p>`}
    ${hidden > 0 && html`<p class="footnote"><a href=${href}>and ${count(hidden)} more</a></p>`}
  <//>`;
}

/** Calls that nobody answered. The agent went on without them, so its run may look like a success. */
function Unanswered({ since }) {
  const filter = { show: "unanswered", since };
  const { rows, more, error } = useLive("v1/dashboard/history", filter, { name: "approvals", occasion: store.approvalsSeq });
  if (!rows.length && !error) return null;
  const href = link("history", filter);
  return html`<${Section} title="Nobody answered" tally=${!more && rows.length} href=${href} more="In the history" error=${error}>
    <div class="panel tallies">
      ${rows.slice(0, ROWS).map(
        (one) =>
          html`<a key=${one.approval} href=${runLink(one.run, one.approval)}>
            <span><b>${runName(one)}</b>${" "}<span class="code">${one.summary}</span></span>
            <span class="number muted">${moment(one.at)}</span>
          </a>`,
      )}
    </div>
    ${rows.length > ROWS && html`<p class="footnote"><a href=${href}>and ${more ? "" : count(rows.length - ROWS)} more</a></p>`}
  <//>`;
}

function Spending({ since, by, measure }) {
  const { answer, error } = useLive("v1/dashboard/spending", { since, by }, { occasion: store.head });
  const totals = useLive("v1/runs", { since, totals: 1, limit: 1 }, { occasion: store.head }).answer?.totals;
  const spent = (answer ?? []).map(([hour, group, tokens, usd]) => ({ hour, group, tokens, usd }));
  // The runs' totals include usage from before the period, so take only their estimated and partial flags.
  const used = { ...(totals && figuresOf(totals)), input_tokens: 0, output_tokens: 0, usd: null };
  for (const { tokens, usd } of spent) {
    used.input_tokens += tokens;
    if (usd) used.usd += usd;
  }
  return html`<${Section} title="What it cost" href=${link("fleet", { sort: "cost", since })} more="Most expensive runs" error=${error}>
    <div class="panel spending">
      <dl class="stats">
        <${Stat} name="Cost" value=${cost(used)} />
        <${Stat} name="Tokens" value=${answer ? tokenCount(used) : "–"} />
        <${Stat} name="Active runs" value=${totals ? count(totals.runs) : "–"} />
      </dl>
      <div class="filters">
        <${Choice} label="Measure" options=${MEASURES} value=${measure} onChange=${(measure) => setQuery({ measure })} />
        <${Choice} label="Group by" options=${GROUPINGS} value=${by} onChange=${(by) => setQuery({ by })} />
      </div>
      ${spent.length > 0 && html`<${Chart} spent=${spent} from=${Date.parse(since)} to=${now() * 1000} measure=${measure} by=${by} />`}
      <p class="footnote">${spent.length ? "Counted in whole hours." : answer && "No run reported any usage."}${" "}${totals && explainFigures(totals)}</p>
    </div>
  <//>`;
}

function Rules({ since }) {
  const { answer, error } = useLive("v1/dashboard/by-rule", { since }, { occasion: store.approvalsSeq });
  const rules = answer?.rules ?? [];
  const history = (search) => link("history", { show: "rule", since, search });
  const tally = rules.reduce((total, rule) => total + rule.count, 0);
  return html`<${Section} title="Decided by rules" tally=${tally} href=${tally > 0 && history()} more="In the history" error=${error}>
    ${!rules.length && html`<p class="panel nothing">${answer ? "No rule decided a call." : "…"}</p>`}
    ${rules.length > 0 &&
    html`<div class="panel tallies">
      ${rules.map(
        ({ source, rule, allow, count }) =>
          html`<a href=${history(rule && `"${rule}"`)}>
            <span><span class="pill ${allow ? "good" : "bad"}">${allow ? "Allowed" : "Denied"}</span>${" "}${source}</span>
            <span class="number">${plural(count, "call")}</span>
          </a>`,
      )}
    </div>`}
  <//>`;
}
