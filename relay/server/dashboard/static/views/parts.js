// A call's arguments, as the daemon laid them out. Nothing here cuts, folds or scrolls.

import { plural } from "../lib/format.js";
import { html } from "../lib/html.js";
import { memo } from "../lib/memo.js";

const HUNKS = { " ": ["div", "kept"], "-": ["del", "removed"], "+": ["ins", "added"], "@": ["div", "caption"] };
// A longer text shows its line count, since blank lines could push its end out of sight.
const LINES_AT_A_GLANCE = 8;
const HEADING = /^(#{1,6} .*)$/m;

export const Parts = ({ parts }) => memo(() => html`<div class="parts">${parts.map(part)}</div>`, [parts]);

/** Renders a sentence from the relay, highlighting the commands or paths between its backticks. */
export const Naming = ({ text }) => text.split(/`([^`]+)`/).map((piece, index) => (index % 2 ? html`<span class="named">${piece}</span>` : piece));

function part({ kind, name, text = "", hunks = [] }) {
  if (kind === "diff") return diff(name, hunks);
  if (kind === "plan") return html`<div class="prose plan">${text.split(HEADING).map((piece, index) => (index % 2 ? html`<b>${piece}</b>` : piece))}</div>`;
  if (kind === "field") return html`<dl class="field"><dt>${name}</dt><dd class="code">${text}</dd></dl>`;
  const lines = text.split("\n").length;
  return html`<div class="command">
    ${lines > LINES_AT_A_GLANCE && html`<div class="part-head">${plural(lines, "line")}</div>`}
    <pre class="code">${text}</pre>
  </div>`;
}

function diff(path, hunks) {
  const total = (wanted) => hunks.reduce((sum, [sign, lines]) => sum + (sign === wanted ? lines.length : 0), 0);
  return html`<div class="diff">
    <div class="part-head">
      <span class="code">${path}</span>
      <span class="tally"><b class="good">+${total("+")}</b>${" "}<b class="bad">−${total("-")}</b></span>
    </div>
    ${hunks.map(([sign, lines]) => {
      const [tag, kind] = HUNKS[sign];
      const text = lines.map((line) => `${sign === "@" ? " " : sign} ${line}`).join("\n");
      return html`<${tag} class="code hunk ${kind}">${text}<//>`;
    })}
  </div>`;
}
