// The runs behind a card of identical requests, and what sets them apart.

import { awaitsAnswer } from "../lib/arrange.js";
import { count } from "../lib/format.js";
import { html } from "../lib/html.js";
import { mayDecide } from "../lib/store.js";
import { useState } from "../vendor/hooks.js";
import { Result, Waiting } from "./approval_status.js";
import { IconButton, Labels, RunLink } from "./widgets.js";

const MEMBERS_AT_FIRST = 8;
const VALUES_SPELLED_MAX = 5;

/** For each label's key, how many members have each value. */
function tally(members) {
  const keys = new Map();
  for (const [key, value] of members.flatMap(({ labels }) => Object.entries(labels))) {
    const values = keys.get(key) ?? keys.set(key, new Map()).get(key);
    values.set(value, (values.get(value) ?? 0) + 1);
  }
  return keys;
}

/** All members' labels, so that one run in production shows among a hundred in staging. */
export function GroupLabels({ members }) {
  const label = (key, words, kind = "") => html`<span class="label ${kind}"><i>${key}</i>${" "}${words}</span>`;
  return [...tally(members)].map(([key, values]) =>
    values.size > VALUES_SPELLED_MAX
      ? label(key, `${count(values.size)} different`, "differs")
      : [...values].map(([value, times]) => (times < members.length ? label(key, `${value} ×${count(times)}`, "differs") : label(key, value))),
  );
}

export function Members({ members, usable, answer }) {
  const [listed, setListed] = useState(MEMBERS_AT_FIRST);
  const keys = tally(members);
  const row = (approval) => {
    const own = Object.entries(approval.labels).filter(([key, value]) => keys.get(key).get(value) < members.length);
    const one = (icon, verb, allow) =>
      html`<${IconButton} icon=${icon} label="${verb} only ${approval.run}" aria-disabled=${!usable} onClick=${() => answer([approval], allow)} />`;
    return html`<li key=${approval.approval}>
      <span class="who">
        <${RunLink} id=${approval.run} />
        ${approval.task && html`<${Labels} labels=${{ task: approval.task }} />`}
        <${Labels} labels=${Object.fromEntries(own)} />
      </span>
      <span class="status">
        ${awaitsAnswer(approval)
          ? html`<${Waiting} approval=${approval} />
              ${mayDecide() && html`<span class="singly">${one("check", "Allow", true)}${one("cross", "Deny", false)}</span>`}`
          : html`<${Result} members=${[approval]} />`}
      </span>
    </li>`;
  };
  return html`<ul class="members" tabindex="0" aria-label="The runs that ask">
    ${members.slice(0, listed).map(row)}
    ${members.length > listed &&
    html`<li class="rest"><button onClick=${() => setListed(members.length)}>List the other ${members.length - listed}</button></li>`}
  </ul>`;
}
