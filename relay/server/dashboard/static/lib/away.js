// When the person was last here, for "Since you left".

import { recall, remember } from "./session.js";
import { now } from "./store.js";

const MINUTE_MS = 60_000;
// A shorter pause does not count as having left.
const AWAY_MS = 15 * MINUTE_MS;
const NOTED_EVERY_MS = 10_000;

/** When the person's last absence began, by this device's clock, or null if this browser has seen none. */
export const leftAt = () => Number(recall("left")) || null;

/** The instant `agoMs` before now by the daemon's clock, rounded down to a minute. */
export const periodStart = (agoMs) => new Date(Math.floor((now() * 1000 - agoMs) / MINUTE_MS) * MINUTE_MS).toISOString();

function notePresence() {
  const seen = Number(recall("seen"));
  if (document.hidden || Math.abs(Date.now() - seen) < NOTED_EVERY_MS) return;
  if (seen && Date.now() - seen > AWAY_MS) remember("left", seen);
  remember("seen", Date.now());
}

for (const type of ["pointerdown", "keydown", "wheel", "visibilitychange"]) addEventListener(type, notePresence, { capture: true, passive: true });
notePresence();
