// One request, or several identical ones, with the buttons that answer them.

import { awaitsAnswer } from "../lib/arrange.js";
import { answer as sendAnswer } from "../lib/control.js";
import { capital, plural } from "../lib/format.js";
import { useFetched } from "../lib/hooks.js";
import { html, visible } from "../lib/html.js";
import { beginNote, shortcut } from "../lib/keys.js";
import { runLink } from "../lib/route.js";
import { mayDecide, store, toast } from "../lib/store.js";
import { useLayoutEffect, useRef, useState } from "../vendor/hooks.js";
import { GroupLabels, Members } from "./group.js";
import { Parts } from "./parts.js";
import { Result, Waiting } from "./approval_status.js";
import { Icon, Labels, RunLink } from "./widgets.js";

// A click that began before a card appeared, moved or changed its members was not meant for what is there now.
const UNARMED_MS = 500;
const NOTE_CHARS_MAX = 10_000;
const SCOPE_KEYS = { task: "t", run: "r" };

function useArmed(footer, members) {
  const [armed, setArmed] = useState(false);
  const [timer, last] = [useRef(), useRef()];
  const disarm = () => {
    clearTimeout(timer.current);
    timer.current = setTimeout(() => setArmed(true), UNARMED_MS);
    setArmed(false);
  };
  useLayoutEffect(() => {
    let top = 0;
    for (let box = footer.current; box; box = box.offsetParent) top += box.offsetTop;
    // A member that leaves moves the rows below it, though the list may keep its height.
    const shape = `${top} ${members.map(({ approval }) => approval)}`;
    if (shape !== last.current) disarm();
    last.current = shape;
  });
  return [armed, disarm];
}

export function Card({ members, onAnswered }) {
  const [first] = members;
  const [tries, setTries] = useState(0);
  const { found, error } = useFetched(first.parts ? null : `v1/dashboard/approvals/${first.approval}`, tries);
  const kept = useRef(null);
  const request = (kept.current ??= first.parts ? first : found?.at === first.at ? found : null);
  const [footer, note] = [useRef(), useRef()];
  const open = members.filter(awaitsAnswer);
  const [armed, disarm] = useArmed(footer, members);
  const scopes = Object.keys(SCOPE_KEYS).filter((scope) => scope in (request ?? first).scopes);
  const several = members.length > 1;

  const answer = (approvals, allow, scope = "once") => {
    if (!store.live) return toast("nothing was sent: the relay is out of reach");
    if (!request) return toast("nothing was sent: that request has not been loaded");
    if (!armed) return toast("nothing was sent: that card had just changed, so look at it again");
    if (!approvals.length) return;
    approvals.forEach((one) => sendAnswer(one, { op: "decide", allow, scope, note: note.current.value.trim() }));
    // The control that was used is about to go, and would take the focus with it.
    const card = footer.current.closest(".card");
    const rest = approvals.length < open.length && card.querySelector(".members");
    (rest || card).focus({ preventScroll: true });
    if (!rest) onAnswered?.(card);
  };

  const onKeyDown = (event) => {
    const key = shortcut(event);
    const scope = key === "a" ? "once" : scopes.find((one) => SCOPE_KEYS[one] === key);
    if (key === "o") location.hash = runLink(first.run);
    if (event.repeat || !mayDecide() || !(scope || key === "d")) return;
    // On one run's row, a key would seem to answer that run alone.
    if (event.target.closest(".members > *") || (scope && !open.length)) return;
    event.preventDefault();
    const { top } = footer.current.getBoundingClientRect();
    if (key === "d") {
      beginNote();
      note.current.focus();
    } else if (top > 0 && top < innerHeight) answer(open, true, scope);
    // Nothing is allowed before its end has been on the screen.
    else footer.current.scrollIntoView({ block: "nearest" });
  };

  const onNoteKey = (event) => {
    if (event.key === "Enter" && !event.isComposing && !event.repeat) answer(open, false);
    if (event.key === "Escape") event.target.closest(".card").focus();
  };

  const usable = armed && Boolean(request) && store.live;
  const button = (kind, key, words, ...verdict) =>
    html`<button class="button ${kind}" aria-disabled=${!usable} aria-keyshortcuts=${key} onClick=${() => answer(open, ...verdict)}>
      ${words}<kbd aria-hidden="true">${key}</kbd>
    </button>`;
  // The words keep their width as members are answered, so that no button moves.
  const all = several ? " all" : "";
  const from = several ? plural(members.length, "request") : first.run;
  const goal = store.runs.get(first.run)?.goal ?? "";
  const missing = error
    ? html`${capital(error.message)}.${" "}<button class="link" onClick=${() => setTries(tries + 1)}>Load it again</button>`
    : "Loading the request…";

  return html`<article
    class="card panel ${open.length ? "open" : "answered"}"
    tabindex="0"
    aria-label="${visible(first.summary)}, from ${from}"
    onKeyDown=${onKeyDown}
    ondisarm=${disarm}
  >
    <header>
      ${several ? html`<b class="run-link">${members.length} identical requests</b>` : html`<${RunLink} id=${first.run} />`}
      ${!several && html`<span class="aim" title=${visible(goal)}>${goal}</span><${Waiting} approval=${first} />`}
    </header>
    <p class="about">
      <span class="tool code">${first.tool}</span>
      ${first.class && html`<span class="label"><i>class</i>${" "}${first.class}</span>`}
      ${!several && first.task && html`<span class="label"><i>task</i>${" "}${first.task}</span>`}
      ${several ? html`<${GroupLabels} members=${members} />` : html`<${Labels} labels=${first.labels} />`}
    </p>
    ${request?.reason && html`<p class="reason">${request.reason}</p>`}
    ${request ? html`<${Parts} parts=${request.parts} />` : html`<p class="muted">${missing}</p>`}
    ${(request ?? first).cut &&
    html`<p class="notice warn"><${Icon} name="warning" />The harness cut this text short: the call may do more than it shows.</p>`}
    ${several && html`<${Members} members=${members} usable=${usable} answer=${answer} />`}
    ${mayDecide() &&
    scopes.map((scope) => html`<p class="covers"><b>For this ${scope}</b> covers ${(request ?? first).scopes[scope]}.</p>`)}
    <footer ref=${footer}>
      <div class="actions" inert=${!open.length}>
        ${mayDecide()
          ? html`${button("allow", "a", `Allow${all}`, true)}
              ${scopes.map((scope) => button("", SCOPE_KEYS[scope], `Allow${all} for ${several ? "their" : "this"} ${scope}`, true, scope))}
              <span class="denial">
                <input ref=${note} aria-label="Note for the agent" placeholder="Note (Enter denies)" maxlength=${NOTE_CHARS_MAX} onKeyDown=${onNoteKey} />
                ${button("deny", "d", `Deny${all}`, false)}
              </span>`
          : html`<span class="muted">Waits for someone who may decide.</span>`}
      </div>
      <div class="result" role="status">${!open.length && html`<${Result} members=${members} />`}</div>
    </footer>
  </article>`;
}
