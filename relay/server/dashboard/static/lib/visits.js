// The view's state, such as its scroll position, for each history entry, so that Back and a reload restore it.

import { useLayoutEffect, useRef } from "../vendor/hooks.js";

const VISITS_MAX = 50;
const STORED = `relay:1:${location.pathname}:visits`;
// How long to wait for a list to grow back to its old length before giving up on the scroll position.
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

/** An object for the current history entry, in which views store plain values. */
export function visit() {
  if (!history.state?.visit) history.replaceState({ ...history.state, visit: Math.random() }, "");
  const id = history.state.visit;
  if (!visits.has(id)) visits.set(id, {});
  if (visits.size > VISITS_MAX) visits.delete([...visits.keys()].find((other) => other !== id));
  return visits.get(id);
}

/**
 * Restores this history entry's scroll position. A new `place` begins at its top, and a new filter does not scroll.
 * Only a view with `fetched` rows is waited for, since the inbox must not move once it is shown.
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
const notePosition = () => performance.now() > restoringUntil && drawn === visit() && (drawn.scroll = scrollY);
addEventListener("scroll", notePosition);
// Scroll events come a frame late, and a click may have opened another view by then.
addEventListener("click", notePosition, true);
for (const type of ["wheel", "pointerdown", "keydown"]) addEventListener(type, () => (restoringUntil = 0), { passive: true });
addEventListener("pagehide", () => {
  try {
    sessionStorage.setItem(STORED, JSON.stringify([...visits]));
  } catch {
    // A reload then begins at the top.
  }
});
