// How an approval came out. The words are the server's, but for what only this page knows: its own answers.

import { aboutApproval, sent } from "./control.js";
import { capital } from "./format.js";
import { store } from "./store.js";

/** `{verdict, tone, by}`: the decision made here, or else the harness's own. */
export function decisionOf(approval) {
  const [{ verdict, decision }, own] = [approval, sent(aboutApproval(approval))];
  const source = own?.state === "done" && own.by === store.me?.name && decision ? "by you" : verdict.source;
  const late = decision && own?.code === "not_pending" ? ", who answered first" : "";
  return { verdict: capital(verdict.word), tone: verdict.tone, by: `${verdict.scope} ${source}${late}`.trim() };
}

/** `{text, tone}`: what the harness then did. */
export const sequelOf = ({ sequel }) => ({ text: capital(sequel.text), tone: sequel.tone === "plain" ? undefined : sequel.tone });
