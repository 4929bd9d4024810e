// A run's records as the journal holds them.

import { connect, drop } from "./session.js";

const EVENT_FIELD = ',"event":';

/** Calls `onLine` for each record of the run after `after`, up to `last` or else the journal's head. */
function read(query, last, onLine) {
  return new Promise((resolve, reject) => {
    const socket = connect("v1/watch", { ...query, follow: 0 }, (line) => {
      const seq = Number(line.match(/^\{"seq":(\d+)/)?.[1]);
      if (seq <= last) onLine(line);
      if (seq >= last || (!seq && JSON.parse(line).op === "done")) {
        drop(socket);
        resolve();
      }
    });
    socket.onclose = () => reject(new Error("the connection to the relay was lost"));
  });
}

/** Indented JSON of the records that these timeline items stand for. */
export async function rawRecords(run, items) {
  // Keep each number's original text where the browser supports that, since a double would round a long id.
  const exact = (_, value, read) => (typeof value === "number" && JSON.rawJSON ? JSON.rawJSON(read.source) : value);
  const texts = [];
  for (const { seq, last = seq } of items) {
    await read({ run, after: seq - 1 }, last, (line) => texts.push(JSON.stringify(JSON.parse(line, exact), null, 2)));
  }
  return texts.join("\n");
}

/** Save the run's events as the harness wrote them, and resolve to their number. */
export async function download(run) {
  const lines = [];
  await read({ run, after: 0, kind: "event" }, Infinity, (line) => {
    lines.push(`${line.slice(line.indexOf(EVENT_FIELD) + EVENT_FIELD.length, -1)}\n`);
  });
  const href = URL.createObjectURL(new Blob(lines, { type: "application/jsonl" }));
  Object.assign(document.createElement("a"), { href, download: `${run}.jsonl` }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
  return lines.length;
}
