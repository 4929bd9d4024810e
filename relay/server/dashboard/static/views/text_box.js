// A box for text of several lines. Enter is always a line break.

import { plural } from "../lib/format.js";
import { html } from "../lib/html.js";
import { useLayoutEffect, useRef, useState } from "../vendor/hooks.js";

// As in relay/wire.py, which counts code points.
const REMARK_CHARS_MAX = 10_000;

/** Why a note, an answer or a message cannot be sent, if it cannot. Text is never cut to fit. */
export function tooLong(text) {
  const excess = text.length > REMARK_CHARS_MAX ? [...text.trim()].length - REMARK_CHARS_MAX : 0;
  return excess > 0 ? `the text is ${plural(excess, "character")} too long` : null;
}

/** A text area that grows with its text and never shrinks, so that what is below it stays in place. */
export function TextBox({ label, value, onChange, problem = tooLong(value), hint, takesFocus, ...rest }) {
  const box = useRef();
  useLayoutEffect(() => {
    const { scrollHeight, clientHeight, offsetHeight, style } = box.current;
    if (scrollHeight > clientHeight) style.height = `${scrollHeight + offsetHeight - clientHeight}px`;
  }, [value]);
  useLayoutEffect(() => void (takesFocus && box.current.focus()), []);
  return html`<div class="text-box">
    <textarea ref=${box} rows="2" aria-label=${label} placeholder=${label} aria-invalid=${Boolean(problem)} value=${value} onInput=${(event) => onChange(event.target.value)} ...${rest} />
    ${problem ? html`<p class="bad" role="alert">Cannot be sent: ${problem}.</p>` : hint && html`<p class="hint muted">${hint}</p>`}
  </div>`;
}

/**
 * State for a box that appears when asked for or when it has a draft, and then stays. Returns `[shown, asked, ask]`.
 */
export function useUnfolding(hasDraft) {
  const [asked, setAsked] = useState(false);
  const shown = useRef(false);
  shown.current ||= asked || hasDraft;
  return [shown.current, asked, () => setAsked(true)];
}
