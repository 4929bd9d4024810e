// What a key press means. A bare key moves or opens something. Only a chord, which no prose contains, answers.

const APPLE = /Mac|iPhone|iPad/.test(navigator.platform);

/** How each chord is written on this keyboard. */
export const CHORDS = APPLE ? { allow: "⌘+Shift+Enter", send: "⌘+Enter" } : { allow: "Ctrl+Shift+Enter", send: "Ctrl+Enter" };

export const isField = (element) => element.matches("input, select, textarea");

/** The key of a plain key press outside any field or dialog, and otherwise null. */
export function shortcut({ key, target, ctrlKey, metaKey, altKey }) {
  return ctrlKey || metaKey || altKey || isField(target) || target.closest("dialog") ? null : key;
}

/** `allow`, `send` or null. A key that is held down makes one chord. */
export function chord({ key, ctrlKey, metaKey, shiftKey, altKey, repeat, isComposing }) {
  if (key !== "Enter" || !(ctrlKey || metaKey) || altKey || repeat || isComposing) return null;
  return shiftKey ? "allow" : "send";
}
