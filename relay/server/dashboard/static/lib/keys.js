// What a key press means. A bare key only moves or opens something. Answering takes a chord, so typing cannot do it.

const APPLE = /Mac|iPhone|iPad/.test(navigator.platform);

/** How each chord is written on this keyboard. */
export const CHORDS = APPLE ? { allow: "⌘+Shift+Enter", send: "⌘+Enter" } : { allow: "Ctrl+Shift+Enter", send: "Ctrl+Enter" };

export const isField = (element) => element.matches("input, select, textarea");

/** The key of a plain key press outside any field or dialog, and otherwise null. */
export function shortcut({ key, target, ctrlKey, metaKey, altKey }) {
  return ctrlKey || metaKey || altKey || isField(target) || target.closest("dialog") ? null : key;
}

/** The chord that an event is: `allow`, `send` or null. Repeats of a held key do not count. */
export function chord({ key, ctrlKey, metaKey, shiftKey, altKey, repeat, isComposing }) {
  if (key !== "Enter" || !(ctrlKey || metaKey) || altKey || repeat || isComposing) return null;
  return shiftKey ? "allow" : "send";
}
