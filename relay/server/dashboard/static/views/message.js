// Writing to an agent, and how far each message has got.

import { send, sent } from "../lib/control.js";
import { discard, draftOf, useDraft } from "../lib/drafts.js";
import { clock } from "../lib/format.js";
import { html, visible } from "../lib/html.js";
import { CHORDS } from "../lib/keys.js";
import { mayDecide } from "../lib/store.js";
import { messageTopic } from "../lib/topics.js";
import { AnswerButton } from "./answer_button.js";
import { Sent } from "./sent.js";
import { TextBox, tooLong } from "./text_box.js";

const MESSAGES_SHOWN = 5;
const STATES = {
  waiting: ["accent", "sent", "The relay has it, and the agent has yet to read it"],
  delivered: ["good", "arrived", "The agent has confirmed it"],
  unconfirmed: ["bad", "not confirmed", "The agent did not confirm it in time, and it will not be sent again"],
};

export const takesMessages = (run) => run.takes.includes("messages");

/**
 * Returns `{text, box, button, progress}`. `progress` is false unless a message is being sent, or failed. A `closed`
 * box stays in place but empty, since the run's draft now belongs to another box.
 */
export function useMessage(run, label, closed = false) {
  const topic = messageTopic(run);
  const [texts, write] = useDraft(topic);
  const message = (!closed && texts.message) || "";
  const tell = async () => {
    // Sending an unchanged draft again uses the same key, so the relay delivers it only once.
    const { writtenAt } = draftOf(topic.key);
    const { state } = await send(topic.key, { op: "tell", run: run.run, text: message.trim(), key: `page-${writtenAt}` });
    if (state === "done" && draftOf(topic.key)?.writtenAt === writtenAt) discard(topic.key);
  };
  const obstacle = message.trim() ? tooLong(message) : "the message is empty";
  return {
    text: message,
    box: html`<div data-sends="tell">
      <${TextBox} label=${label} value=${message} onChange=${(text) => write({ message: text || null })} readOnly=${closed} data-key="m" hint="${CHORDS.send} sends." />
      ${run.reads_messages && html`<p class="covers">${run.reads_messages}</p>`}
    </div>`,
    button: html`<${AnswerButton} class="button primary" name="tell" chord="send" obstacle=${obstacle} onPress=${tell}>Send<//>`,
    progress: !closed && (sent(topic.key)?.state ?? "done") !== "done" && html`<${Sent} subject=${topic.key} what="Your message" />`,
  };
}

export function Message({ message: { at, by, text, state } }) {
  const [tone, word, meaning] = STATES[state] ?? ["", state, ""];
  return html`<span class="message" title=${visible(`${by} at ${clock(at)}: ${text}`)}>
    <span class="pill ${tone}" title=${meaning}>${word}</span><span><b>${by}</b>${" "}${text}</span>
  </span>`;
}

/** For a run's page: the latest messages, and a box for the next. */
export function MessageBox({ run }) {
  const { box, button, progress } = useMessage(run, "Message to the agent");
  const writable = takesMessages(run) && mayDecide() && (run.state !== "ended" || draftOf(messageTopic(run).key));
  if (!writable && !run.messages.length) return null;
  return html`<section class="messages panel" aria-label="Messages" tabindex="-1" data-keys>
    ${writable && html`${box}<div class="controls">${button}${progress}</div>`}
    ${run.messages.length > 0 &&
    html`<ul aria-live="polite">
      ${run.messages.slice(-MESSAGES_SHOWN).toReversed().map((message) => html`<li key=${message.seq}><${Message} message=${message} /></li>`)}
    </ul>`}
  </section>`;
}
