// Drafts whose card has gone, so that nothing a person wrote is lost.

import { allDrafts, discard } from "../lib/drafts.js";
import { plural } from "../lib/format.js";
import { html } from "../lib/html.js";
import { topicsOf } from "../lib/topics.js";

export function Unsent({ onCards }) {
  const written = allDrafts();
  const shown = new Set(written.length ? onCards.flatMap(topicsOf).map(({ key }) => key) : []);
  const left = written.filter(([key]) => !shown.has(key));
  if (!left.length) return null;
  return html`<details class="leftovers panel" open>
    <summary>${plural(left.length, "draft")} that you did not send</summary>
    <ul>
      ${left.map(
        ([key, { about, link, texts }]) =>
          html`<li key=${key}>
            <span class="controls"><a class="code" href=${link}>${about}</a><button class="button quiet" onClick=${() => discard(key)}>Discard</button></span>
            <p class="prose">${Object.values(texts).flat().join("\n")}</p>
          </li>`,
      )}
    </ul>
  </details>`;
}
