// A button that sends an answer. It takes a click or its chord, and never Space or Enter: see lib/marking.js.

import { maySend } from "../lib/control.js";
import { html } from "../lib/html.js";
import { CHORDS } from "../lib/keys.js";
import { answered } from "../lib/marking.js";
import { toast } from "../lib/store.js";
import { useContext } from "../vendor/hooks.js";
import { createContext } from "../vendor/preact.js";

const SPOKEN = { allow: "Control+Shift+Enter", send: "Control+Enter" };

/** Whether the card has stood still for long enough that a click can have been aimed at it. */
export const Steady = createContext(true);

/**
 * `chord` is `allow` for whatever lets a call run, and otherwise `send`. `shortcut` is the bare key that brings
 * the focus here. `obstacle` says why it cannot be pressed, if it cannot.
 */
export function AnswerButton({ chord, shortcut, obstacle, onPress, children, ...rest }) {
  const steady = useContext(Steady);
  const press = ({ type, currentTarget }) => {
    const byChord = type === "chord";
    const cause = !maySend() ? "the relay is out of reach" : obstacle || (!steady && !byChord && "that card had just moved, so look at it again");
    if (cause) return toast(`nothing was sent: ${cause}`);
    answered(currentTarget, byChord);
    onPress();
  };
  return html`<button
    type="button"
    title=${CHORDS[chord]}
    data-chord=${chord}
    data-key=${shortcut}
    aria-keyshortcuts=${SPOKEN[chord]}
    aria-disabled=${!maySend() || !steady || Boolean(obstacle)}
    onClick=${press}
    onchord=${press}
    ...${rest}
  >
    ${children}
  </button>`;
}

export const Key = ({ children }) => html`<kbd aria-hidden="true">${children}</kbd>`;
