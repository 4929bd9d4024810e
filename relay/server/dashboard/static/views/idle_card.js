// A run whose turn has ended: its last words, a box to reply, and a way to dismiss it.

import { isPending } from "../lib/arrange.js";
import { send, sent } from "../lib/control.js";
import { html } from "../lib/html.js";
import { runLink } from "../lib/route.js";
import { keyOf, mayDecide, store } from "../lib/store.js";
import { useRef } from "../vendor/hooks.js";
import { AnswerButton, Key } from "./answer_button.js";
import { CardFrame, Origin, RunFacts, nameOf } from "./card_frame.js";
import { Message, takesMessages, useMessage } from "./message.js";
import { Sent } from "./sent.js";
import { BudgetFlag, Icon, Since } from "./widgets.js";

// The length at which relay/core/activity.py cuts a run's last words.
const SAID_CHARS_MAX = 2000;

function whatBecameOf(run) {
  if (run.state === "ended") return "The run has ended";
  if (run.state === "lost") return "The run is lost";
  return run.idle && !run.needs ? "Dismissed until it next speaks" : "It went back to work";
}

export function IdleCard({ members: [item] }) {
  // The card shows the run as it was when its turn ended. Only the state of its messages is live.
  const asSeen = useRef(item).current;
  const run = store.runs.get(item.run) ?? item;
  const [closed, replySeq] = [useRef(false), useRef()];
  const { text, box, button, progress } = useMessage(asSeen, "Reply to the agent", closed.current);
  if (!closed.current) replySeq.current = run.messages.findLast(({ at, state }) => at > item.at || state === "waiting")?.seq;
  closed.current ||= !isPending(item) && !text;
  const subject = `dismiss ${keyOf(item)}`;
  // A reply that was begun can still be sent once the run is back at work.
  const open = isPending(item) ? (sent(subject)?.state ?? "failed") === "failed" : text !== "" && !run.idle && run.state !== "ended";
  const replies = takesMessages(asSeen);
  const reply = run.messages.find(({ seq }) => seq === replySeq.current);
  const status = progress || (reply && html`<${Message} message=${reply} />`);
  const became = !isPending(item) && html`<b class="became">${whatBecameOf(run)}</b>`;

  const actions = html`${replies && button}
    <span class="status">${open && (replies ? progress || became || status : html`<span class="muted">It takes no messages: reply where it runs.</span>`)}</span>
    <${AnswerButton} class="button" chord="send" shortcut="x" obstacle=${became && "the run no longer waits"} onPress=${() => send(subject, { op: "dismiss", run: item.run, since: item.at })}>Dismiss<${Key}>x<//><//>`;
  const result = became ? [became, status] : html`<${Sent} subject=${subject} what="Your dismissal" done="Sent." />`;

  return html`<${CardFrame} label="${nameOf(item)} waits for a prompt" open=${open} actions=${actions} result=${result}>
    <div class="request idle">
      <header>
        <${Origin} item=${asSeen} />
        <span class="waiting-for">
          <${BudgetFlag} budget=${run.budget} />
          <a href=${runLink(item.run)}><${Icon} name="clock" /><span class="unseen">idle for </span><${Since} at=${item.at} /></a>
        </span>
      </header>
      <p class="about"><span class="tool code">turn ended</span><${RunFacts} item=${asSeen} /></p>
      ${asSeen.last_said.trim() &&
      html`<blockquote class="prose">
        ${asSeen.last_said.trim()}${[...asSeen.last_said].length >= SAID_CHARS_MAX && html`… <a href=${runLink(item.run)}>Read the rest</a>`}
      </blockquote>`}
      ${asSeen.error && html`<p class="notice warn"><${Icon} name="warning" /><span>The turn failed: ${asSeen.error}</span></p>`}
    </div>
    ${replies && mayDecide() && box}
  <//>`;
}
