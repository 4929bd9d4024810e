// The rules that are in force, and those that would have saved people the most decisions.

import { addRules, send, sent } from "../lib/control.js";
import { count, duration, moment, plural, seconds } from "../lib/format.js";
import { useFetched } from "../lib/hooks.js";
import { html, visible } from "../lib/html.js";
import { useLive } from "../lib/live_list.js";
import { link } from "../lib/route.js";
import { mayDecide, now, store } from "../lib/store.js";
import { useRef, useState } from "../vendor/hooks.js";
import { DURATIONS, Proposal } from "./always_allow.js";
import { AnswerButton, Steady } from "./answer_button.js";
import { useSteady } from "./card_frame.js";
import { Sent } from "./sent.js";
import { Choice, Empty, Since } from "./widgets.js";

// Reloading the settings file makes no record, so the list is also fetched this often.
const REFRESH_SECONDS = 10;
const TONES = { allow: "good", deny: "bad", ask: "warn" };

export function Rules() {
  const occasion = [store.head, Math.floor(now() / REFRESH_SECONDS)].join();
  const { answer, rows, error } = useLive("v1/rules", {}, { name: "rules", occasion });
  return html`<div class="split rules">
    <section aria-labelledby="heading">
      <div class="heading"><h1 id="heading">Rules</h1><p>Deny beats ask, and ask beats allow</p></div>
      ${error && html`<p class="bad problem" role="alert">This is not up to date: ${error.message}</p>`}
      ${answer?.may_add === false && html`<p class="notice problem">This relay takes rules from its settings file only.</p>`}
      ${rows.length > 0 && html`<ul class="panel" aria-label="Rules in force">${rows.map((rule) => html`<${Rule} key="${rule.seq} ${rule.name}" rule=${rule} />`)}</ul>`}
      ${answer && !rows.length &&
      html`<${Empty} icon="shield" title="No rules">
        <p>Every request waits for a person.${answer.may_add && html`${" "}To make a rule, press <b>Always allow</b> on a card in the <a href="#/">inbox</a>.`}</p>
      <//>`}
    </section>
    ${answer && html`<${Suggestions} mayAdd=${answer.may_add && mayDecide()} />`}
  </div>`;
}

/** A row whose button ignores clicks just after the row has moved. */
function Row({ children }) {
  const row = useRef();
  return html`<li ref=${row} data-keys><${Steady.Provider} value=${useSteady(row, "")}>${children}<//></li>`;
}

function expiry({ expires_at, rule }) {
  if (expires_at) return `ends in ${duration(seconds(expires_at) - now())}${rule.run ? ", or with its run" : ""}`;
  return rule.run ? "ends with its run" : "no time limit";
}

function Rule({ rule }) {
  const { name, action, seq, uses } = rule;
  const subject = `remove rule ${seq}`;
  const revocable = rule.source === "journal" && mayDecide();
  const underWay = (sent(subject)?.state ?? "failed") !== "failed";
  return html`<${Row}>
    <div class="rule">
      <p><span class="pill ${TONES[action]}">${action}</span>${" "}<b>${name}</b></p>
      <p class="code">${rule.calls}</p>
      <p class="muted">For ${rule.runs}</p>
      <p class="muted particulars">
        <span>${rule.by ? `Added by ${rule.by}, ${moment(rule.at)}` : "From the settings file"}</span>
        <span>${expiry(rule)}</span>
        <span>
          ${uses
            ? html`<a href=${link("history", { show: "rule", search: `"${name}"` })}>${plural(uses, "use")}</a>, last <${Since} at=${rule.used_at} /> ago`
            : "not used yet"}
        </span>
      </p>
    </div>
    ${revocable && underWay && html`<${Sent} subject=${subject} what="Your request to revoke it" done="Revoked." />`}
    ${revocable && !underWay &&
    html`<${AnswerButton}
      class="button deny"
      chord=${action === "allow" ? "send" : "allow"}
      aria-label="Revoke ${visible(name)}"
      onPress=${() => send(subject, { op: "remove_rule", name, seq })}
    >
      Revoke
    <//>`}
  <//>`;
}

/** Suggestions are slow to compute, so they are fetched only when the view opens and on request. */
function Suggestions({ mayAdd }) {
  const [looks, setLooks] = useState(0);
  return html`<section aria-labelledby="suggestions">
    <div class="heading">
      <h2 id="suggestions">Suggestions</h2>
      <span class="controls"><button class="button quiet" onClick=${() => setLooks(looks + 1)}>Look again</button></span>
    </div>
    <${SuggestionList} key=${looks} mayAdd=${mayAdd} />
  </section>`;
}

function SuggestionList({ mayAdd }) {
  const [lasts, setLasts] = useState("");
  const { found, error } = useFetched("v1/rules/suggestions");
  if (!found) return html`<p class=${error ? "bad" : "muted"}>${error ? `They cannot be found: ${error.message}` : "Reading past decisions…"}</p>`;
  if (!found.suggestions.length) {
    return html`<p class="muted">Nothing to suggest. A call is suggested once people have allowed it three times and never denied it, unless it is risky.</p>`;
  }
  return html`<p class="problem muted">
      Together these would have saved ${count(found.saved)} of ${plural(found.requests, "decision")}. A rule judges a command’s words, and not what it then does.
    </p>
    ${mayAdd && html`<${Choice} label="For how long" options=${DURATIONS} value=${lasts} onChange=${setLasts} />`}
    <ul class="panel">
      ${found.suggestions.map((one) => html`<${Suggestion} key=${JSON.stringify(one.rule)} suggestion=${one} lasts=${lasts} mayAdd=${mayAdd} />`)}
    </ul>`;
}

function Suggestion({ suggestion, lasts, mayAdd }) {
  const { rule, runs } = suggestion;
  const [tone, setTone] = useState(null);
  const add = async () => {
    setTone("muted");
    setTone((await addRules([rule], lasts)).tone);
  };
  return html`<${Row}>
    <div class="rule"><${Proposal} proposal=${suggestion} /><p class="muted">For ${runs}</p></div>
    ${tone && tone !== "bad"
      ? html`<${Sent} subject="add rule ${rule.name}" what="The rule" done="Added." />`
      : mayAdd && html`<${AnswerButton} class="button" chord="allow" aria-label="Add ${visible(rule.name)}" onPress=${add}>Add<//>`}
  <//>`;
}
