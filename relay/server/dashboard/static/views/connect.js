// What a newcomer sees: how to sign in, and how to connect a first agent.

import { capital } from "../lib/format.js";
import { html } from "../lib/html.js";
import { findToken, get, recall, remember } from "../lib/session.js";
import { start, store } from "../lib/store.js";
import { useState } from "../vendor/hooks.js";
import { Empty } from "./widgets.js";

export function Connect() {
  const guarded = Boolean(recall("token"));
  const place = `${guarded ? "agent:TOKEN@" : ""}${location.host}${location.pathname.replace(/\/$/, "")}`;
  const steps = [
    guarded && ["Use the agents' token from the first start, or make one where the relay runs", "relay token create NAME --role publish --data-dir DIR"],
    ["Tell it where the relay is", `export RELAY_URL=${location.protocol.replace("http", "ws")}//${place}`],
    ["Connect claude-code, codex, gemini, opencode or copilot", "relay connect claude-code"],
    ["Or start any ACP agent through the relay", "relay acp -- AGENT_COMMAND"],
    ["Or publish a log of JSON lines", "relay send --follow events.jsonl"],
  ];
  return html`<${Empty} icon="tool" title="Connect your first agent">
    <ol class="steps">
      ${steps.filter(Boolean).map(([words, command]) => html`<li>${words}<pre class="code">${command}</pre></li>`)}
    </ol>
    <p><code>relay --help</code> lists the other commands, and <code>relay demo</code> shows scripted agents at work.</p>
  <//>`;
}

export function SignIn() {
  const [problem, setProblem] = useState(null);
  const submit = async (event) => {
    event.preventDefault();
    const token = findToken(event.target.elements.token.value);
    if (!token) return setProblem("that is neither a token nor a sign-in link");
    try {
      await get("v1/whoami", {}, token);
    } catch (error) {
      return setProblem(error.message);
    }
    remember("token", token);
    start();
  };
  return html`<main class="sign-in">
    <form class="panel" onSubmit=${submit}>
      <img src="static/icon.svg" alt="" width="40" height="40" />
      <h1>Sign in to relay</h1>
      <label for="token">Token or sign-in link</label>
      <input id="token" type="password" autocomplete="current-password" required autofocus />
      <p class="bad" role="alert">${capital(problem ?? store.signIn)}</p>
      <button class="button primary">Sign in</button>
      <p class="muted">The relay printed a sign-in link at its first start. To make another token, run this on its machine, with the data directory that it was started with:</p>
      <pre class="code">relay token create NAME --role decide --data-dir DIR</pre>
    </form>
  </main>`;
}
