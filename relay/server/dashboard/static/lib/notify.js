// Tells a person who is looking elsewhere: the count in the tab's title, and browser notifications.

import { count } from "./format.js";
import { visible } from "./html.js";
import { approvalLink } from "./route.js";
import { recall, remember } from "./session.js";
import { changed, keyOf, store, toast, waiting } from "./store.js";

const PAUSE_MS = 3000;
const ASKS = { call: "asks for approval", plan: "has a plan for you", question: "has a question" };

let announced = { epoch: null, keys: new Set(), at: -PAUSE_MS };
let shown = null;

export const canNotify = () => window.isSecureContext && "Notification" in window;
export const notifies = () => canNotify() && Notification.permission === "granted" && recall("notify") === "on";

export async function toggleNotifications() {
  const wanted = !notifies();
  if (wanted && (await Notification.requestPermission()) !== "granted") {
    toast("this browser blocks the page's notifications: allow them in its site settings");
  }
  remember("notify", wanted ? "on" : null);
  changed();
}

export function announce(place) {
  const items = waiting();
  const title = `${items.length ? `(${items.length}) ` : ""}${visible(place)} · relay`;
  if (document.title !== title) document.title = title;
  if (!items.length) shown?.close();
  if (!store.live || performance.now() - announced.at < PAUSE_MS) return;
  // Do not notify of what already waited when the page opened.
  const fresh = announced.epoch === store.epoch ? items.filter((item) => !announced.keys.has(keyOf(item))) : [];
  announced = { ...announced, epoch: store.epoch, keys: new Set(items.map(keyOf)) };
  if (fresh.length && notifies() && !document.hasFocus()) show(fresh, items.length);
}

function show([first, ...others], total) {
  announced.at = performance.now();
  const who = [first.labels.project || first.run, first.labels.host].filter(Boolean).join(" on ");
  const title = others.length ? `${count(total)} wait for you` : `${who} ${ASKS[first.kind] ?? "waits for a prompt"}`;
  const body = [store.runs.get(first.run)?.goal, first.summary ?? first.last_said].filter(Boolean).join("\n");
  try {
    shown = new Notification(visible(title), { body: visible(body), tag: "relay", renotify: true });
  } catch {
    // Phones allow notifications only from a service worker.
    remember("notify", null);
    return toast("this browser cannot show the page's notifications: have the relay send them instead");
  }
  shown.onclick = () => {
    location.hash = others.length || first.idle ? "#/" : approvalLink(first.approval);
    window.focus();
  };
}
