// Changing a call before it is allowed, with the change shown as a diff.

import { compare } from "../lib/compare.js";
import { useDraft } from "../lib/drafts.js";
import { html, visible } from "../lib/html.js";
import { CHORDS } from "../lib/keys.js";
import { Parts } from "./parts.js";
import { TextBox, useUnfolding } from "./text_box.js";

const spell = (value, json) => (json ? JSON.stringify(value, null, 2) : value);

/** `fields` are the card's `editing`, and `input` has the new values of some. */
export function EditDiff({ fields, input }) {
  const diff = ({ name, text, json }) => ({ kind: "diff", name, hunks: compare(text, spell(input[name], json)) });
  const parts = fields.filter(({ name }) => Object.hasOwn(input, name)).map(diff);
  return html`<${Parts} parts=${parts.filter(({ hunks }) => hunks.some(([sign]) => sign !== " "))} />`;
}

/** `{input, problem, box, open}`. `input` has the fields that were changed, and is null while none is. */
export function useEdit(topic, fields, locked) {
  const [texts, write] = useDraft(topic);
  const slot = ({ name }) => `edit ${name}`;
  const changed = fields.filter((field) => slot(field) in texts);
  const [shown, asked, ask] = useUnfolding(changed.length > 0);
  const [values, problems] = [[], new Map()];
  for (const field of changed) {
    try {
      values.push([field.name, field.json ? JSON.parse(texts[slot(field)]) : texts[slot(field)]]);
    } catch {
      problems.set(field, `${field.name} is not valid JSON`);
    }
  }
  const input = changed.length ? Object.fromEntries(values) : null;
  const editor = (field, index) =>
    html`<${TextBox}
      class="code"
      label="Edit ${visible(field.name)}"
      value=${texts[slot(field)] ?? field.text}
      onChange=${(text) => write({ [slot(field)]: text === field.text ? null : text })}
      problem=${problems.get(field) ?? null}
      hint=${index === fields.length - 1 && `Escape and then ${CHORDS.allow} allows the changed call.`}
      takesFocus=${asked && index === 0}
      readOnly=${locked}
      data-key=${index === 0 ? "e" : null}
      spellcheck=${false}
      autocapitalize="off"
      autocorrect="off"
    />`;
  const undo = () => write(Object.fromEntries(changed.map((field) => [slot(field), null])));
  const box =
    shown &&
    html`<section class="editor" aria-label="Your change">
      <p><b>Your change</b>${input && !locked && html`<button class="link" onClick=${undo}>Undo</button>`}</p>
      ${fields.map(editor)}${input && html`<${EditDiff} fields=${fields} input=${input} />`}
    </section>`;
  return { input, problem: [...problems.values()][0], box, open: ask };
}
