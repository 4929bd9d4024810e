// Which cards the inbox has, and in which order.

import { aboutApproval, sent } from "./control.js";

const LINGER_MS = 4000;
// Time to read that someone else was first, or that the agent has not confirmed.
const LINGER_LONG_MS = 12_000;

export const isPending = (approval) => approval.state === "pending";
export const awaitsAnswer = (approval) => isPending(approval) && (sent(aboutApproval(approval))?.state ?? "failed") === "failed";

/** The store lets go of an approval only after it has closed, which a hidden tab's cards do not see. */
const letGo = (copy) => (isPending(copy) || copy.state === "decided" ? { ...copy, state: "closed" } : copy);

function lingers(approval, now) {
  const own = sent(aboutApproval(approval));
  const notable = own && (own.state !== "done" || approval.state !== "settled");
  return isPending(approval) || now - approval.changedAt < (notable ? LINGER_LONG_MS : LINGER_MS);
}

/**
 * The next list of cards, each `{key, members}`. Identical requests share a card, and new cards go last.
 * The first `frozen` cards keep their place and their members, whatever happened to those.
 * The card at `picked` keeps its members.
 */
export function arrange(cards, approvals, frozen, picked, now) {
  const next = [];
  const joinable = new Map();
  const placed = new Set();
  const place = (key, members) => {
    const likeness = members.some(isPending) ? members[0].likeness : null;
    if (joinable.has(likeness)) {
      joinable.get(likeness).members.push(...members);
    } else if (members.length) {
      next.push({ key, members });
      if (likeness) joinable.set(likeness, next.at(-1));
    }
  };
  cards.forEach((card, index) => {
    const members = card.members.map((member) => approvals.get(member.approval) ?? letGo(member));
    members.forEach((member) => placed.add(member.approval));
    if (index < frozen || index === picked) next.push({ key: card.key, members });
    else place(card.key, members.filter((member) => lingers(member, now)));
  });
  const arrived = [...approvals.values()].filter((approval) => isPending(approval) && !placed.has(approval.approval));
  arrived.sort((a, b) => a.approval - b.approval).forEach((approval) => place(approval.approval, [approval]));
  return next;
}
