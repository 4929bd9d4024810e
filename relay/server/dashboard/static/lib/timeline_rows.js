// Turns a timeline's items into rows: one for each call, with a subagent's rows under the call that started it.

/**
 * Each row has its `items` in order, and the `rows` nested under it. A call's row also has `steps`,
 * which are the same items by their step.
 */
export function rowsOf(items) {
  const [top, calls, messages] = [[], new Map(), new Map()];
  const subagents = new Subagents();
  let latest = null;
  for (const item of items) {
    const { role, key, minor } = item.entry;
    let row = item.call ? calls.get(item.call.first) : role === "note" ? messages.get(key) : endsStage(latest, item) && latest;
    if (!row) {
      row = { key: item.call?.first ?? item.seq, items: [], steps: {}, rows: [] };
      const parent = subagents.parentOf(item.entry);
      (parent?.rows ?? top).push(Object.assign(row, { nested: Boolean(parent) }));
      if (item.call) calls.set(item.call.first, row);
      if (item.own && role === "prompt") messages.set(key, row);
      if (!minor) latest = row;
    }
    row.items.push(item);
    if (item.call) row.steps[item.call.step] = item;
    if (role === "call") subagents.noteCall(item.entry, row);
  }
  return top;
}

/** A stage shares a row with its end if nothing happened in between. */
function endsStage(row, { entry }) {
  const begun = row?.items.length === 1 && row.items[0].entry;
  return (entry.role === "stage" || entry.role === "verdict") && !entry.opens && begun?.opens && begun.key === entry.key;
}

class Subagents {
  #calls = new Map();
  #unclaimed = new Set();
  #parents = new Map();

  noteCall({ key, delegates }, row) {
    this.#calls.set(key, row);
    if (delegates && ![...this.#parents.values()].includes(row)) this.#unclaimed.add(row);
  }

  /**
   * The row of the call that started a subagent. If the harness does not say which, calls and subagents pair up in
   * order.
   */
  parentOf({ task, parent }) {
    if (task && !this.#parents.has(task)) {
      const open = [...this.#unclaimed].filter((row) => !["denied", "failed"].includes(row.items.at(-1).call.state));
      const row = parent ? this.#calls.get(parent) : (open.find((one) => !one.steps.result) ?? open.at(-1));
      this.#unclaimed.delete(row);
      this.#parents.set(task, row);
    }
    return this.#parents.get(task);
  }
}

export const everyRow = (rows) => rows.flatMap((row) => [row, ...everyRow(row.rows)]);

/** The row that holds this record, or else the first one after it. */
export function rowAt(rows, seq) {
  const all = everyRow(rows);
  return all.find(({ items }) => items.some((item) => item.seq <= seq && seq <= (item.last ?? item.seq))) ?? all.find(({ key }) => key > seq);
}
