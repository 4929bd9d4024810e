// How an approval came out. The words are the server's, but for what only this page knows: its own answers.

import { capital } from "./format.js";

/** `{verdict, tone, by}`: the decision made here, or else the harness's own. */
export function decisionOf({ verdict, decision, answer }) {
  const source = decision?.how === "person" && answer === "made" ? "by you" : verdict.source;
  const late = decision && answer === "late" ? ", who answered first" : "";
  return { verdict: capital(verdict.word), tone: verdict.tone, by: `${verdict.scope} ${source}${late}`.trim() };
}

/** `{text, tone}`: what the harness then did. */
export const sequelOf = ({ sequel }) => ({ text: capital(sequel.text), tone: sequel.tone === "plain" ? undefined : sequel.tone });
