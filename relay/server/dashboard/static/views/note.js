// The note that goes with one answer.

import { useDraft } from "../lib/drafts.js";
import { html } from "../lib/html.js";
import { CHORDS } from "../lib/keys.js";
import { useRef } from "../vendor/hooks.js";
import { TextBox, useUnfolding } from "./text_box.js";

/** Returns `{text, box, open}`. `refusal` is the verb for what the box's chord does. `locked` makes it read-only. */
export function useNote(topic, { label, refusal, locked }) {
  const [{ note = "" }, write] = useDraft(topic);
  const [shown, asked, ask] = useUnfolding(note !== "");
  const place = useRef();
  const box =
    shown &&
    html`<div class="note" data-sends="deny" ref=${place}>
      <${TextBox} label=${label} value=${note} onChange=${(text) => write({ note: text || null })} takesFocus=${asked} readOnly=${locked} hint="${CHORDS.send} ${refusal}." />
    </div>`;
  return { text: note, box, open: () => (shown ? place.current.querySelector("textarea").focus() : ask()) };
}
