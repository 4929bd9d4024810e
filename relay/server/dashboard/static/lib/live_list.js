// Responses from the daemon that the page keeps up to date, and caches for the Back button.

import { useEffect, useRef } from "../vendor/hooks.js";
import { get } from "./session.js";
import { changed, store } from "./store.js";
import { visit } from "./visits.js";

const KEPT_MAX = 24;
const TYPING_MS = 150;
const REST_MS = 1000;
// Wait this many times as long as a fetch took before the next, so that an open page puts little load on the daemon.
const REST_PER_WAIT = 5;
const REST_MS_MAX = 10_000;

const kept = new Map();

class LiveList {
  /** The whole response for the first page. */
  answer = null;
  rows = [];
  pages = 0;
  cursor = null;
  error = null;
  busy = false;
  /** The snapshot count and the occasion at the last fetch. */
  asOf = {};

  constructor(path, query, name, restUntil) {
    Object.assign(this, { path, query, name, restUntil });
  }

  /** Fetches the first `wanted` pages again. */
  refresh(asOf, wanted) {
    return this.#step(async () => {
      const pages = [await get(this.path, this.query)];
      while (pages.length < wanted && pages.at(-1).cursor) pages.push(await this.#after(pages.at(-1).cursor));
      const rows = pages.flatMap((page) => page[this.name] ?? []);
      Object.assign(this, { answer: pages[0], rows, pages: pages.length, cursor: pages.at(-1).cursor, asOf });
    });
  }

  async more() {
    while (this.busy) await this.busy;
    if (!this.cursor) return;
    await this.#step(async () => {
      const page = await this.#after(this.cursor);
      Object.assign(this, { rows: [...this.rows, ...page[this.name]], pages: this.pages + 1, cursor: page.cursor });
    });
  }

  #after(cursor) {
    return get(this.path, { ...this.query, totals: null, cursor });
  }

  #step(work) {
    const began = performance.now();
    const finish = (error = null) => {
      const rest = Math.min(Math.max(REST_MS, (performance.now() - began) * REST_PER_WAIT), REST_MS_MAX);
      Object.assign(this, { error, busy: false, restUntil: performance.now() + rest });
      changed();
    };
    return (this.busy = work().then(finish, finish));
  }
}

function listFor(path, query, name, restUntil) {
  const key = JSON.stringify([store.epoch, path, query]);
  const list = kept.get(key) ?? new LiveList(path, query, name, restUntil);
  kept.delete(key);
  kept.set(key, list);
  if (kept.size > KEPT_MAX) kept.delete(kept.keys().next().value);
  return list;
}

/**
 * Fetches `path`, and again when `occasion` changes. `name` is the field that holds a list's rows. With `pauses`, the
 * list is not refreshed while the reader has scrolled down it. A null path fetches nothing.
 */
export function useLive(path, query, { name, occasion, pauses = false }) {
  const shown = useRef(null);
  const list = listFor(path, query, name, shown.current ? performance.now() + TYPING_MS : 0);
  const asOf = { snapshots: store.snapshots, occasion };
  const reconnected = list.asOf.snapshots !== asOf.snapshots;
  const behind = path !== null && (reconnected || list.asOf.occasion !== occasion);
  const paused = behind && pauses && !reconnected && scrollY > innerHeight / 2;
  useEffect(() => {
    if (!behind || paused || list.busy) return;
    const refresh = () => list.busy || list.refresh(asOf, Math.max(list.pages, (pauses && visit().pages) || 1));
    const timer = setTimeout(refresh, list.restUntil - performance.now());
    return () => clearTimeout(timer);
  });
  // Keep showing the previous filter's rows until the new ones arrive, so that nothing flickers.
  if (list.answer || list.error || path === null) shown.current = list;
  const { answer = null, rows = [] } = shown.current ?? {};
  const more = async () => {
    const here = visit();
    await list.more();
    here.pages = list.pages;
  };
  return { answer, rows, paused, current: list.answer !== null, error: store.live && list.error, more: list.cursor ? more : null };
}
