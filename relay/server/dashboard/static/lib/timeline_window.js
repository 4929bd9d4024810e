// The part of a run's timeline that the page holds: a sliding window of bounded size.

import { get } from "./session.js";

export const ITEMS_MAX = 900;
const JOINED_CHARS_MAX = 20_000;
// A reader who follows the run and falls this many pages behind skips to its newest events.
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

  holds(seq) {
    return (!this.hasEarlier || this.items[0]?.seq <= seq) && seq <= this.reached;
  }

  newest() {
    return this.#stepWhenFree(() => this.#jump());
  }

  around(seq) {
    return this.#stepWhenFree(async () => {
      const before = await this.#fetch({ before: seq });
      const { items, reached, more } = await this.#fetch({ after: before.reached });
      Object.assign(this, { items: joinDeltas([...before.items, ...items]), reached, hasLater: more });
      Object.assign(this, { hasEarlier: before.more, trimmed: before.trimmed });
    });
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

  /** Loads later items. Without `slide`, a full window is left as it is, because someone is reading it. */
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

  /** Runs `work` after any load in progress. `#step` would drop it, which suits only loads that a scroll repeats. */
  async #stepWhenFree(work) {
    while (this.busy) await this.busy;
    return this.#step(work);
  }

  #step(work) {
    const finish = (error = null) => {
      Object.assign(this, { error, busy: false });
      this.onChange();
    };
    return (this.busy ||= work().then(() => finish(), finish));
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
  return alike && before.type === item.type && before.stream === item.stream && before.entry.task === item.entry.task && length <= JOINED_CHARS_MAX;
}
