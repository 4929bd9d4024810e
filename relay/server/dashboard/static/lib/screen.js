// What a person can see of an element.

/** The vertical range in which an element would be visible: below the top bar, and inside each box that scrolls it. */
function windowOf(element) {
  let [top, bottom] = [document.querySelector(".bar").offsetHeight, innerHeight];
  for (let box = element.parentElement; box !== document.body; box = box.parentElement) {
    if (getComputedStyle(box).overflowY !== "auto") continue;
    const edges = box.getBoundingClientRect();
    [top, bottom] = [Math.max(top, edges.top), Math.min(bottom, edges.bottom)];
  }
  return { top, bottom };
}

export function isOnScreen(element) {
  const [own, view] = [element.getBoundingClientRect(), windowOf(element)];
  return own.bottom > view.top && own.top < view.bottom;
}

export function fitsScreen(element) {
  const view = windowOf(element);
  return element.offsetHeight <= (view.bottom - view.top) * 0.9;
}

/**
 * Whether a card's whole call is visible. If the card is too tall for that, the call's last third of a screen will do.
 */
export function showsCall(card) {
  const [call, view] = [card.querySelector(".request").getBoundingClientRect(), windowOf(card)];
  const needed = fitsScreen(card) ? call.height : Math.min(call.height, (view.bottom - view.top) / 3);
  return call.bottom <= view.bottom + 1 && call.bottom - view.top >= needed - 1;
}
