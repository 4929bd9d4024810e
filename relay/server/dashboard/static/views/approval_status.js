// How a request stands: how long it has waited, or how it came out.

import { isPending } from "../lib/arrange.js";
import { aboutApproval, forgetSent, sent } from "../lib/control.js";
import { duration, seconds } from "../lib/format.js";
import { html, visible } from "../lib/html.js";
import { decisionOf, sequelOf } from "../lib/outcome.js";
import { approvalLink } from "../lib/route.js";
import { now, store } from "../lib/store.js";
import { Sent } from "./sent.js";
import { BudgetFlag, Icon, Since } from "./widgets.js";

const MARKS = { good: "check", bad: "cross", plain: "dash" };

export function Waiting({ approval }) {
  const waits = isPending(approval);
  const left = approval.deadline && seconds(approval.deadline) - now();
  return html`<span class="waiting-for">
    ${waits && html`<${BudgetFlag} budget=${store.runs.get(approval.run)?.budget} />`}
    ${waits && !approval.connected && html`<span class="pill" title="It gets the answer when it is back"><span class="whose">agent </span>offline</span>`}
    ${waits && approval.deadline && html`<span class="pill ${left < 60 ? "bad" : "warn"}">denied in ${duration(left)}</span>`}
    <a href=${approvalLink(approval.approval)} title="Approval ${approval.approval}">
      ${waits ? html`<${Icon} name="clock" /><span class="unseen">waited </span><${Since} at=${approval.at} />` : `#${approval.approval}`}
    </a>
  </span>`;
}

/** How one or more approvals came out. Where they differ, it counts each kind. */
export function Result({ members }) {
  const unheard = members.find(isPending);
  if (unheard) {
    const unsure = members.filter(isPending).map(aboutApproval).filter((subject) => sent(subject)?.state === "unsure");
    return html`<${Sent} subject=${unsure[0] ?? aboutApproval(unheard)} what="Your answer" done="Sent." />
      ${unsure.length > 0 && html`<button class="button quiet" onClick=${() => unsure.forEach(forgetSent)}>Answer again</button>`}`;
  }
  if (members.every(({ verdict }) => verdict.word === "pending")) return html`<span class="outcome muted">It no longer waits.</span>`;
  const decisions = members.map(decisionOf);
  const sequels = members.map(sequelOf);
  const tally = (texts) => {
    const kinds = [...new Set(texts)];
    return kinds.map((kind) => (kinds.length > 1 ? `${kind} (${texts.filter((text) => text === kind).length})` : kind));
  };
  const verdicts = tally(decisions.map(({ verdict, by }) => `${verdict} ${by}`.trim())).join(", ");
  const sequel = tally(sequels.map(({ text }) => text).filter(Boolean)).join(", ");
  const tone = decisions.every((one) => one.tone === decisions[0].tone) ? decisions[0].tone : "plain";
  return html`<span class="outcome" title=${visible(`${verdicts}. ${sequel}`)}>
    <b class=${tone}><${Icon} name=${MARKS[tone]} />${verdicts}</b>${" "}
    <span class=${sequels.find((one) => one.tone)?.tone ?? "muted"}>${sequel}</span>
  </span>`;
}
