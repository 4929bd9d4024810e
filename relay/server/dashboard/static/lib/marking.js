// Keyboard handling for cards. Keys act on the marked place: the card, or row of a card, that holds the focus.
//
// Markup says what the keys do:
//   data-keys          a place that takes keys
//   data-key="d"       the control that a bare key leads to
//   data-chord="send"  a button that answers, with the chord that presses it (see views/answer_button.js)
//   data-sends="deny"  a group of fields, with the name of the button that sends them (by default, "allow")
//   data-more          the button that lists more places

import { CHORDS, chord, isField, shortcut } from "./keys.js";
import { fitsScreen, isOnScreen, showsCall } from "./screen.js";
import { toast } from "./store.js";

const placeOf = (element) => element.closest("[data-keys], dialog");

/** Finds a place's own control, skipping those of rows inside it. */
const controlOf = (place, selector) =>
  [...place.querySelectorAll(selector)].find((control) => placeOf(control) === place && !control.closest("[inert]"));

function mark(place) {
  place?.focus({ preventScroll: true });
  place?.scrollIntoView({ block: fitsScreen(place) ? "nearest" : "start" });
}

function neighbour(from, by) {
  const all = [...from.parentElement.children];
  const onward = by > 0 ? all.slice(all.indexOf(from) + 1) : all.slice(0, all.indexOf(from)).reverse();
  return onward.find((place) => place.matches(".open"));
}

/** The next open place in a list. Presses "Show more" if there is none yet. */
async function following(from) {
  const more = !neighbour(from, 1) && from.parentElement.parentElement.querySelector(":scope > [data-more]");
  // Preact renders in a microtask, so the new places exist after this await.
  if (more) await more.click();
  return neighbour(from, 1);
}

async function step(list, target, by) {
  const places = [...(list?.children ?? [])];
  const from = places.find((place) => place.contains(target));
  const open = places.filter((place) => place.matches(".open"));
  if (!from) mark(open.find(isOnScreen) ?? open[0]);
  else mark(by > 0 ? await following(from) : neighbour(from, by));
}

let onRelease = null;

/**
 * Keeps the focus on an answered place, whose controls are about to disappear. After a chord the mark moves on, but
 * only once Ctrl is released, so that a bouncing Enter key cannot answer the next card.
 */
export async function answered(button, byChord) {
  const [place, card] = [placeOf(button), button.closest(".card")];
  if (!card?.contains(place)) return;
  place.focus({ preventScroll: true });
  const next = byChord && ((await following(place)) ?? (await following(card)));
  onRelease = next ? () => document.activeElement === place && mark(next) : null;
}

function pressChord(kind, place, target) {
  const own = `[data-chord=${kind}]`;
  const sends = target.closest("[data-sends]")?.dataset.sends;
  // In a text box the person may mean Ctrl+Enter, which denies, while still holding Shift.
  if (kind === "allow" && target.matches("textarea")) return toast(`nothing was sent: press Escape before ${CHORDS.allow}`);
  const button = target.matches("[data-chord]") ? target : controlOf(place, `[name=${sends ?? "allow"}]`);
  if (!button?.matches(own)) return;
  const card = kind === "allow" && place.closest(".card");
  if (!isOnScreen(place) || (card && !showsCall(card))) return toast("nothing was sent: scroll until the marked request is on the screen");
  if (card && sends && !isOnScreen(button)) return toast("nothing was sent: scroll until all the rules are on the screen");
  button.dispatchEvent(new Event("chord"));
}

function pressKey(key, place, event) {
  const control = controlOf(place, `[data-key="${CSS.escape(key)}"]`);
  if (!control || !isOnScreen(place)) return;
  event.preventDefault();
  if (control.matches("[data-chord]") || isField(control)) control.focus();
  else control.click();
}

/** Keeps Space and Enter from pressing a focused answer button, since they may be stray typing. */
function keepFromButton(event) {
  const kind = event.target.dataset?.chord;
  if (!kind || ![" ", "Enter"].includes(event.key)) return;
  event.preventDefault();
  if (event.type === "keydown" && shortcut(event)) toast(`nothing was sent: press ${CHORDS[kind]}`);
}

document.addEventListener("keydown", (event) => {
  const { target } = event;
  const [place, key, kind] = [placeOf(target), shortcut(event), chord(event)];
  keepFromButton(event);
  if (key === "j" || key === "k") step(document.querySelector(".cards"), target, key === "j" ? 1 : -1);
  if (!place) return;
  if (kind) {
    event.preventDefault();
    pressChord(kind, place, target);
  } else if (key === "n" || key === "p") step(target.closest(".card")?.querySelector(".members ul"), target, key === "n" ? 1 : -1);
  else if (event.key === "Escape" && !event.isComposing) (target === place ? place.closest(".card") : place)?.focus({ preventScroll: true });
  else if (key) pressKey(key, place, event);
});

document.addEventListener("keyup", (event) => {
  keepFromButton(event);
  if (event.ctrlKey || event.metaKey) return;
  onRelease?.();
  onRelease = null;
});
