// The runs behind a card of identical requests, and what sets them apart.

import { awaitsAnswer } from "../lib/arrange.js";
import { answer, isUnderWay } from "../lib/control.js";
import { count } from "../lib/format.js";
import { html } from "../lib/html.js";
import { mayDecide } from "../lib/store.js";
import { requestTopic } from "../lib/topics.js";
import { useState } from "../vendor/hooks.js";
import { AnswerButton } from "./answer_button.js";
import { Result, Waiting } from "./approval_status.js";
import { Asker, Fact, Origin, shortId } from "./card_frame.js";
import { useNote } from "./note.js";
import { tooLong } from "./text_box.js";
import { Icon, IconButton } from "./widgets.js";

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
  const label = (key, words, kind) => html`<${Fact} name=${key} value=${words} kind=${kind} />`;
  return [...tally(members)].map(([key, values]) =>
    values.size > VALUES_SPELLED_MAX
      ? label(key, `${count(values.size)} different`, "differs")
      : [...values].map(([value, times]) => (times < members.length ? label(key, `${value} ×${count(times)}`, "differs") : label(key, value))),
  );
}

export function Members({ members, obstacle }) {
  const [listed, setListed] = useState(MEMBERS_AT_FIRST);
  const keys = tally(members);
  const ownLabels = ({ labels }) => Object.entries(labels).filter(([key, value]) => keys.get(key).get(value) < members.length);
  return html`<div class="members" tabindex="-1">
    <ul aria-label="The runs that ask">
      ${members.slice(0, listed).map((member) => html`<${Member} key=${member.approval} approval=${member} labels=${ownLabels(member)} obstacle=${obstacle} />`)}
    </ul>
    ${members.length > listed && html`<button class="rest" data-more onClick=${() => setListed(members.length)}>List the other ${members.length - listed}</button>`}
  </div>`;
}

function Member({ approval, labels, obstacle }) {
  const { run } = approval;
  const open = awaitsAnswer(approval);
  const note = useNote(requestTopic(approval), { label: `Note for ${run}`, refusal: "denies only this one", locked: isUnderWay(approval) });
  const one = (icon, verb, allow) =>
    html`<${AnswerButton}
      class="icon-button"
      name=${allow ? "allow" : "deny"}
      chord=${allow ? "allow" : "send"}
      aria-label="${verb} only ${run}"
      title="${verb} only this one"
      obstacle=${obstacle ?? tooLong(note.text)}
      onPress=${() => answer(approval, { op: "decide", allow, note: note.text.trim() })}
    >
      <${Icon} name=${icon} />
    <//>`;
  const buttons = html`<span class="singly">
    ${!approval.redacted && one("check", "Allow", true)}
    <${IconButton} icon="said" label="Write a note for ${run}" data-key="d" onClick=${note.open} />
    ${one("cross", "Deny", false)}
  </span>`;
  return html`<li class=${open ? "open" : ""} tabindex="-1" data-keys>
    <span class="who">
      <${Origin} item=${approval} name=${shortId(run)} />
      <${Asker} item=${approval} />
      ${labels.map(([name, value]) => html`<${Fact} name=${name} value=${value} />`)}
    </span>
    <span class="status">${open ? html`<${Waiting} approval=${approval} />${mayDecide() && buttons}` : html`<${Result} members=${[approval]} />`}</span>
    ${note.box}
  </li>`;
}
