// Connects OpenCode to a relay. `relay connect opencode` wrote this file, and `relay disconnect opencode` removes it.
// A child process does all the talking to the relay. If it fails, OpenCode goes on as it would without this plugin.
import { spawn } from "node:child_process";
import { createInterface } from "node:readline";
import { isMainThread } from "node:worker_threads";

const COMMAND = [];

const ANSWER_MS_MAX = 10_000;
const RESTART_MS = 30_000;
const WAITING_BYTES_MAX = 64 << 20;
const PASSED_ON =
  /^(session\.(created|updated|deleted|status|error)|message\.(part\.)?updated|(permission|question)\.(asked|replied|rejected))$/;

export const Relay = async ({ client, directory, worktree }) => {
  // `relay acp` already reports this process.
  if (process.env.RELAY_ACP) return {};

  const given = (...words) => isMainThread && process.argv.some((word) => words.includes(word));
  // `opencode run` answers each of its own requests at once: with a rejection, unless it is told to allow all.
  const unattended = given("run") && !given("-i", "--interactive");
  const rejects = unattended && !given("--auto", "--yolo", "--dangerously-skip-permissions");
  // The running calls, by session and id, and the calls that wait for the child's verdict, by number.
  const calls = new Map();
  const held = new Map();
  let child, ended, agents;
  let servers = [];
  let count = 0;
  let startAt = 0;
  let posting = Promise.resolve();

  // The plugin's client has no method for a denial's note or a question's answer.
  const post = (url, body) =>
    client._client.post({ url, body, headers: { "Content-Type": "application/json" } }).catch(() => {});

  function obey({ url, body, release, ...verdict }) {
    if (url) posting = posting.then(() => post(url, body));
    else held.get(release)?.(verdict);
  }

  function start() {
    let complaint = "";
    startAt = Date.now() + RESTART_MS;
    // Detached, so that it survives Ctrl-C and sends what is left. It exits when its input closes.
    child = spawn(COMMAND[0], COMMAND.slice(1), { detached: true });
    child.on("error", (error) => (complaint = error.message));
    child.stdin.on("error", () => {});
    child.stderr.on("data", (data) => (complaint = (complaint + data).slice(-1000)));
    createInterface({ input: child.stdout }).on("line", (line) => obey(JSON.parse(line)));
    ended = new Promise((resolve) => child.on("close", resolve)).then((status) => {
      child = undefined;
      for (const release of held.values()) release({});
      if (status === 0) return;
      const message = `The relay is not told of this session: run relay doctor. ${complaint.trim().split("\n").pop()}`;
      if (unattended) console.error(message);
      else post("/tui/show-toast", { message, variant: "warning" });
    });
    send({ type: "relay.hello", directory, worktree, unattended, rejects });
  }

  function send(event) {
    if (!child || child.stdin.writableEnded || child.stdin.writableLength > WAITING_BYTES_MAX) return false;
    child.stdin.write(JSON.stringify(event) + "\n");
    return true;
  }

  function onPermission(event) {
    const { id, sessionID, permission, tool } = event.properties;
    const call = calls.get(`${sessionID} ${tool?.callID}`);
    if (!call || call.ambiguous) return send(event);
    // Reply from here: a round trip to the child would arrive after OpenCode's own rejection. The arguments are
    // compared because another plugin may have changed the call since it was allowed.
    if (call.allowed?.includes(permission) && call.seen === JSON.stringify(call.args)) {
      post(`/permission/${id}/reply`, { reply: "once" });
      console.error(`The relay has allowed this ${permission} call, so OpenCode's "auto-rejecting" has no effect.`);
    }
    send({ ...event, call: { tool: call.tool, args: call.args, server: call.server } });
  }

  function onPart(event) {
    const { type, sessionID, callID, state, time, tool } = event.properties.part;
    const finished = ["completed", "error"].includes(state?.status) && !state.time?.compacted;
    if (finished) calls.delete(`${sessionID} ${callID}`);
    if (finished || tool === "task" || type === "step-finish" || (type === "text" && time?.end)) send(event);
  }

  return {
    // An MCP tool is named SERVER_TOOL, and either part may have underscores. So the longest name is tried first.
    async config({ mcp }) {
      servers = Object.keys(mcp ?? {}).map((name) => name.replace(/[^\w-]/g, "_"));
      servers.sort((one, other) => other.length - one.length);
    },

    async event({ event }) {
      if (event.type === "permission.asked") onPermission(event);
      else if (event.type === "message.part.updated") onPart(event);
      else if (PASSED_ON.test(event.type)) {
        if (!child && Date.now() >= startAt && event.type.startsWith("session.")) start();
        send(event);
      }
    },

    async "chat.message"({ sessionID }, { message, parts }) {
      if (!child && Date.now() >= startAt) start();
      if (rejects && !agents) {
        agents = await client.app.agents().then(({ data }) => data ?? [], () => []);
        send({ type: "relay.agents", agents: agents.map(({ name, permission }) => ({ name, permission })) });
      }
      const texts = parts.filter((part) => part.type === "text" && !part.synthetic);
      send({ type: "chat.message", properties: { sessionID, message, parts: texts } });
    },

    async "tool.execute.before"({ tool, sessionID, callID }, { args }) {
      const [key, number] = [`${sessionID} ${callID}`, ++count];
      const server = servers.find((name) => tool.startsWith(`${name}_`));
      // The model chooses its calls' ids, and may use one twice.
      const call = { tool, args, server, ambiguous: calls.has(key) };
      calls.set(key, call);
      const seen = JSON.stringify(args);
      if (!send({ type: "tool.execute.before", properties: { tool, sessionID, callID, args, server }, number })) return;
      const verdict = await new Promise((resolve) => {
        held.set(number, resolve);
        // In an interactive session, a child that hangs must not block the person.
        if (!rejects) setTimeout(resolve, ANSWER_MS_MAX, {}).unref();
      });
      held.delete(number);
      if (verdict.refusal) throw new Error(verdict.refusal);
      if (verdict.allowed && seen === JSON.stringify(args)) {
        Object.assign(args, verdict.changes);
        Object.assign(call, { allowed: verdict.allowed, seen: JSON.stringify(args) });
      }
    },

    async dispose() {
      startAt = Infinity;
      if (!send({ type: "server.instance.disposed" })) return;
      child.stdin.end();
      await Promise.race([ended, new Promise((resolve) => setTimeout(resolve, ANSWER_MS_MAX).unref())]);
    },
  };
};
