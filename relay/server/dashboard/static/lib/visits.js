// What the reader had before them at each step of the browser's history, so that Back and a reload return to it.

import { useLayoutEffect, useRef } from "../vendor/hooks.js";

const VISITS_MAX = 50;
const STORED = `relay:1:${location.pathname}:visits`;
// After this, a list that has not grown back to its old length is not going to.
const RESTORING_MS = 10_000;

const visits = new Map(stored());
let drawn = null;
let restoringUntil = 0;

function stored() {
  try {
    return JSON.parse(sessionStorage.getItem(STORED));
  } catch {
    return null; // The browser forbids storage.
  }
}

/** An object for the current step, in which views note plain values. */
export function visit() {
  if (!history.state?.visit) history.replaceState({ ...history.state, visit: Math.random() }, "");
  const id = history.state.visit;
  if (!visits.has(id)) visits.set(id, {});
  if (visits.size > VISITS_MAX) visits.delete([...visits.keys()].find((other) => other !== id));
  return visits.get(id);
}

/**
 * Scroll to where the reader was at this step. A new `place` begins at its top, and a new filter stays put.
 * Only a view whose rows are `fetched` is waited for: the inbox must not move once it is shown.
 */
export function useKeptScroll(place, fetched) {
  const drawnPlace = useRef();
  useLayoutEffect(() => {
    if (drawn !== visit()) {
      drawn = visit();
      drawn.scroll ??= drawnPlace.current === place ? scrollY : 0;
      drawnPlace.current = place;
      restoringUntil = performance.now() + RESTORING_MS;
    }
    if (performance.now() > restoringUntil) return;
    scrollTo(0, drawn.scroll);
    if (!fetched || Math.abs(scrollY - drawn.scroll) < 1) restoringUntil = 0;
  });
}

history.scrollRestoration = "manual";
addEventListener("scroll", () => performance.now() > restoringUntil && drawn === visit() && (drawn.scroll = scrollY));
for (const type of ["wheel", "pointerdown", "keydown"]) addEventListener(type, () => (restoringUntil = 0), { passive: true });
addEventListener("pagehide", () => {
  try {
    sessionStorage.setItem(STORED, JSON.stringify([...visits]));
  } catch {
    // A reload then begins at the top.
  }
});
