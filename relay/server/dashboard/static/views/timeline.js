// A run's timeline. It follows the newest events until the reader scrolls away, and then keeps their place.

import { day, moment, plural } from "../lib/format.js";
import { html } from "../lib/html.js";
import { useLive } from "../lib/live_list.js";
import { memo } from "../lib/memo.js";
import { link, setQuery } from "../lib/route.js";
import { store } from "../lib/store.js";
import { rowAt } from "../lib/timeline_rows.js";
import { ITEMS_MAX } from "../lib/timeline_window.js";
import { visit } from "../lib/visits.js";
import { useEffect, useLayoutEffect, useMemo, useRef, useState } from "../vendor/hooks.js";
import { Row } from "./timeline_row.js";
import { Icon, Search } from "./widgets.js";

const EDGE_PIXELS = 300;
const END_PIXELS = 24;
const RETRY_MS = 2000;
// A linked row is scrolled to this far below the top, so that the rows before it are visible too.
const LINKED_PIXELS = 120;

const belowView = (box) => box.scrollHeight - box.scrollTop - box.clientHeight;

/** The first rows in view, each with its distance from the top. */
function rowsInView(box) {
  const rows = [...(box?.querySelectorAll("[data-row]") ?? [])].filter((row) => row.offsetTop + row.offsetHeight > box.scrollTop);
  return rows.slice(0, 8).map((row) => [row, row.offsetTop - box.scrollTop]);
}

/** Where a timeline opens: where the reader left it, or at the row that the URL names, or else at its end. */
export function openingPlace(query) {
  const at = query.get("at");
  return visit().place !== undefined ? visit().place : /^[1-9]\d{0,14}$/.test(at) ? { seq: Number(at), offset: LINKED_PIXELS } : null;
}

export function Timeline({ loaded, rows, run, query }) {
  const box = useRef();
  // `goal` is the place still to be scrolled to, and `top` is the last known scroll position.
  const view = useRef({ visit: visit(), goal: openingPlace(query), top: 0, snapshots: store.snapshots, askedAt: 0 }).current;
  const [following, setFollowing] = useState(!view.goal);
  const [everything, setEverything] = useState(visit().everything ?? false);
  visit().everything = everything;
  const [at, search] = [Number(query.get("at")), query.get("search") ?? ""];
  const target = useMemo(() => at && loaded.holds(at) && rowAt(rows, at)?.key, [rows, at]);

  const busy = !["ended", "lost"].includes(run.state) && !run.idle;
  const waiting = [...store.approvals.values()].filter((approval) => approval.run === run.run && approval.state === "pending");
  const inputs = [rows, everything, target, busy, waiting.map(({ approval }) => approval).join(), run.messages];
  const drawn = memo(() => {
    const shows = ({ key, items }) => everything || key === target || !items[0].entry.minor;
    // A call with no result before the latest prompt will not get one, so it does not show as running.
    const prompted = rows.findLast(({ items: [{ entry, own }] }) => entry.role === "prompt" && !entry.task && !own);
    const context = { run, target, shows, busyAfter: busy ? (prompted?.key ?? 0) : Infinity };
    const shown = rows.filter(shows);
    const dates = shown.map(({ items }) => new Date(items[0].at).toDateString());
    return shown.flatMap((row, index) => {
      const date = dates[index] !== dates[index - 1] && day(row.items[0].at);
      const heading = date ? [html`<li key="day ${index && row.key}" class="day" role="presentation">${date}</li>`] : [];
      return [...heading, html`<${Row} key=${row.key} row=${row} context=${context} />`];
    });
  }, inputs);

  const scrollTo = (top) => {
    box.current.scrollTop = top;
    view.top = box.current.scrollTop;
  };
  // Anchor on several rows, since one may be merged into an earlier row that has just been loaded.
  const anchors = useMemo(() => rowsInView(box.current), inputs);
  useLayoutEffect(() => {
    const [row, offset] = anchors.find(([row]) => row.isConnected) ?? [];
    if (following) scrollTo(box.current.scrollHeight);
    else if (row) scrollTo(row.offsetTop - offset);
  }, inputs);

  const toNewest = () => {
    view.goal = visit().place = null;
    setFollowing(true);
    if (loaded.hasLater || loaded.busy) loaded.newest();
    scrollTo(box.current.scrollHeight);
  };
  useLayoutEffect(() => {
    if (view.visit !== visit()) {
      // Typing a search adds a history entry too, but must not move the view.
      if (history.state.typing && visit().place === undefined) visit().place = view.visit.place;
      else if (!(view.goal = openingPlace(query))) toNewest();
      view.visit = visit();
      if (view.goal) setFollowing(false);
      if (view.goal && !loaded.holds(view.goal.seq)) loaded.around(view.goal.seq);
    }
    if (!view.goal || loaded.busy) return;
    const row = box.current.querySelector(`[data-row="${rowAt(rows, view.goal.seq)?.key}"]`);
    scrollTo(row ? row.offsetTop - view.goal.offset : box.current.scrollHeight);
    if (view.goal.seq === at && view.goal.offset === LINKED_PIXELS) box.current.scrollIntoView({ block: "nearest" });
    view.goal = null;
  });

  const load = () => {
    const { scrollHeight, clientHeight, scrollTop } = box.current;
    if (loaded.busy || view.goal || !store.live || (loaded.error && performance.now() - view.askedAt < RETRY_MS)) return;
    const behind = (run.seq ?? 0) > loaded.reached || view.snapshots !== store.snapshots;
    // If even a full window does not fill the view, it must not slide, or it would load forever.
    const scrolls = scrollHeight > clientHeight + 2 * EDGE_PIXELS;
    view.askedAt = performance.now();
    if (loaded.hasLater ? scrolls && belowView(box.current) < EDGE_PIXELS : behind) {
      view.snapshots = store.snapshots;
      loaded.later({ slide: following || loaded.hasLater, skip: following });
    } else if (loaded.hasEarlier && scrollTop < EDGE_PIXELS && (scrolls || loaded.items.length < ITEMS_MAX / 2)) {
      loaded.earlier();
    }
  };
  useEffect(load);

  // Only the reader's own scrolling starts or stops following, and not scrolling by this code.
  const onScroll = () => {
    const { scrollTop } = box.current;
    if (scrollTop !== view.top && view.visit === visit()) {
      const follows = belowView(box.current) < END_PIXELS ? !loaded.hasLater : following && scrollTop > view.top;
      const [row, offset] = (!follows && rowsInView(box.current)[0]) || [];
      visit().place = row ? { seq: Number(row.dataset.row), offset } : null;
      setFollowing(follows);
    }
    view.top = scrollTop;
    load();
  };

  return html`<section class="timeline panel" aria-labelledby="timeline">
    <header>
      <h2 id="timeline">Timeline</h2>
      <${Search} label="Search this run" value=${search} onChange=${(search) => setQuery({ search })} />
      <label><input type="checkbox" checked=${everything} onChange=${() => setEverything(!everything)} />Every event</label>
    </header>
    ${loaded.error && html`<p class="bad problem" role="alert">${loaded.error.message}</p>`}
    ${/[^\s"“”]/.test(search) && html`<${Matches} run=${run} search=${search} at=${at} />`}
    <div class="scroller" ref=${box} tabindex="0" role="group" aria-label="Events, oldest first" onScroll=${onScroll}>
      <p class="edge">
        ${loaded.hasEarlier
          ? html`<button class="button" onClick=${() => (setFollowing(false), loaded.earlier())}>Load earlier events</button>`
          : loaded.trimmed
            ? "Anything earlier was removed by retention"
            : `The run began at ${moment(run.started_at)}`}
      </p>
      <ol>${drawn}</ol>
      ${loaded.hasLater && html`<p class="edge"><button class="button" onClick=${() => loaded.later({ slide: true })}>Load later events</button></p>`}
    </div>
    ${!following && html`<button class="button to-newest" onClick=${toNewest}><${Icon} name="down" />Newest</button>`}
  </section>`;
}

/** What a search finds in the whole run, and not only in the rows that are loaded. */
function Matches({ run, search, at }) {
  const found = useLive(`v1/dashboard/runs/${run.run}/matches`, { search }, { name: "matches", occasion: run.last_at });
  const tally = found.rows.length ? `${found.more ? "The first " : ""}${plural(found.rows.length, "row")}` : "Nothing in this run matches";
  return html`<nav class="matches" aria-label="Matches">
    <p class=${found.error ? "bad" : "muted"} role="status">${found.error ? found.error.message : found.current ? tally : "Searching…"}</p>
    ${found.rows.map(
      ({ seq, at: when, summary, excerpt }) =>
        html`<a key=${seq} href=${link(`runs/${run.run}`, { search, at: seq })} aria-current=${seq === at ? "location" : null}>
          <time datetime=${when}>${moment(when)}</time><span>${excerpt ?? summary}</span>
        </a>`,
    )}
    ${found.more && html`<button class="button more" onClick=${found.more}>Look further on</button>`}
  </nav>`;
}
