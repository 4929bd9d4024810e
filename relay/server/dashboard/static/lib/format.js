// Numbers and times, in words.

const whole = new Intl.NumberFormat("en-US");
const short = new Intl.NumberFormat("en-US", { notation: "compact", maximumSignificantDigits: 3 });
const dollars = new Intl.NumberFormat("en-US", { style: "currency", currency: "USD" });
const CLOCK = { hour: "2-digit", minute: "2-digit", second: "2-digit", hourCycle: "h23" };
const timeOnly = new Intl.DateTimeFormat("en-US", CLOCK);
const dateOnly = new Intl.DateTimeFormat("en-US", { month: "short", day: "numeric" });
const wholeDate = new Intl.DateTimeFormat("en-US", { weekday: "short", month: "short", day: "numeric", year: "numeric" });
const dateAndYear = new Intl.DateTimeFormat("en-US", { dateStyle: "medium" });

export const count = (number) => whole.format(number);
export const compact = (number) => short.format(number);
export const plural = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;
export const capital = (text) => text.charAt(0).toUpperCase() + text.slice(1);
export const tokens = (run) => run.input_tokens + run.output_tokens;
export const seconds = (instant) => Date.parse(instant) / 1000;

export function money(usd) {
  if (usd === null) return "–";
  return usd > 0 && usd < 0.005 ? `$${Math.max(usd, 0.0001).toFixed(4)}` : dollars.format(usd);
}

/** `~` marks an estimate from prices, and `+` a lower bound. */
export function cost({ usd, usd_estimated, usage_partial, unpriced }) {
  return usd === null ? money(usd) : `${usd_estimated ? "~" : ""}${money(usd)}${usage_partial || unpriced ? "+" : ""}`;
}

export const tokenCount = (run) => `${compact(tokens(run))}${run.usage_partial ? "+" : ""}`;

/** A list's totals in the shape of one run's figures. */
export function figuresOf(totals) {
  const { usd, estimated_runs, partial_runs, unpriced_runs } = totals;
  return { ...totals, usd: usd || null, usd_estimated: estimated_runs > 0, usage_partial: partial_runs > 0, unpriced: unpriced_runs > 0 };
}

export function explainFigures({ estimated_runs, partial_runs, unpriced_runs }) {
  const missing = [partial_runs && `partial figures for ${plural(partial_runs, "run")}`, unpriced_runs && `no price for ${plural(unpriced_runs, "run")}`];
  const notes = [estimated_runs && `~ Estimated for ${plural(estimated_runs, "run")}.`, missing.some(Boolean) && `+ At least: ${missing.filter(Boolean).join(", ")}.`];
  return notes.filter(Boolean).join(" ");
}

export function duration(length) {
  const total = Math.max(0, Math.floor(length));
  const [days, hours, minutes] = [total / 86400, (total / 3600) % 24, (total / 60) % 60].map(Math.floor);
  if (days) return `${days}d ${hours}h`;
  if (hours) return `${hours}h ${minutes}m`;
  return minutes ? `${minutes}m ${total % 60}s` : `${total}s`;
}

export function clock(instant) {
  const moment = new Date(instant);
  return Number.isNaN(moment.getTime()) ? "" : timeOnly.format(moment);
}

export const day = (instant) => (clock(instant) ? wholeDate.format(new Date(instant)) : "");

/** Formats a time, with its date unless that is today. */
export function moment(instant) {
  const [then, today] = [new Date(instant), new Date()];
  if (Number.isNaN(then.getTime()) || then.toDateString() === today.toDateString()) return clock(instant);
  return `${(then.getFullYear() === today.getFullYear() ? dateOnly : dateAndYear).format(then)}, ${clock(instant)}`;
}
