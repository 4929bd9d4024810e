// Shows the status of a request that the page sent.

import { sent } from "../lib/control.js";
import { capital } from "../lib/format.js";
import { html } from "../lib/html.js";
import { Icon } from "./widgets.js";

/** `what` names it, as in "Your cancel". `done` is what to say once it has taken effect, if anything. */
export function Sent({ subject, what, done = "" }) {
  const { state, message } = sent(subject) ?? {};
  const [tone, words] = {
    sending: ["muted", "Sending…"],
    unsure: ["warn", `${what} was sent, and it may still take effect.`],
    failed: ["bad", capital(message ?? "")],
    done: ["muted", done],
  }[state] ?? ["muted", ""];
  return html`<span class="sent ${tone}" aria-live="polite">${state === "unsure" && html`<${Icon} name="warning" />`}${words}</span>`;
}
