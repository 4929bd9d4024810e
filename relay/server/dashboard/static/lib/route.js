// Every view has a URL, in the fragment: #/fleet?state=lost, #/runs/ID?at=120, #/approvals/57.

import { changed } from "./store.js";

export const approvalLink = (number) => `#/approvals/${number}`;

export function link(path, values = {}) {
  const query = new URLSearchParams(Object.entries(values).filter(([, value]) => value));
  return `#/${path}${query.size ? `?${query}` : ""}`;
}

/** With `at`, the link leads to that record's row. */
export const runLink = (id, at) => link(`runs/${id}`, { at });

export function currentRoute() {
  const [, path, query] = location.hash.match(/^#?\/?([^?]*)\??(.*)$/s);
  const [view, subject = ""] = path.split("/");
  // Decode colons, the only character in a run's id that a link might escape.
  return { view: view || "inbox", subject: subject.replace(/%3A/gi, ":"), query: new URLSearchParams(query) };
}

/** Changes the view's filters. Each change is one history entry, but all typing in one search shares an entry. */
export function setQuery(values) {
  const { view, subject, query } = currentRoute();
  for (const [name, value] of Object.entries(values)) {
    query.delete(name);
    [value].flat().filter(Boolean).forEach((one) => query.append(name, one));
  }
  const [url, typing] = [`#/${view}${subject && `/${subject}`}${query.size ? `?${query}` : ""}`, "search" in values];
  if (typing && history.state?.typing) history.replaceState(history.state, "", url);
  else if (url !== location.hash) history.pushState({ typing }, "", url);
  changed();
}
