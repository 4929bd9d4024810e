// The part of a run's timeline that the page holds. It slides, so that its size has a bound.

import { get } from "./session.js";

export const ITEMS_MAX = 900;
const JOINED_CHARS_MAX = 20_000;
// Further behind than this, a reader who follows the run skips to its newest events.
const PAGES_BEHIND_MAX = 3;

export class TimelineWindow {
  items = [];
  /** The run, as of the last answer. */
  run = null;
  /** All of the run's records up to this seq have been seen. */
  reached = 0;
  hasEarlier = false;
  hasLater = false;
  trimmed = false;
  error = null;
  busy = false;

  constructor(id, onChange) {
    this.id = id;
    this.onChange = onChange;
  }

  newest() {
    return this.#step(() => this.#jump());
  }

  earlier() {
    return this.#step(async () => {
      const page = await this.#fetch({ before: this.items[0].seq });
      const items = joinDeltas([...page.items, ...this.items]);
      Object.assign(this, { items: items.slice(0, ITEMS_MAX), hasEarlier: page.more, trimmed: page.trimmed });
      const last = this.items.at(-1);
      if (items.length > ITEMS_MAX) Object.assign(this, { hasLater: true, reached: last.last ?? last.seq });
    });
  }

  /** Unless it may `slide`, a full window stays as it is: someone is reading it. */
  later({ slide, skip }) {
    return this.#step(async () => {
      if (!slide && this.items.length >= ITEMS_MAX) return void (this.hasLater = true);
      for (let pages = 1; ; pages += 1) {
        const page = await this.#fetch({ after: this.reached });
        const items = joinDeltas([...this.items, ...page.items]);
        this.hasEarlier ||= slide && items.length > ITEMS_MAX;
        Object.assign(this, { items: slide ? items.slice(-ITEMS_MAX) : items, reached: page.reached });
        this.hasLater = page.more;
        if (!page.more || !skip) return;
        if (pages === PAGES_BEHIND_MAX) return this.#jump();
      }
    });
  }

  async #jump() {
    const { items, reached, more, trimmed } = await this.#fetch({});
    Object.assign(this, { items: joinDeltas(items), reached, hasEarlier: more, hasLater: false, trimmed });
  }

  async #fetch(query) {
    const page = await get(`v1/dashboard/runs/${this.id}`, query);
    this.run = page.run;
    return page;
  }

  async #step(work) {
    if (this.busy) return;
    this.busy = true;
    try {
      await work();
      this.error = null;
    } catch (error) {
      this.error = error;
    }
    this.busy = false;
    this.onChange();
  }
}

function joinDeltas(items) {
  const joined = [];
  for (const item of items) {
    const before = joined.at(-1);
    if (before && continues(before, item)) {
      const entry = { ...before.entry, detail: (before.entry.detail ?? "") + (item.entry.detail ?? "") };
      joined[joined.length - 1] = { ...before, entry, last: item.last ?? item.seq };
    } else {
      joined.push(item);
    }
  }
  return joined;
}

function continues(before, item) {
  const alike = before.entry.role === "delta" && item.entry.role === "delta" && before.entry.key === item.entry.key;
  const length = (before.entry.detail?.length ?? 0) + (item.entry.detail?.length ?? 0);
  return alike && before.type === item.type && before.stream === item.stream && length <= JOINED_CHARS_MAX;
}

/** Rows `{item, end}`: a call with its result, and a stage with its end if nothing happened in between. */
export function pair(items) {
  const rows = [];
  const calls = new Map();
  let latest = null;
  for (const item of items) {
    const { role, key, opens, minor } = item.entry;
    const endsStage = (role === "stage" || role === "verdict") && !opens && !latest?.end && latest?.item.entry.opens;
    const begun = role === "result" ? calls.get(key) : endsStage && latest.item.entry.key === key && latest;
    // An ACP agent states a call anew once it knows the input.
    const restated = role === "call" && item.type === "session/update" && calls.get(key);
    if (restated) {
      restated.item = { ...item, seq: restated.item.seq, at: restated.item.at };
    } else if (begun) {
      begun.end = item;
      if (role === "result") calls.delete(key);
    } else {
      rows.push({ item });
      if (role === "call" && key) calls.set(key, rows.at(-1));
      if (!minor) latest = rows.at(-1);
    }
  }
  return rows;
}
