// One run: its timeline, its totals, what it waits for, and the ways to stop it.

import { send } from "../lib/control.js";
import { capital, compact, cost, count, moment, plural, tokenCount, tokens } from "../lib/format.js";
import { useFetched } from "../lib/hooks.js";
import { html } from "../lib/html.js";
import { download } from "../lib/records.js";
import { changed, mayDecide, store, toast } from "../lib/store.js";
import { rowsOf } from "../lib/timeline_rows.js";
import { TimelineWindow } from "../lib/timeline_window.js";
import { useEffect, useMemo, useReducer, useRef, useState } from "../vendor/hooks.js";
import { Board } from "./board.js";
import { MessageBox } from "./message.js";
import { Stat } from "./overview.js";
import { Sent } from "./sent.js";
import { Timeline, openingPlace } from "./timeline.js";
import { toneOf } from "./timeline_row.js";
import { BudgetFlag, Empty, Icon, Labels, Needs, Since, State, budgetWords, runName, runTitle } from "./widgets.js";

const RUN_ID = /^[A-Za-z0-9._:-]{1,128}$/;

export function Run({ subject: id, query }) {
  const [, redraw] = useReducer((draws) => draws + 1, 0);
  const loaded = useMemo(() => new TimelineWindow(id, redraw), [id]);
  const [valid, live] = [RUN_ID.test(id), store.runs.get(id)];
  // Fetch a run that is not live: the feed lacks it, and the timeline's copy is only as new as its last page.
  const { found } = useFetched(valid && !live ? `v1/runs/${id}` : null);
  useEffect(() => {
    const place = openingPlace(query);
    if (valid && !loaded.run && !loaded.busy) place ? loaded.around(place.seq) : loaded.newest();
  }, [store.snapshots, Boolean(live)]);
  const rows = useMemo(() => rowsOf(loaded.items), [loaded.items]);
  if (live && loaded.run) loaded.run = live;
  const title = loaded.run && runTitle(loaded.run);
  useEffect(() => {
    store.subjectTitle = title;
    changed();
    return () => (store.subjectTitle = null);
  }, [title]);
  if (!loaded.run) {
    const missing = !valid || loaded.error?.status === 404;
    return (missing || loaded.error) && html`<${Empty} icon="search" title=${missing ? "No such run" : capital(loaded.error.message)}>
      <p>It may not have started yet, or be older than what the journal keeps. <a href="#/fleet">All runs</a></p>
    <//>`;
  }
  // Either copy may be stale, so use the one with more events.
  const run = live ?? (found?.events >= loaded.run.events ? found : loaded.run);
  const name = runName(run);
  const own = new Map([...store.approvals].filter(([, approval]) => approval.run === id));
  return html`<div class="run-view">
    <header>
      <div class="title"><h1>${name || run.goal}</h1><${State} run=${run} /><${Needs} run=${run} /><${BudgetFlag} budget=${run.budget} /></div>
      <div class="controls">${mayDecide() && html`<${Stop} run=${run} />`}</div>
      ${name && run.goal && html`<p class="goal">${run.goal}</p>`}
      <${Labels} labels=${run.labels} />
    </header>
    <aside aria-label="About this run">
      <${Board} approvals=${own} />
      <${MessageBox} run=${run} />
      <${Facts} run=${run} />
      <${Tasks} rows=${rows} />
    </aside>
    <${Timeline} loaded=${loaded} rows=${rows} run=${run} query=${query} />
  </div>`;
}

function Facts({ run }) {
  const facts = [
    ["Outcome", run.outcome],
    ["Error", run.error && html`<span class="bad">${run.error}</span>`],
    ["Last spoke", html`<${Since} at=${run.last_at} /> ago${run.state !== "ended" && !run.connected && ", offline"}`],
    ["Budget", run.budget && budgetWords(run.budget)],
    ["Tokens", tokens(run) > 0 && `${count(run.input_tokens)} in, ${count(run.output_tokens)} out`],
    ["Cache", run.cache_read_tokens > 0 && `${count(run.cache_read_tokens)} read, ${count(run.cache_write_tokens)} written`],
    ["Rejected", run.rejected > 0 && plural(run.rejected, "line")],
    ["Model", run.model],
    ["Figures", [run.usd_estimated && "The cost is estimated from prices.", run.usage_partial && "Not all usage is known, so these are lower bounds."].filter(Boolean).join(" ")],
    ["Started", moment(run.started_at)],
    ["Id", runName(run) !== run.run && run.run],
    ["Publisher", `${run.owner} (${run.dialect})`],
    ["Decisions", html`<a href="#/history?run=${run.run}">In the history</a>`],
    ["Events", html`<${Download} run=${run} />`],
  ];
  return html`<div class="overview panel">
    <dl class="stats">
      <${Stat} name="Events" value=${compact(run.events)} />
      <${Stat} name="Tokens" value=${tokens(run) ? tokenCount(run) : "–"} />
      <${Stat} name="Cost" value=${cost(run)} />
    </dl>
    <dl class="facts">
      ${facts.map(([name, value]) => value && html`<div key=${name}><dt>${name}</dt><dd>${value}</dd></div>`)}
    </dl>
  </div>`;
}

/** The tasks in the loaded events, each with how its stages last came out. */
function Tasks({ rows }) {
  const tasks = new Map();
  for (const end of rows.map(({ items }) => items.at(-1))) {
    const { role, task, key, opens } = end.entry;
    if (!task || !key || end.call || (role !== "task" && key === task)) continue;
    if (!tasks.has(task)) tasks.set(task, { title: task, tone: "plain", stages: new Map() });
    const known = tasks.get(task);
    if (role !== "task") known.stages.set(key.replace(task, "").trim(), end.entry);
    else Object.assign(known, opens ? { title: end.summary, tone: "plain" } : { tone: toneOf(end.entry) });
  }
  const spell = ({ ok, opens }) => (opens ? "under way" : { true: "passed", false: "failed", undefined: "skipped" }[ok]);
  return tasks.size > 0 && html`<section class="tasks panel" aria-label="Tasks">
    ${[...tasks].map(
      ([id, { title, tone, stages }]) =>
        html`<div key=${id}>
          <h2><span class=${tone}><${Icon} name=${{ good: "check", bad: "cross", plain: "flag" }[tone]} /></span><span>${title}</span></h2>
          <p>
            ${[...stages].map(
              ([name, entry]) =>
                html`<span class="pill ${entry.opens ? "accent" : toneOf(entry)}" title=${spell(entry)}>${name}<span class="unseen"> ${spell(entry)}</span></span>`,
            )}
          </p>
        </div>`,
    )}
  </section>`;
}

function Download({ run }) {
  const [busy, setBusy] = useState(false);
  const save = async () => {
    setBusy(true);
    try {
      const missing = run.events - (await download(run.run));
      const lacks = [
        missing > 0 && `${plural(missing, "event")}: removed by retention, or damaged`,
        run.rejected > 0 && `${plural(run.rejected, "rejected line")}, which the timeline shows`,
      ];
      if (lacks.some(Boolean)) toast(`the file lacks ${lacks.filter(Boolean).join("; and ")}`);
    } catch (error) {
      toast(`nothing was saved: ${error.message}`);
    }
    setBusy(false);
  };
  return html`<button class="accent" disabled=${busy} onClick=${save}>Download JSONL</button>`;
}

/** The Cancel button, and an End button for a disconnected run, which could not receive a cancel. */
function Stop({ run }) {
  const [dialog, reason] = [useRef(), useRef()];
  const [op, setOp] = useState("cancel");
  const words = {
    cancel: ["Cancel run", "The agent is asked to stop, and what it waits for is denied."],
    end: ["End run", "For a run whose process is gone. What it waits for is abandoned."],
  };
  const open = (chosen) => {
    setOp(chosen);
    dialog.current.showModal();
  };
  const confirm = (event) => {
    event.preventDefault();
    dialog.current.close();
    send(`stop ${run.run}`, { op, run: run.run, reason: reason.current.value.trim() });
  };
  if (run.state === "ended") return null;
  return html`<${Sent} subject="stop ${run.run}" what="Your ${op}" />
    ${!run.connected && html`<button class="button" onClick=${() => open("end")}>End…</button>`}
    <button class="button deny" onClick=${() => open("cancel")}>Cancel…</button>
    <dialog ref=${dialog} class="panel" aria-labelledby="stopping">
      <form onSubmit=${confirm}>
        <h2 id="stopping">${capital(op)} ${runTitle(run)}?</h2>
        <p>${words[op][1]}</p>
        <input ref=${reason} hidden=${op === "end"} aria-label="Reason" placeholder="Reason, for the agent and the record" maxlength="10000" />
        <div class="controls">
          <button type="button" class="button" onClick=${() => dialog.current.close()}>Keep it</button>
          <button class="button deny">${words[op][0]}</button>
        </div>
      </form>
    </dialog>`;
}
