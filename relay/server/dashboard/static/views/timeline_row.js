// One row of a timeline: a call with all its steps, something that was said, or any other event.

import { capital, clock, duration, moment, plural, seconds } from "../lib/format.js";
import { html } from "../lib/html.js";
import { memo } from "../lib/memo.js";
import { rawRecords } from "../lib/records.js";
import { approvalLink, runLink } from "../lib/route.js";
import { store } from "../lib/store.js";
import { useState } from "../vendor/hooks.js";
import { Parts } from "./parts.js";
import { Icon, IconButton } from "./widgets.js";

const ICONS = { prompt: "person", said: "said", delta: "said", call: "tool", question: "ask", approval: "shield", verdict: "shield", task: "flag" };
const CAUSE_CHARS_MAX = 200;
const CALL_TONES = { failed: "bad", denied: "bad", asked: "warn" };
const MESSAGE_STATES = { waiting: "not read yet", delivered: "the agent has it", unconfirmed: "never confirmed" };

export const toneOf = ({ ok }) => ({ true: "good", false: "bad" })[ok] ?? "plain";

/**
 * `context` has the `run`, the `target` row's key, the filter `shows`, and `busyAfter`: only later calls can be
 * running.
 */
export function Row({ row, context }) {
  const [{ run, target, shows, busyAfter }, item, last] = [context, row.items[0], row.items.at(-1)];
  const { call } = last;
  const role = call ? (call.question ? "question" : "call") : (last.entry.role === "verdict" ? last : item).entry.role;
  const standing = {
    linked: row.key === target,
    busy: Boolean(call) && row.key > busyAfter,
    waits: store.approvals.get(call?.approval)?.state === "pending",
    message: item.own && run.messages.find(({ seq }) => seq === item.seq)?.state,
  };
  const inputs = [item, last, row.nested, ...Object.values(standing)];
  const own = memo(() => html`<${Body} id=${run.run} row=${row} role=${role} standing=${standing} />`, inputs);
  const nested = row.rows.filter(shows);
  const tone = call ? (CALL_TONES[call.state] ?? "plain") : toneOf(last.entry);
  return html`<li class="${role} is-${tone}" data-row=${row.key} aria-current=${standing.linked ? "location" : null}>
    ${own}
    ${nested.length > 0 &&
    html`<details class="subagent" open>
      <summary>Subagent, ${plural(nested.length, "step")}</summary>
      <ol>${nested.map((one) => html`<${Row} key=${one.key} row=${one} context=${context} />`)}</ol>
    </details>`}
  </li>`;
}

/** A row without its nested rows. It gets no `context`, or its click handler would keep an old timeline in memory. */
function Body({ id, row, role, standing }) {
  const [raw, setRaw] = useState(null);
  const [item, last] = [row.items[0], row.items.at(-1)];
  const toggleRaw = () => (raw === null ? rawRecords(id, row.items).then(setRaw, (error) => setRaw(error.message)) : setRaw(null));
  const time = clock(item.at);
  return html`<a class="when" href=${runLink(id, item.seq)} title="${moment(item.at)}: a link to this row">
      <time datetime=${item.at}>${time.slice(0, 5)}<span>${time.slice(5)}</span></time>
    </a>
    <span class="marker">${ICONS[role] ? html`<${Icon} name=${ICONS[role]} />` : html`<i class="dot"></i>`}</span>
    <div class="body">
      ${!row.nested && item.entry.task && (last.call || role === "said") && !item.summary.includes(item.entry.task) && html`<p class="voice">In ${item.entry.task}</p>`}
      ${last.call ? html`<${Call} row=${row} ...${standing} />` : event(role, item, last, standing)}
      ${row.items.some(({ shortened }) => shortened) && html`<p class="muted">Shortened here. The raw JSON has all of it.</p>`}
      ${raw !== null && html`<pre class="code output raw">${raw || "This record is no longer in the journal."}</pre>`}
    </div>
    <${IconButton} icon="braces" label="Raw JSON" aria-expanded=${raw !== null} onClick=${toggleRaw} />`;
}

/** How long it was from one item to a later one, if that is worth saying. */
function elapsed(from, to) {
  const length = from && to ? seconds(to.at) - seconds(from.at) : 0;
  return length >= 1 ? duration(length) : "";
}

function event(role, item, last, { message }) {
  const { summary, entry } = last;
  const { detail = "", ok } = entry;
  const took = elapsed(item, last) && html`${" "}<span class="muted">${elapsed(item, last)}</span>`;
  if (role === "said" || role === "delta") {
    return html`<p class="voice">The model's own account</p><p class="prose">${detail.trim() || (role === "said" && summary)}</p>`;
  }
  if (role === "prompt" && item.own) {
    const state = MESSAGE_STATES[last === item ? message : "delivered"];
    return html`<p class="voice">${item.summary.split(": ")[0]}${state && `, ${state}`}</p><p class="line">${item.entry.detail}</p>`;
  }
  // A summary often holds the detail, or is the start of it.
  const flat = detail.replace(/\s+/g, " ").trim();
  const repeats = flat !== "" && summary.includes(flat.slice(0, 40));
  if (role === "prompt") return html`<p class="line">${repeats ? detail : [summary, detail && `\n${detail}`]}</p>`;
  const replaces = repeats && flat.startsWith(summary.replace(/…$/, ""));
  return html`${role === "verdict" && html`<p class="voice">Checked by the harness${ok !== undefined && `: ${ok ? "passed" : "failed"}`}</p>`}
    <p class="line">${replaces ? detail : summary}${took}</p>
    ${!replaces && !summary.includes(flat) && html`<pre class="code output">${detail}</pre>`}`;
}

/** The last lines of an output, which mostly say why a call failed. */
function endOf(output) {
  const end = output.trim().split("\n").slice(-2).join("\n");
  return end.length > CAUSE_CHARS_MAX ? `…${end.slice(-CAUSE_CHARS_MAX)}` : end;
}

function Call({ row, linked, busy, waits }) {
  const [opened, setOpened] = useState(false);
  const { call, request, decision, settlement, result } = row.steps;
  const { summary, state, question, verdict } = row.items.at(-1).call;
  const story = (request || verdict) && html`<${Story} row=${row} busy=${busy} waits=${waits} />`;
  if (question) {
    const answer = decision?.entry.detail ?? settlement?.entry.detail;
    return html`<p class="line">${request?.entry.detail ?? summary}</p>${story}${answer && html`<blockquote>${answer}</blockquote>`}`;
  }
  const edited = decision?.type === "edit";
  const asked = ((edited && request) || [call, request, result].find((step) => step?.parts))?.parts;
  const output = result?.entry.detail;
  // Show a result's own summary only if it says more than that the call is over.
  const answer = result && !result.summary.endsWith(summary) && !/(finished|failed|completed)$/.test(result.summary) && result.summary;
  const line = html`<span class="code">${summary}</span>
    ${!story && state === "failed" && html`${" "}<span class="pill bad">failed</span>`}
    ${!story && state === "started" && busy && html`${" "}<span class="pill accent">running</span>`}
    ${!story && elapsed(call, result) && html`${" "}<span class="muted">${elapsed(call, result)}</span>`}`;
  const inside = (opened || linked) && html`${call?.entry.detail && html`<p class="prose muted">${call.entry.detail}</p>`}
    ${edited && html`<p class="voice">Asked for</p>`}
    ${asked && html`<${Parts} parts=${asked} />`}
    ${edited && decision.parts && html`<p class="voice">Allowed instead</p><${Parts} parts=${decision.parts} />`}
    ${output && html`<pre class="code output">${output}</pre>`}`;
  return html`${asked || output || call?.entry.detail
      ? html`<details open=${linked} onToggle=${({ target }) => setOpened(target.open)}><summary class="line">${line}</summary>${inside}</details>`
      : html`<p class="line">${line}</p>`}
    ${edited && request && html`<p class="answer muted">in place of <del class="code">${request.call.summary}</del></p>`}
    ${story}
    ${decision?.entry.detail && html`<blockquote>${decision.entry.detail}</blockquote>`}
    ${answer && html`<p class="answer muted">${answer}</p>`}
    ${!answer && !inside && state === "failed" && output && html`<p class="answer code cause">${endOf(output)}</p>`}`;
}

/** A request, its decision and its result, in the order in which they came. */
function Story({ row, busy, waits }) {
  const { call, request, decision, settlement, result } = row.steps;
  const { state, question, verdict, approval } = row.items.at(-1).call;
  const after = (from, to) => elapsed(from, to) && `after ${elapsed(from, to)}`;
  const words = (...parts) => parts.filter(Boolean).join(" ");
  const harness = settlement?.entry.ok;
  const ending = {
    finished: ["plain", words("Finished", after(decision ?? call, result))],
    failed: ["bad", words("Failed", after(decision ?? call, result))],
    denied: ["muted", "Did not run"],
    started: call && (busy ? ["accent", "Running"] : ["muted", "No result reported"]),
  }[state];
  const steps = [
    verdict && [verdict.tone, words(capital(verdict.word), verdict.scope, verdict.source, after(request, decision ?? settlement))],
    !verdict && !result && (waits ? ["warn", "Waiting"] : ["muted", "Not answered"]),
    decision && harness === !decision.entry.ok && ["bad", `But the harness ${harness ? "allowed" : "denied"} it`],
    !question && ending,
  ];
  return html`<p class="story">
    ${request && html`<a href=${approvalLink(approval)}>Asked</a>`}
    ${steps.filter(Boolean).map(([tone, text]) => html`${" "}<span class=${tone}>${text}</span>`)}
  </p>`;
}
