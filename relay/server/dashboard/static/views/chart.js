// Cost or tokens over time, as stacked bars with a table of the same figures.

import { compact, day, money } from "../lib/format.js";
import { html } from "../lib/html.js";
import { useState } from "../vendor/hooks.js";

const HOUR_MS = 3_600_000;
const HOURS_MAX = 48;
const BARS_MAX = 120;
const TICKS_MAX = 5;
// The number of colours. The last group stands for all the smaller ones.
const GROUPS_MAX = 7;
const hourName = new Intl.DateTimeFormat("en-US", { hour: "2-digit", minute: "2-digit", hourCycle: "h23" });
const dayName = new Intl.DateTimeFormat("en-US", { month: "short", day: "numeric" });

/** A bar for each hour, or over a longer time for each local day, with each group's amount. */
function barsOf(spent, from, to, amountOf, groupOf) {
  const hourly = to - from <= HOURS_MAX * HOUR_MS;
  const startOf = (time) => (hourly ? time - (time % HOUR_MS) : new Date(time).setHours(0, 0, 0, 0));
  const bars = new Map();
  for (let start = startOf(to); start >= startOf(from) && bars.size < BARS_MAX; start = startOf(start - 1)) {
    const title = hourly ? `${day(start)}, ${hourName.format(start)}` : day(start);
    bars.set(start, { start, title, name: (hourly ? hourName : dayName).format(start), amounts: Array(GROUPS_MAX).fill(0) });
  }
  const oldest = [...bars.values()].at(-1);
  if (oldest && oldest.start > from) oldest.title += " and before";
  for (const row of spent) {
    const bar = bars.get(startOf(Math.min(Date.parse(`${row.hour}:00Z`), to))) ?? oldest;
    if (bar) bar.amounts[groupOf(row)] += amountOf(row);
  }
  return [...bars.values()].reverse();
}

const sum = (numbers) => numbers.reduce((total, number) => total + number, 0);

/** Rounds up to 1, 2, 4, 6 or 8 times a power of ten. */
function roundUp(number) {
  const power = 10 ** Math.floor(Math.log10(number));
  return power * [1, 2, 4, 6, 8, 10, 20].find((step) => step * power >= number);
}

/** `spent` has `{hour, group, tokens, usd}`, `measure` is `usd` or `tokens`, and times are in milliseconds. */
export function Chart({ spent, from, to, measure, by }) {
  const [pointedAt, point] = useState(null);
  const spell = measure === "usd" ? money : (tokens) => compact(Math.round(tokens));
  const totalOf = (name, rows) => ({ name, usd: sum(rows.map(({ usd }) => usd)), tokens: sum(rows.map(({ tokens }) => tokens)) });
  const all = [...Map.groupBy(spent, (row) => row.group)].map(([name, rows]) => totalOf(name, rows));
  all.sort((a, b) => b[measure] - a[measure] || b.tokens - a.tokens);
  const rest = all.slice(GROUPS_MAX - 1);
  const groups = rest.length > 1 ? [...all.slice(0, GROUPS_MAX - 1), totalOf(`${rest.length} others`, rest)] : all;
  const places = new Map(all.map(({ name }, index) => [name, Math.min(index, GROUPS_MAX - 1)]));
  const bars = barsOf(spent, from, to, (row) => row[measure], (row) => places.get(row.group));
  const top = roundUp(Math.max(...bars.map(({ amounts }) => sum(amounts)), measure === "usd" ? 0.02 : 2));
  const pointed = bars.find(({ start }) => start === pointedAt);
  const isNamed = (index) => (bars.length - 1 - index) % Math.ceil(bars.length / TICKS_MAX) === 0;
  return html`<figure class="chart">
    <figcaption>${pointed ? html`${pointed.title}: <b>${spell(sum(pointed.amounts))}</b>` : "Point at a bar for its amount"}</figcaption>
    <div class="plot" onPointerLeave=${({ pointerType }) => pointerType === "mouse" && point(null)}>
      <div class="scale" aria-hidden="true">${[top, top / 2, 0].map((amount) => html`<span>${spell(amount)}</span>`)}</div>
      <div class="bars">
        ${bars.map(
          ({ start, title, amounts }) =>
            html`<div key=${start} role="img" aria-label="${title}: ${spell(sum(amounts))}" class=${start === pointedAt ? "pointed" : ""} onPointerEnter=${() => point(start)}>
              ${amounts.map((amount, group) => amount > 0 && html`<i class="group-${group}" style=${{ height: `${(100 * amount) / top}%` }}></i>`)}
            </div>`,
        )}
      </div>
      <div class="ticks" aria-hidden="true">${bars.map(({ name }, index) => html`<span>${isNamed(index) && name}</span>`)}</div>
    </div>
    <table>
      <thead><tr><th>${by}</th><th>Tokens</th><th>Cost</th></tr></thead>
      <tbody>
        ${groups.map(
          ({ name, tokens, usd }, group) =>
            html`<tr><th scope="row"><i class="group-${group}"></i>${name || `No ${by} given`}</th><td>${compact(tokens)}</td><td>${money(usd || null)}</td></tr>`,
        )}
      </tbody>
    </table>
  </figure>`;
}
