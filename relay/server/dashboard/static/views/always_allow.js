// "Always allow": rules that the relay proposes for a call, which are added when the call is allowed.

import { addRules } from "../lib/control.js";
import { capital, plural } from "../lib/format.js";
import { useFetched } from "../lib/hooks.js";
import { html } from "../lib/html.js";
import { CHORDS } from "../lib/keys.js";
import { useLayoutEffect, useRef, useState } from "../vendor/hooks.js";
import { AnswerButton, Key } from "./answer_button.js";
import { Naming } from "./parts.js";
import { Choice, Icon } from "./widgets.js";

// As in relay/cli/inbox/always_allow.py.
export const DURATIONS = [["1h", "1 hour"], ["8h", "8 hours"], ["7d", "7 days"], ["", "No limit"]];

/**
 * Returns `{box, open, shape}` for a card. `allow` allows the card's calls, and resolves to whether that worked. The
 * proposals are fetched only once, so that they cannot change while being read.
 */
export function useAlwaysAllow(members, { waits, obstacle, allow }) {
  const [approval, setApproval] = useState(null);
  const [tries, setTries] = useState(0);
  const [place, kept] = [useRef(), useRef(null)];
  const { found, error } = useFetched(approval && !kept.current ? `v1/approvals/${approval}/proposals` : null, tries);
  kept.current = approval && (kept.current ?? found);
  const proposed = kept.current;
  useLayoutEffect(() => place.current?.focus(), [approval]);
  useLayoutEffect(() => void (place.current?.matches(":focus") && place.current.scrollIntoView({ block: "nearest" })), [proposed]);

  const close = () => {
    place.current.closest(".card").focus({ preventScroll: true });
    setApproval(null);
  };
  // A group spans runs, so it is not offered "this run".
  const reaches = proposed?.reaches.filter(({ name }) => name !== "run" || members.length === 1) ?? [];
  const retry = html`<button class="link" onClick=${() => setTries(tries + 1)}>Try again</button>`;
  const box =
    approval &&
    html`<section class="always" aria-label="Always allow" tabindex="-1" data-sends="always" ref=${place}>
      <header><b>Always allow</b>${waits && html`<button class="link" onClick=${close}>Close</button>`}</header>
      ${!proposed && html`<p class="muted">${error ? [capital(error.message), ". ", retry] : "Looking for rules…"}</p>`}
      ${proposed?.why_not && html`<p class="covers"><${Naming} text=${proposed.why_not} /></p>`}
      ${reaches.length > 0 &&
      html`<${Chooser} reaches=${reaches} waits=${waits} obstacle=${obstacle} allow=${allow} verb=${members.length > 1 ? "Allow all" : "Allow"} />`}
    </section>`;
  const open = () => (approval ? place.current.focus() : setApproval((members.find(({ state }) => state === "pending") ?? members[0]).approval));
  return { box, open, shape: `${approval} ${Boolean(proposed)}` };
}

function Chooser({ reaches, waits, obstacle, allow, verb }) {
  const [reachName, setReachName] = useState("project");
  const [lasts, setLasts] = useState("");
  const [ticks, setTicks] = useState({});
  const [outcome, setOutcome] = useState(null);
  const reach = reaches.find(({ name }) => name === reachName) ?? reaches[0];
  // A proposal with a warning starts unticked.
  const isTicked = ({ risk, past }, index) => ticks[index] ?? !(risk || past.denied);
  const rules = reach.proposals.filter(isTicked).map(({ rule }) => rule);
  const press = async () => {
    setOutcome({ tone: "muted", text: "Sending…" });
    setOutcome((await allow()) ? await addRules(rules, lasts) : { tone: "warn", text: "No rule was added." });
  };
  const tick = (proposal, index) =>
    html`<label class="option">
      <input type="checkbox" checked=${isTicked(proposal, index)} onChange=${({ target }) => setTicks({ ...ticks, [index]: target.checked })} />
      <${Proposal} proposal=${proposal} />
    </label>`;
  return html`<fieldset disabled=${!waits}>
      <div class="terms">
        <span class="muted">For</span>
        <${Choice} label="For which runs" options=${reaches.map(({ name, text }) => [name, capital(text)])} value=${reach.name} onChange=${setReachName} />
        <span class="muted">Lasting</span>
        <${Choice} label="For how long" options=${DURATIONS} value=${lasts} onChange=${setLasts} />
      </div>
      ${reach.proposals.map(tick)}
    </fieldset>
    <div class="actions">
      <span inert=${!waits}>
        <${AnswerButton} class="button primary" name="always" chord="allow" obstacle=${obstacle || (!rules.length && "no rule is ticked")} onPress=${press}>
          ${verb} and add ${plural(rules.length, "rule")}<${Key}>${CHORDS.allow}<//>
        <//>
      </span>
      <span class="status ${outcome?.tone ?? "muted"}" aria-live="polite">
        ${outcome?.text ?? (waits ? (reach.name === "run" ? "A rule for this run ends with it." : "The Rules page can revoke a rule.") : "No rule was added.")}
      </span>
    </div>`;
}

/** What a rule covers, any warning, and what it would have done so far. */
export function Proposal({ proposal: { covers, risk, past } }) {
  return html`<span class="proposal">
    <span class="code">${covers}</span>
    ${risk && html`<small class="warn"><${Icon} name="warning" />Take care: ${risk}.</small>`}
    <small class=${past.denied ? "bad" : "muted"}>${past.text}</small>
    ${past.examples.map((example) => html`<small class="code example muted">${example}</small>`)}
  </span>`;
}
