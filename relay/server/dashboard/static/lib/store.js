// What the page knows, kept in step with the daemon's feed.

import { connect, drop, get, recall, remember } from "./session.js";

// The feed sends something every second, so this much silence means a dead connection.
const SILENCE_MS = 6000;
const RETRY_MS = [250, 3000];
const ENDED_RUNS_MAX = 200;
// How long a closed approval stays in the store. That is enough for its card to make its own copy.
const CLOSED_KEPT_MS = 5000;
const LOOKUPS_MAX = 30;
const TOAST_MS = 6000;
const NO_LABELS = {};

export const store = {
  /** `{name, role}` once signed in. */
  me: null,
  /** Why a sign-in is needed, or null while none is. */
  signIn: null,
  live: false,
  /** Why the relay cannot record anything, in its own words. */
  trouble: null,
  /** Whether the relay answers, though no WebSocket gets through to it. */
  blocked: false,
  heardAt: null,
  /** Counts snapshots. What was fetched before the last one may be out of date. */
  snapshots: 0,
  /** Increases when the journal is replaced, since the same numbers then mean other things. */
  epoch: 0,
  about: {},
  head: 0,
  approvalsSeq: 0,
  activity: { seconds: 0, rates: [] },
  runs: new Map(),
  approvals: new Map(),
  toast: null,
  /** The open view's name for its subject, for the tab's title. */
  subjectTitle: null,
};

const listeners = new Set();
let socket = null;
let retry = null;
let retryMs = RETRY_MS[0];
let waitingSince = 0;
let clockOffset = 0;

/** The daemon's clock, in seconds: a phone's may be wrong. */
export const now = () => Date.now() / 1000 + clockOffset;
export const mayDecide = () => store.me?.role === "decide";
export const isOpen = (approval) => approval.state === "pending" || approval.state === "decided";
export const pending = () => [...store.approvals.values()].filter((approval) => approval.state === "pending");
/** Idle runs, shaped like pending requests. Each turn's end is a separate item. */
export const idleRuns = () =>
  [...store.runs.values()].filter((run) => run.needs === "prompt").map((run) => ({ ...run, state: "pending", at: run.needs_since }));
/** Everything that waits for a person. */
export const waiting = () => [...pending(), ...idleRuns()];
export const keyOf = (item) => item.approval ?? `${item.run} ${item.at}`;
/**
 * Changes whenever a list of runs may have. Losing a run or reloading prices makes no record, so the head is not
 * enough.
 */
export const runsOccasion = () => [store.head, [...store.runs.values()].filter((run) => run.state === "lost").length, Math.floor(now() / 60)].join();
export const changed = () => listeners.forEach((listener) => listener());

export function subscribe(listener) {
  listeners.add(listener);
  return () => listeners.delete(listener);
}

export function toast(text) {
  store.toast = { text, until: performance.now() + TOAST_MS };
  changed();
}

export async function start() {
  clearTimeout(retry);
  drop(socket);
  socket = null;
  try {
    // Ask over HTTP first, since a refused WebSocket gives no reason.
    store.me = await get("v1/whoami");
  } catch (error) {
    if (error.status !== 401 && error.status !== 403) {
      store.blocked = false;
      return lose();
    }
    // If another tab was refused first, it removed the token and stored the reason.
    return signOut(recall("token") || error.status === 403 ? error.message : (recall("signed-out") ?? ""));
  }
  drop(socket);
  store.signIn = null;
  remember("signed-out", null);
  waitingSince = performance.now();
  socket = connect("v1/dashboard/feed", {}, (line) => receive(JSON.parse(line)));
  let opened = false;
  socket.onopen = () => (opened = true);
  socket.onclose = () => {
    store.blocked = !opened;
    lose();
  };
  changed();
}

export function signOut(why = "") {
  clearTimeout(retry);
  drop(socket);
  socket = null;
  remember("signed-out", why || null);
  remember("token", null);
  Object.assign(store, { me: null, signIn: why, live: false, heardAt: null, snapshots: 0 });
  forget();
  changed();
}

function forget() {
  store.runs = new Map();
  store.approvals = new Map();
  store.epoch += 1;
}

function lose() {
  drop(socket);
  socket = null;
  store.live = false;
  clearTimeout(retry);
  retry = setTimeout(start, retryMs * (0.5 + Math.random() / 2));
  retryMs = Math.min(retryMs * 2, RETRY_MS[1]);
  store.heardAt ??= 0;
  changed();
}

function receive(message) {
  waitingSince = performance.now();
  store.trouble = message.trouble;
  store.blocked = false;
  if (message.op === "trouble") {
    store.live = false;
  } else {
    if (message.op === "snapshot") startOver(message);
    // A large snapshot comes in pieces, so skip a change whose row has not arrived yet.
    message.runs.filter((row) => row.whole || store.runs.has(row.run)).forEach(mergeRun);
    message.approvals.filter((row) => row.whole || store.approvals.has(row.approval)).forEach(mergeApproval);
    if (message.runs.some((row) => row.whole)) labelApprovals();
    clockOffset = message.now - Date.now() / 1000;
    Object.assign(store, { live: true, heardAt: message.now, head: message.head, activity: message.activity });
    store.approvalsSeq = message.approvals_seq;
  }
  changed();
}

function startOver({ journal, version, edition, head, approvals, open: numbers }) {
  if (store.about.edition && store.about.edition !== edition) location.reload();
  const renumbered = approvals.some(({ approval, at }) => (store.approvals.get(approval)?.at ?? at) !== at);
  if (store.snapshots && (journal !== store.about.journal || head < store.head || renumbered)) forget();
  store.about = { journal, version, edition };
  store.snapshots += 1;
  store.runs = new Map();
  retryMs = RETRY_MS[0];
  const open = new Set(numbers);
  const missed = [...store.approvals.values()].filter((known) => isOpen(known) && !open.has(known.approval));
  missed.forEach(({ approval }) => mergeApproval({ approval, state: "closed" }));
  for (const { approval, at } of missed.slice(0, LOOKUPS_MAX)) {
    get(`v1/dashboard/approvals/${approval}`).then(
      (found) => found.at === at && store.approvals.has(approval) && mergeApproval(found),
      () => {},
    );
  }
}

function mergeRun(fields) {
  store.runs.set(fields.run, { ...store.runs.get(fields.run), ...fields });
}

function mergeApproval(fields) {
  const known = store.approvals.get(fields.approval);
  const approval = { ...known, ...fields };
  if (approval.state !== known?.state) approval.changedAt = performance.now();
  // Keep the first labels: new ones could wrap, and move the buttons below them.
  approval.labels = known?.labels ?? store.runs.get(approval.run)?.labels ?? NO_LABELS;
  store.approvals.set(fields.approval, approval);
}

/** Fills in the labels of requests that arrived before their run. The feed sends labels only with the run. */
function labelApprovals() {
  for (const [number, approval] of store.approvals) {
    const labels = approval.labels === NO_LABELS && store.runs.get(approval.run)?.labels;
    if (labels) store.approvals.set(number, { ...approval, labels });
  }
}

function everySecond() {
  const moment = performance.now();
  // A hidden tab's timers may fire only once a minute, ahead of its messages, so its silence proves nothing.
  if (socket && !document.hidden && moment - waitingSince > SILENCE_MS * (store.live ? 1 : 5)) lose();
  for (const [number, approval] of store.approvals) {
    if (!isOpen(approval) && moment - approval.changedAt > CLOSED_KEPT_MS) store.approvals.delete(number);
  }
  const ended = [...store.runs.values()].filter((run) => run.state === "ended").sort((a, b) => b.seq - a.seq);
  ended.slice(ENDED_RUNS_MAX).forEach((run) => store.runs.delete(run.run));
  if (store.toast && moment > store.toast.until) store.toast = null;
  changed();
}

setInterval(everySecond, 1000);
