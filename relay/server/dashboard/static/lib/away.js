// When the person was last here, for "Since you left".

import { recall, remember } from "./session.js";

// A shorter pause is no absence.
const AWAY_MS = 15 * 60_000;
const NOTED_EVERY_MS = 10_000;

/** When their last absence began, by this device's clock, or null if this browser has seen none. */
export const leftAt = () => Number(recall("left")) || null;

function notePresence() {
  const seen = Number(recall("seen"));
  if (document.hidden || Math.abs(Date.now() - seen) < NOTED_EVERY_MS) return;
  if (seen && Date.now() - seen > AWAY_MS) remember("left", seen);
  remember("seen", Date.now());
}

for (const type of ["pointerdown", "keydown", "wheel", "visibilitychange"]) addEventListener(type, notePresence, { capture: true, passive: true });
notePresence();
