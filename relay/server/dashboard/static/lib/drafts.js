// Text that a person has written but not sent. It is kept in local storage, so it outlives its card and the tab.

import { useReducer } from "../vendor/hooks.js";
import { recall, remember } from "./session.js";
import { changed } from "./store.js";

const DRAFTS_MAX = 200;

/** `{about, link, texts, writtenAt}` by topic key, newest last. `texts` has an entry for each field. */
let drafts = load();
// Drafts that were sent, which their cards go on showing.
const spent = new Map();

function load() {
  try {
    return new Map(JSON.parse(recall("drafts")));
  } catch {
    return new Map();
  }
}

function keep(map, key, draft) {
  map.delete(key);
  if (draft) map.set(key, draft);
  if (map.size > DRAFTS_MAX) map.delete(map.keys().next().value);
}

function save(key, draft) {
  keep(drafts, key, draft);
  remember("drafts", drafts.size ? JSON.stringify([...drafts]) : null);
  changed();
}

// Another tab changed the drafts.
addEventListener("storage", ({ key }) => key?.endsWith(":drafts") && (drafts = load()));

export const allDrafts = () => [...drafts];
export const draftOf = (key) => drafts.get(key);
export const discard = (key) => save(key, null);

export function spend(key) {
  if (!drafts.has(key)) return;
  keep(spent, key, drafts.get(key));
  discard(key);
}

/** Returns a topic's texts, and a function that changes some of them. Writing null removes a text. */
export function useDraft({ key, about, link }) {
  const [, redraw] = useReducer((draws) => draws + 1, 0);
  const write = (changes) => {
    const texts = Object.entries({ ...drafts.get(key)?.texts, ...changes }).filter(([, text]) => text !== null);
    spent.delete(key);
    save(key, texts.length ? { about, link, texts: Object.fromEntries(texts), writtenAt: Date.now() } : null);
    redraw();
  };
  return [(drafts.get(key) ?? spent.get(key))?.texts ?? {}, write];
}
