// How an approval came out. The server supplies the words, and this adds whether the answer came from this page.

import { aboutApproval, sent } from "./control.js";
import { capital } from "./format.js";
import { store } from "./store.js";

/** `{verdict, tone, by}` for the relay's decision, or else for the harness's own. */
export function decisionOf(approval) {
  const [{ verdict, decision }, own] = [approval, sent(aboutApproval(approval))];
  const source = own?.state === "done" && own.by === store.me?.name && decision ? "by you" : verdict.source;
  const late = decision && own?.code === "not_pending" ? ", who answered first" : "";
  return { verdict: capital(verdict.word), tone: verdict.tone, by: `${verdict.scope} ${source}${late}`.trim() };
}

/** `{text, tone}`: what the harness then did. */
export const sequelOf = ({ sequel }) => ({ text: capital(sequel.text), tone: sequel.tone === "plain" ? undefined : sequel.tone });
