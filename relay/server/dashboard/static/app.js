// The page's frame: sign-in, navigation, the state of the connection, and the view that the URL names.

import { allDrafts, discard } from "./lib/drafts.js";
import { capital, count, duration } from "./lib/format.js";
import { useDocument } from "./lib/hooks.js";
import { html } from "./lib/html.js";
import { CHORDS, shortcut } from "./lib/keys.js";
import { announce, canNotify, notifies, toggleNotifications } from "./lib/notify.js";
import { currentRoute } from "./lib/route.js";
import { findToken, get, recall, remember } from "./lib/session.js";
import { changed, mayDecide, now, signOut, start, store, subscribe, toast, waiting } from "./lib/store.js";
import { useKeptScroll } from "./lib/visits.js";
import { useLayoutEffect, useRef, useState } from "./vendor/hooks.js";
import { render } from "./vendor/preact.js";
import { SignIn } from "./views/connect.js";
import { Fleet } from "./views/fleet.js";
import { History } from "./views/history.js";
import { Inbox, OneApproval } from "./views/inbox.js";
import { PhoneSignIn } from "./views/phone.js";
import { Rules } from "./views/rules.js";
import { Run } from "./views/run.js";
import { Summary } from "./views/summary.js";
import { Empty, Icon, IconButton } from "./views/widgets.js";

const VIEWS = new Map([
  ["inbox", { View: Inbox, tab: "Inbox" }],
  ["approvals", { View: OneApproval, tab: "Inbox", noun: "Approval" }],
  ["fleet", { View: Fleet, tab: "Fleet" }],
  ["runs", { View: Run, tab: "Fleet", noun: "Run" }],
  ["history", { View: History, tab: "History" }],
  ["summary", { View: Summary, tab: "Summary" }],
  ["rules", { View: Rules, tab: "Rules" }],
]);
const NOWHERE = { View: () => html`<${Empty} icon="search" title="No such page"><p><a href="#/">Back to the inbox</a></p><//>` };
const TABS = [["Inbox", "#/"], ["Fleet", "#/fleet"], ["History", "#/history"], ["Summary", "#/summary"], ["Rules", "#/rules"]];
// The least time between redraws. Just after a click or a key, the page redraws at once instead.
const REST_MS = 250;
const ATTENTION_MS = 500;
const BLOCKED =
  "The relay answers, but no WebSocket gets through. A proxy in front of it must pass the Upgrade, Connection and Host headers.";
const KEYS = [
  ["j k", "Mark the next or the previous card"],
  ["n p", "Mark the next or the previous run of a group"],
  [CHORDS.allow, "Allow what is marked"],
  [CHORDS.send, "Send what you are writing: a denial, an answer or a message"],
  ["Escape", "Leave a text box"],
  ["r t", "Go to Allow for this run, or this task"],
  ["w", "Always allow: choose rules for this call"],
  ["d", "Write a note, to deny with"],
  ["e", "Edit the call"],
  ["a m", "Go to a question's answers, or to the message box"],
  ["x", "Go to Dismiss"],
  ["c", "Clear answered cards, and group identical ones"],
  ["o", "Open the card's run"],
  ["1 2 3 4 5", "Inbox, fleet, history, summary, rules"],
  ["/", "Search"],
  ["?", "These keys"],
];

function App({ route }) {
  const [main, help] = [useRef(), useRef()];
  const { View, tab } = VIEWS.get(route.view) ?? NOWHERE;
  const place = `${route.view}/${route.subject}`;
  const waits = waiting().length;
  useKeptScroll(place, tab !== "Inbox");
  useLayoutEffect(() => main.current.focus({ preventScroll: true }), [place]);
  useDocument("keydown", (event) => {
    const key = shortcut(event);
    if (key === "?") help.current.showModal();
    else if (key === "/") main.current.querySelector("[type=search]")?.focus();
    else if (TABS[key - 1]) location.hash = TABS[key - 1][1];
    else return;
    event.preventDefault();
  });
  return html`<header class="bar">
      <a class="brand" href="#/" aria-label="relay"><img src="static/icon.svg" alt="" width="24" height="24" /><span>relay</span></a>
      <nav aria-label="Views">
        ${TABS.map(
          ([name, href]) =>
            html`<a href=${href} aria-current=${name === tab ? "page" : null}>
              ${name}${name === "Inbox" && waits > 0 && html`${" "}<b class="count">${count(waits)}</b>`}
            </a>`,
        )}
      </nav>
      <${Tools} onHelp=${() => help.current.showModal()} />
    </header>
    <main ref=${main} tabindex="-1" class=${store.live ? "" : "stale"}>
      ${store.snapshots > 0 && html`<${View} key="${store.epoch}/${place}" ...${route} />`}
    </main>
    <div class="toasts">
      <div role="alert"><${Trouble} /></div>
      <div role="status">${store.toast && html`<p class="toast">${capital(store.toast.text)}</p>`}</div>
    </div>
    <p class="unseen" aria-live="polite">${store.snapshots > 0 && `${count(waits)} waiting`}</p>
    <dialog ref=${help} class="panel keys" aria-labelledby="keys">
      <h2 id="keys">Keys</h2>
      <dl class="facts">
        ${KEYS.map(([keys, words]) => html`<div><dt>${keys.split(" ").map((key) => html`<kbd>${key}</kbd>`)}</dt><dd>${words}</dd></div>`)}
      </dl>
      <div class="controls">
        <span class="muted">relay ${store.about.version}</span>
        <button class="button" onClick=${() => help.current.close()}>Close</button>
      </div>
    </dialog>`;
}

function Me({ name, runs_of }) {
  const limits = [!mayDecide() && "view only", runs_of && `runs of ${runs_of.join(", ")}`].filter(Boolean);
  const text = limits.length ? `${name} (${limits.join("; ")})` : name;
  return html`<span class="me" title=${text}>${text}</span>`;
}

function Tools({ onHelp }) {
  const [kind, words] = store.live ? ["running", "Live"] : store.heardAt === null ? ["ended", "Connecting"] : ["lost", "Stale"];
  const [phone, setPhone] = useState(false);
  const leave = () => {
    // The next person at this browser must not find these drafts.
    allDrafts().forEach(([key]) => discard(key));
    signOut();
  };
  const tool = (icon, label, rest) => html`<button class="icon-button" title=${label} ...${rest}><${Icon} name=${icon} /><span>${label}</span></button>`;
  // On a narrow screen, CSS collapses these tools into a menu behind one button.
  return html`<div class="tools">
    <span class="state connection ${kind}" title=${words}><i class="dot"></i><span>${words}</span></span>
    <${IconButton} icon="menu" label="Menu" id="menu-button" popovertarget="menu" />
    ${phone && html`<${PhoneSignIn} onClose=${() => setPhone(false)} />`}
    <div id="menu" popover="auto">
      ${recall("token") && store.me && html`<${Me} ...${store.me} />`}
      ${recall("token") && tool("phone", "Sign in on a phone", { onClick: () => setPhone(true) })}
      ${canNotify() && tool("bell", "Notify me of requests", { "aria-pressed": notifies(), onClick: toggleNotifications })}
      ${tool("theme", "Switch between light and dark", { onClick: switchTheme })}
      ${tool("keys", "Keys", { id: "help", onClick: onHelp })}
      ${recall("token") && tool("leave", "Sign out", { onClick: leave })}
    </div>
  </div>`;
}

function Trouble() {
  if (!store.trouble && (store.live || store.heardAt === null)) return null;
  const age = !store.live && store.heardAt > 0 && html`<span aria-hidden="true"> What you see is ${duration(now() - store.heardAt)} old.</span>`;
  const cause = store.trouble ? `The relay takes no events or answers: ${store.trouble}.` : store.blocked ? BLOCKED : "The relay is out of reach. Trying again.";
  return html`<p class="toast trouble"><${Icon} name="warning" /><span>${cause}${age}</span></p>`;
}

/** Switches the theme. Switching to the system's own theme goes back to following the system. */
function switchTheme() {
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  const next = (recall("theme") ?? system) === "dark" ? "light" : "dark";
  remember("theme", next === system ? null : next);
  changed();
}

/** Stores a sign-in link's token and removes it from the URL and the history, then goes to `from` and connects. */
async function enter(from = "") {
  if (location.hash.startsWith("#token=")) {
    const token = findToken(location.hash);
    history.replaceState(null, "", from.startsWith("#/") ? from : "#/");
    // Check the link first: an old one must not replace a working token, of which this may be the only copy.
    const error = token && recall("token") && (await get("v1/whoami", {}, token).then(() => null, (error) => error));
    if (error) toast(`that link was not used: ${error.message}`);
    else if (token) remember("token", token);
  }
  start();
}

let frame = null;
let pause = null;
let drawnAt = -REST_MS;
let actedAt = -ATTENTION_MS;

function draw() {
  const route = currentRoute();
  const { tab = "Not found", noun } = VIEWS.get(route.view) ?? {};
  announce(store.signIn !== null ? "Sign in" : noun ? (store.subjectTitle ?? `${noun} ${route.subject}`) : tab);
  const rest = performance.now() - actedAt < ATTENTION_MS ? 0 : drawnAt + REST_MS - performance.now();
  clearTimeout(pause);
  if (rest > 0) return void (pause = setTimeout(draw, rest));
  // A hidden tab gets no animation frames, so it draws nothing.
  frame ??= requestAnimationFrame(() => {
    frame = null;
    drawnAt = performance.now();
    document.documentElement.dataset.theme = recall("theme") ?? "";
    render(store.signIn === null ? html`<${App} route=${currentRoute()} />` : html`<${SignIn} />`, document.body);
  });
}

subscribe(draw);
for (const type of ["click", "keydown", "input"]) addEventListener(type, () => (actedAt = performance.now()), true);
addEventListener("hashchange", ({ oldURL }) => (location.hash.startsWith("#token=") ? enter(new URL(oldURL).hash) : draw()));
// Another tab signed in or out.
addEventListener("storage", ({ key }) => key?.endsWith(`${location.pathname}:token`) && start());
document.body.replaceChildren();
enter();
