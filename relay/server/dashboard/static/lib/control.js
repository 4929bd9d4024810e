// Sends the page's requests to /v1/control. While the page is stale, a request fails at once and is never queued.

import { spend } from "./drafts.js";
import { connect, drop } from "./session.js";
import { changed, store, subscribe, toast } from "./store.js";
import { requestTopic } from "./topics.js";

const UNSURE_AFTER_MS = 2000;
// How long a replaced connection stays open for its outstanding replies.
const RETIRED_MS = 60_000;
const SUBJECTS_MAX = 10_000;
const STALE = { state: "failed", message: "nothing was sent: the relay is out of reach" };
const UNSURE = { state: "unsure" };

const latest = new Map();
let current = null;
let lastRef = 0;

export const maySend = () => store.live && !store.trouble;

/**
 * The last thing that was sent about a subject, as `{fields, by, state, code, message}`. `state` is `sending`,
 * `unsure` (sent, and it may still take effect), `done` or `failed` (it had no effect).
 */
export function sent(subject) {
  const found = latest.get(subject);
  return found?.epoch === store.epoch ? found : undefined;
}

export function forgetSent(subject) {
  latest.delete(subject);
  changed();
}

/**
 * Sends one request to /v1/control. `subject` names what it is about, such as "stop RUN". Resolves to the request's
 * final entry in `sent`. A request is never retried automatically.
 */
export function send(subject, fields) {
  const entry = { fields, by: store.me?.name, epoch: store.epoch, state: "sending" };
  latest.delete(subject);
  latest.set(subject, entry);
  if (latest.size > SUBJECTS_MAX) latest.delete(latest.keys().next().value);
  changed();
  return new Promise((resolve) => {
    const finish = (outcome) => {
      resolve(Object.assign(entry, outcome));
      if (entry.message) toast(entry.message);
      changed();
    };
    if (maySend()) (current ??= new Connection()).add(entry, finish);
    else finish(STALE);
  });
}

function outcomeOf({ op, seq, code, message }) {
  if (op === "ok") return { state: "done", seq };
  // In a cluster, a request that this node gave up on may still be committed.
  return { state: code === "unavailable" ? "unsure" : "failed", code, message };
}

const wellFormed = (_, value) => (typeof value === "string" ? value.toWellFormed() : value);

/** A socket to /v1/control, with its outstanding requests. The first request opens it. */
class Connection {
  me = store.me;
  requests = new Map();

  constructor() {
    this.socket = connect("v1/control", {}, (line) => {
      const reply = JSON.parse(line);
      this.finish(reply.ref, outcomeOf(reply));
    });
    this.socket.onopen = () => this.requests.forEach((_, ref) => this.write(ref));
    this.socket.onclose = () => this.close();
  }

  get connecting() {
    return this.socket.readyState === WebSocket.CONNECTING;
  }

  add(entry, finish) {
    this.requests.set((lastRef += 1), { entry, finish });
    if (!this.connecting) this.write(lastRef);
  }

  write(ref) {
    const request = this.requests.get(ref);
    this.socket.send(JSON.stringify({ ...request.entry.fields, ref }, wellFormed));
    request.written = true;
    request.timer = setTimeout(() => {
      Object.assign(request.entry, UNSURE);
      changed();
    }, UNSURE_AFTER_MS);
  }

  finish(ref, outcome) {
    const request = this.requests.get(ref);
    this.requests.delete(ref);
    clearTimeout(request?.timer);
    request?.finish(outcome);
  }

  retire() {
    current = null;
    if (this.connecting || !this.requests.size) this.close();
    else setTimeout(() => this.close(), RETIRED_MS);
  }

  close() {
    if (current === this) current = null;
    drop(this.socket);
    this.requests.forEach(({ written }, ref) => this.finish(ref, written ? UNSURE : STALE));
  }
}

// Retire the connection when the feed is lost or `me` changes, which it does on each sign-in and reconnection.
subscribe(() => current && (!store.live || current.me !== store.me) && current.retire());

export const aboutApproval = ({ approval }) => `approval ${approval}`;

/** Whether this page has sent an answer that has taken effect, or still may. */
export const isUnderWay = (approval) => (sent(aboutApproval(approval))?.state ?? "failed") !== "failed";

/** Decides, answers or edits. `at` keeps the answer from reaching another request with this number after a restore. */
export async function answer(approval, fields) {
  const outcome = await send(aboutApproval(approval), { ...fields, approval: approval.approval, at: approval.at });
  if (outcome.state === "done") spend(requestTopic(approval).key);
  return outcome;
}

/** Add rules that last for a duration such as "8h", or without one until they are revoked. Resolves to `{tone, text}`. */
export async function addRules(rules, lasts) {
  const outcomes = await Promise.all(rules.map((rule) => send(`add rule ${rule.name}`, { op: "add_rule", rule, for: lasts || null })));
  const named = (state) => rules.filter((_, index) => outcomes[index].state === state).map(({ name }) => `“${name}”`).join(", ");
  const [done, unsure, failed] = ["done", "unsure", "failed"].map(named);
  const cause = outcomes.find(({ state }) => state === "failed")?.message;
  const sentences = [failed && `Could not add ${failed}: ${cause}.`, unsure && `Sent ${unsure}, which may still take effect.`, done && `Added ${done}.`];
  const text = sentences.filter(Boolean).join(" ");
  toast(text);
  return { tone: failed ? "bad" : unsure ? "warn" : "good", text };
}
