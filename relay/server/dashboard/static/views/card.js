// A call, a plan or a question, or several identical calls, with the buttons that answer.

import { awaitsAnswer, isPending } from "../lib/arrange.js";
import { answer, isUnderWay } from "../lib/control.js";
import { draftOf, spend } from "../lib/drafts.js";
import { capital, plural } from "../lib/format.js";
import { useFetched } from "../lib/hooks.js";
import { html, visible } from "../lib/html.js";
import { CHORDS } from "../lib/keys.js";
import { mayDecide } from "../lib/store.js";
import { groupTopic, requestTopic } from "../lib/topics.js";
import { useMemo, useRef, useState } from "../vendor/hooks.js";
import { useAlwaysAllow } from "./always_allow.js";
import { AnswerButton, Key } from "./answer_button.js";
import { Result, Waiting } from "./approval_status.js";
import { Asker, CardFrame, Fact, Origin, RunFacts, nameOf } from "./card_frame.js";
import { useEdit } from "./edit.js";
import { GroupLabels, Members } from "./group.js";
import { useNote } from "./note.js";
import { Naming, Parts } from "./parts.js";
import { useQuestions } from "./question.js";
import { tooLong } from "./text_box.js";
import { Icon } from "./widgets.js";

const SCOPE_KEYS = { task: "t", run: "r" };
const WORDS = {
  call: { yes: "Allow", no: "Deny", note: "Note", label: "Note for the agent", refusal: "denies" },
  plan: { yes: "Accept the plan", no: "Send back", note: "Remarks", label: "Remarks on the plan", refusal: "sends the plan back" },
  question: { yes: "Answer", no: "Decline", note: "Note", label: "Why you decline", refusal: "declines" },
};
const WARNINGS = {
  cut: "The harness cut this text short: the call may do more than it shows.",
  masked: "A secret in this call was masked before it reached the relay. The call runs with the real text.",
  redacted: "Part of this request was erased after it was made, so it can only be refused.",
};

/** The request in full. The feed leaves out a large one, which is then fetched. */
function useRequest(first) {
  const [tries, setTries] = useState(0);
  const { found, error } = useFetched(first.parts ? null : `v1/dashboard/approvals/${first.approval}`, tries);
  const kept = useRef(null);
  kept.current = first.parts ? first : found?.at === first.at ? found : kept.current;
  const retry = html`<button class="link" onClick=${() => setTries(tries + 1)}>Load it again</button>`;
  return [kept.current, html`<p class="muted">${error ? [capital(error.message), ". ", retry] : "Loading the request…"}</p>`];
}

/** The topic for a card's note. An existing draft keeps its topic while members join and leave. */
function noteTopic(members) {
  const written = members.map(groupTopic).find(({ key }) => draftOf(key));
  return written ?? (members.length > 1 ? groupTopic : requestTopic)(members[0]);
}

export function Card({ members }) {
  const [first] = members;
  const [request, placeholder] = useRequest(first);
  const open = members.filter(awaitsAnswer);
  const several = members.length > 1;
  const words = WORDS[first.kind];
  const locked = !open.length && members.some(isUnderWay);
  const [topic, noted] = [requestTopic(first), noteTopic(members)];
  const note = useNote(noted, { ...words, locked });
  const fields = several || first.redacted ? [] : (request?.editing ?? []);
  const edit = useEdit(topic, fields, locked);
  const questions = useQuestions(topic, request?.questions ?? [], { open: open.length > 0, locked, given: first.answers });
  const covers = (request ?? first).scopes;
  const scopes = Object.keys(SCOPE_KEYS).filter((scope) => scope in covers && !first.redacted);

  /** Answers all open members, each with its own note if it has one. Resolves to whether every answer took effect. */
  const reply = async (fields) => {
    const outcomes = open.map((member) => {
      const own = draftOf(requestTopic(member).key)?.texts.note;
      return answer(member, { ...fields, note: (own ?? note.text).trim() });
    });
    const done = (await Promise.all(outcomes)).every(({ state }) => state === "done");
    if (done) spend(noted.key);
    return done;
  };
  const decide = (allow, scope = "once") => reply({ op: "decide", allow, scope });
  const obstacle = request ? tooLong(note.text) : "that request has not been loaded";
  const widerObstacle = obstacle ?? (edit.input && "an edited call is allowed once");
  const always = useAlwaysAllow(members, { waits: open.length > 0, obstacle: widerObstacle, allow: () => decide(true) });
  const warnings = Object.keys(WARNINGS).filter((name) => first[name] || request?.[name]);
  // No rule allows a call that it cannot read in full.
  const mayBecomeRule = first.kind === "call" && !warnings.length;
  // The labels have no count, so that no button changes width as members are answered.
  const all = several ? " all" : "";

  const yes =
    first.kind === "question"
      ? html`<${AnswerButton} class="button primary" name="answer" chord="send" obstacle=${obstacle ?? questions.problem} onPress=${() => answer(first, { op: "answer", answers: questions.answers })}>
          ${words.yes}
        <//>`
      : html`<${AnswerButton} class="button allow" name="allow" chord="allow" shortcut="a" obstacle=${obstacle ?? edit.problem} onPress=${() => (edit.input ? reply({ op: "edit", input: edit.input }) : decide(true))}>
          ${edit.input ? "Allow as edited" : words.yes + all}<${Key}>${CHORDS.allow}<//>
        <//>`;
  const wider = (scope) =>
    html`<${AnswerButton} class="button" chord="allow" shortcut=${SCOPE_KEYS[scope]} obstacle=${widerObstacle} onPress=${() => decide(true, scope)}>
      Allow${all} for ${several ? "their" : "this"} ${scope}<${Key}>${SCOPE_KEYS[scope]}<//>
    <//>`;
  const actions = html`${!first.redacted && [yes, scopes.map(wider)]}
    ${mayBecomeRule && html`<button class="button" data-key="w" onClick=${always.open}>Always allow…<${Key}>w<//></button>`}
    <span class="others">
      ${fields.length > 0 && html`<button class="button quiet" data-key="e" onClick=${edit.open}>Edit<${Key}>e<//></button>`}
      <button class="button quiet" data-key="d" onClick=${note.open}>${words.note}<${Key}>d<//></button>
      <${AnswerButton} class="button deny" name="deny" chord="send" obstacle=${obstacle} onPress=${() => decide(false)}>${words.no}${all}<//>
    </span>`;

  const label = `${first.summary}, from ${several ? plural(members.length, "request") : nameOf(first)}`;
  const shape = `${Boolean(request)} ${always.shape} ${members.map(({ approval }) => approval)}`;
  return html`<${CardFrame} label=${label} open=${open.length > 0} shape=${shape} actions=${actions} result=${html`<${Result} members=${members} />`}>
    <div class="request">
      <${Heading} members=${members} />
      ${request?.reason && html`<p class="reason">${request.reason}</p>`}
      ${request ? html`<${Parts} parts=${request.parts} />` : placeholder}
      ${questions.box}
      ${warnings.map((name) => html`<p class="notice warn"><${Icon} name="warning" />${WARNINGS[name]}</p>`)}
      ${edit.box}
    </div>
    ${several && html`<${Members} members=${members} obstacle=${request ? null : obstacle} />`}
    <${Why} members=${members} />
    ${first.caveat && html`<p class="covers caveat"><${Icon} name="warning" />${first.caveat}</p>`}
    ${mayDecide() && scopes.map((scope) => html`<p class="covers"><b>For this ${scope}</b> covers ${covers[scope]}.</p>`)}
    ${note.box}${always.box}
  <//>`;
}

/** Why a person is asked. The text can change with the rules and the budget, so the first text fixes its height. */
function Why({ members }) {
  const fallback = members[0].kind === "call" ? "No rule has decided this call." : "";
  const reasons = members.filter(isPending).map(({ why }) => why || fallback);
  const share = (reason) => reasons.filter((other) => other === reason).length;
  const latest = useRef("");
  if (reasons.length) latest.current = [...new Set(reasons)].map((reason) => (share(reason) < reasons.length ? `${reason} (×${share(reason)})` : reason)).join(" ");
  const first = useMemo(() => latest.current, [members.length]);
  if (!first) return null;
  return html`<p class="covers why" title=${visible(latest.current)}>
    <span class="room" data-text=${visible(first)}></span><span class="words"><${Naming} text=${latest.current} /></span>
  </p>`;
}

function Heading({ members }) {
  const [first] = members;
  const about = html`<span class="tool code">${first.tool}</span><${Fact} name="class" value=${first.class} />`;
  if (members.length > 1) {
    return html`<header><b class="run-link">${members.length} identical requests</b></header>
      <p class="about">${about}<${GroupLabels} members=${members} /></p>`;
  }
  return html`<header><${Origin} item=${first} /><${Waiting} approval=${first} /></header>
    <p class="about">
      ${about}
      <${Asker} item=${first} kind="differs" />
      <${RunFacts} item=${first} />
    </p>`;
}
