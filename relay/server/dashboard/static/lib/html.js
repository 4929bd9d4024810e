// The template tag. It passes all text through `reveal`, so no view can forget to expose hidden characters.

import htm from "../vendor/htm.js";
import { h } from "../vendor/preact.js";

// Control, invisible and bidirectional characters, as in relay/text.py. Spaces, tabs and newlines stay.
const HIDDEN = /(?![ \t\n])[\p{C}\p{Z}\p{Default_Ignorable_Code_Point}\u2800]/gu;
const SPELLED = /((?:<U\+[0-9A-F]{4,6}>){1,100})/;
const PLAIN = /^[ -;=-~\n\t]*$/;
const MARKS_MAX = 500;

/** Spells out hidden characters, for places that take only a string, such as an attribute or a notification. */
export function visible(text) {
  return text.replace(HIDDEN, (found) => `<U+${found.codePointAt(0).toString(16).toUpperCase().padStart(4, "0")}>`);
}

function reveal(child) {
  if (Array.isArray(child)) return child.map(reveal);
  if (typeof child !== "string" || PLAIN.test(child)) return child;
  const spelled = visible(child);
  const pieces = spelled.split(SPELLED);
  if (pieces.length === 1 || pieces.length > 2 * MARKS_MAX) return spelled;
  return pieces.map((piece, index) => (index % 2 ? h("mark", { title: "A hidden character" }, piece) : piece));
}

export const html = htm.bind((type, props, ...children) => h(type, props, ...children.map(reveal)));
