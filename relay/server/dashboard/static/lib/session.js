// The token, and the requests that carry it. URLs are relative, for a proxy that adds a prefix.

const TOKEN = /^[\w.~+-]+$/;

/** The storage key includes the path, since several relays may share an origin. */
const stored = (name) => `relay:1:${location.pathname}:${name}`;
// Where the browser forbids storage, settings last as long as the tab.
const unstored = new Map();

export function recall(name) {
  try {
    return localStorage.getItem(stored(name));
  } catch {
    return unstored.get(name) ?? null;
  }
}

export function remember(name, value) {
  try {
    if (value === null) localStorage.removeItem(stored(name));
    else localStorage.setItem(stored(name), value);
  } catch {
    unstored.set(name, value);
  }
}

/** The token in what was pasted: itself, a sign-in link or a RELAY_URL. Null if there is none. */
export function findToken(pasted) {
  const text = pasted.trim().replace(/^["']|["']$/g, "");
  const found = text.match(/#token=([^&\s]+)/) ?? text.match(/:\/\/[^:/]*:([^@]+)@/) ?? text.match(/(?:^|Bearer )(\S+)$/);
  return found && TOKEN.test(found[1]) ? found[1] : null;
}

export class Refused extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

function address(path, query) {
  const url = new URL(path, location.href);
  // The page's own URL may hold a user and a password, which fetch refuses.
  url.username = url.password = "";
  url.search = new URLSearchParams(Object.entries(query).filter(([, value]) => (value ?? "") !== ""));
  return url;
}

export async function get(path, query = {}, token = recall("token")) {
  // Not `Authorization`, which a proxy with its own login may need.
  const headers = token ? { "Relay-Token": token } : {};
  let response;
  try {
    response = await fetch(address(path, query), { headers, signal: AbortSignal.timeout(30_000) });
  } catch {
    throw new Refused(0, "the relay cannot be reached");
  }
  if (response.ok) return response.json();
  const ours = response.headers.get("Content-Type")?.startsWith("text/plain");
  const said = ours ? (await response.text()).trim() : `the server answered ${response.status}`;
  // Drop the remedy for a refused token, which is meant for the command line.
  throw new Refused(response.status, said.replace(/: run `relay login.*/, ""));
}

/** A WebSocket that hands each line it receives to `onLine`. */
export function connect(path, query, onLine) {
  const [url, token] = [address(path, query), recall("token")];
  url.protocol = url.protocol.replace("http", "ws");
  const socket = new WebSocket(url, token ? ["relay.v1", `relay.token.${token}`] : []);
  socket.onmessage = ({ data }) => data.split("\n").slice(0, -1).forEach((line) => onLine(line));
  return socket;
}

/** Closes a socket without calling its handlers. */
export function drop(socket) {
  if (!socket) return;
  socket.onmessage = socket.onclose = null;
  socket.close();
}
