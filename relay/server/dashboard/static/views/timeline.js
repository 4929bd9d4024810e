// A run's timeline. It follows the newest events until the reader scrolls away, and then keeps their place.

import { clock, duration, moment, seconds } from "../lib/format.js";
import { html } from "../lib/html.js";
import { memo } from "../lib/memo.js";
import { rawRecords } from "../lib/records.js";
import { approvalLink } from "../lib/route.js";
import { store } from "../lib/store.js";
import { ITEMS_MAX } from "../lib/timeline_window.js";
import { useEffect, useLayoutEffect, useMemo, useRef, useState } from "../vendor/hooks.js";
import { Parts } from "./parts.js";
import { Icon, IconButton } from "./widgets.js";

const EDGE_PIXELS = 300;
const END_PIXELS = 24;
const RETRY_MS = 2000;
const ICONS = { prompt: "flag", said: "said", delta: "said", call: "tool", result: "tool", approval: "ask", verdict: "shield", task: "flag" };

export const toneOf = ({ ok }) => ({ true: "good", false: "bad" })[ok] ?? "plain";

const belowView = (box) => box.scrollHeight - box.scrollTop - box.clientHeight;

export function Timeline({ loaded, rows, seq, ended }) {
  const box = useRef();
  const [following, setFollowing] = useState(true);
  const [everything, setEverything] = useState(false);
  const asked = useRef({ snapshots: store.snapshots, at: 0 });

  const inputs = [rows, everything, ended];
  const drawn = memo(() => {
    const shown = rows.filter(({ item }) => everything || !item.entry.minor);
    return shown.map(({ item, end }) => html`<${Row} key=${item.seq} run=${loaded.id} item=${item} end=${end} ended=${ended} />`);
  }, inputs);

  // Several rows, since one may be merged into an earlier one that has just been loaded.
  const anchors = useMemo(() => {
    const inView = [...(box.current?.querySelectorAll("li") ?? [])].filter((row) => row.offsetTop + row.offsetHeight > box.current.scrollTop);
    return inView.slice(0, 8).map((row) => [row, row.offsetTop - box.current.scrollTop]);
  }, inputs);
  useLayoutEffect(() => {
    const [row, offset] = anchors.find(([row]) => row.isConnected) ?? [];
    if (following) box.current.scrollTop = box.current.scrollHeight;
    else if (row) box.current.scrollTop = row.offsetTop - offset;
  }, inputs);

  const load = () => {
    const view = box.current;
    if (loaded.busy || !store.live || (loaded.error && performance.now() - asked.current.at < RETRY_MS)) return;
    const behind = seq > loaded.reached || asked.current.snapshots !== store.snapshots;
    // Where even a full window does not fill the view, sliding it would never end.
    const scrolls = view.scrollHeight > view.clientHeight + 2 * EDGE_PIXELS;
    asked.current.at = performance.now();
    if (loaded.hasLater ? scrolls && belowView(view) < EDGE_PIXELS : behind) {
      asked.current.snapshots = store.snapshots;
      loaded.later({ slide: following || loaded.hasLater, skip: following });
    } else if (loaded.hasEarlier && view.scrollTop < EDGE_PIXELS && (scrolls || loaded.items.length < ITEMS_MAX / 2)) {
      loaded.earlier();
    }
  };
  useEffect(load);

  const onScroll = () => {
    setFollowing(!loaded.hasLater && belowView(box.current) < END_PIXELS);
    load();
  };
  const toNewest = () => {
    setFollowing(true);
    if (loaded.hasLater) loaded.newest();
    box.current.scrollTop = box.current.scrollHeight;
  };

  return html`<section class="timeline panel" aria-labelledby="timeline">
    <header>
      <h2 id="timeline">Timeline</h2>
      ${loaded.error && html`<span class="bad" role="alert">${loaded.error.message}</span>`}
      <label><input type="checkbox" checked=${everything} onChange=${() => setEverything(!everything)} />Every event</label>
    </header>
    <div class="scroller" ref=${box} tabindex="0" role="group" aria-label="Events, oldest first" onScroll=${onScroll}>
      <p class="edge">
        ${loaded.hasEarlier
          ? html`<button class="button" onClick=${() => (setFollowing(false), loaded.earlier())}>Load earlier events</button>`
          : loaded.trimmed
            ? "Anything earlier was removed by retention"
            : `The run began at ${moment(loaded.run.started_at)}`}
      </p>
      <ol>${drawn}</ol>
      ${loaded.hasLater && html`<p class="edge"><button class="button" onClick=${() => loaded.later({ slide: true })}>Load later events</button></p>`}
    </div>
    ${!following && html`<button class="button to-newest" onClick=${toNewest}><${Icon} name="down" />Newest</button>`}
  </section>`;
}

function Row({ run, item, end, ended }) {
  const [raw, setRaw] = useState(null);
  const unfinished = !end && !ended;
  return memo(() => {
    const { role } = (end?.entry.role === "verdict" ? end : item).entry;
    const toggleRaw = () => (raw === null ? rawRecords(run, end ? [item, end] : [item]).then(setRaw, (error) => setRaw(error.message)) : setRaw(null));
    return html`<li class="${role} is-${toneOf((end ?? item).entry)}">
      <time datetime=${item.at} title=${moment(item.at)}>${clock(item.at)}</time>
      <span class="marker">${ICONS[role] ? html`<${Icon} name=${ICONS[role]} />` : html`<i class="dot"></i>`}</span>
      <div class="body">
        ${body(role, item, end, unfinished)}
        ${(item.shortened || end?.shortened) && html`<p class="muted">Shortened here. The raw JSON has all of it.</p>`}
        ${raw !== null && html`<pre class="code output raw">${raw || "This record is no longer in the journal."}</pre>`}
      </div>
      <${IconButton} icon="braces" label="Raw JSON" aria-expanded=${raw !== null} onClick=${toggleRaw} />
    </li>`;
  }, [item, end, raw, unfinished]);
}

function body(role, item, end, unfinished) {
  const last = end ?? item;
  const { detail, ok } = last.entry;
  const took = end && seconds(end.at) - seconds(item.at) >= 1 && html`${" "}<span class="muted">${duration(seconds(end.at) - seconds(item.at))}</span>`;
  // A summary often holds the detail already.
  const more = detail && !last.summary.includes(detail) && detail;
  switch (role) {
    case "said":
    case "delta":
      return html`<p class="voice">The model's own account</p><p class="prose">${detail ?? (role === "said" && item.summary)}</p>`;
    case "prompt":
      return html`<p class="line">${detail && item.summary.includes(detail.slice(0, 40)) ? detail : [item.summary, detail && `\n${detail}`]}</p>`;
    case "call":
    case "result":
      return html`<${Call} item=${item} end=${end} took=${took} running=${role === "call" && unfinished} />`;
    case "verdict":
      return html`<p class="voice">Checked by the harness${ok !== undefined && `: ${ok ? "passed" : "failed"}`}</p>
        <p class="line">${last.summary}${took}</p>
        ${more && html`<pre class="code output">${more}</pre>`}`;
    case "approval":
      return html`<p class="line">${item.approval ? html`<a href=${approvalLink(item.approval)}>${item.summary}</a>` : item.summary}</p>
        ${more && html`<p class="prose muted">${more}</p>`}`;
    default:
      return html`<p class="line">${last.summary}${took}</p>${more && html`<pre class="code output">${more}</pre>`}`;
  }
}

function Call({ item, end, took, running }) {
  const [open, setOpen] = useState(false);
  const { detail, ok } = (end ?? item).entry;
  const line = html`<span class="code">${item.summary}</span>
    ${ok === false && html`${" "}<span class="pill bad">failed</span>`}
    ${running && html`${" "}<span class="pill accent">no result yet</span>`}
    ${took}${end && !end.summary.endsWith(item.summary) && html`<span class="answer muted">${end.summary}</span>`}`;
  if (!item.parts && !detail && !item.entry.detail) return html`<p class="line">${line}</p>`;
  return html`<details onToggle=${({ target }) => setOpen(target.open)}>
    <summary class="line">${line}</summary>
    ${open && (item.parts ? html`<${Parts} parts=${item.parts} />` : end && item.entry.detail && html`<pre class="code output">${item.entry.detail}</pre>`)}
    ${open && detail && html`<pre class="code output">${detail}</pre>`}
  </details>`;
}
