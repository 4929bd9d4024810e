// What a draft can be about. A request's key includes its time, since another journal may reuse its number.

import { approvalLink, runLink } from "./route.js";

export const requestTopic = ({ approval, at, summary }) => ({ key: `request ${approval} ${at}`, about: summary, link: approvalLink(approval) });

/** The topic for a whole group of identical requests, keyed by one member. */
export const groupTopic = (member) => ({ ...requestTopic(member), key: `group ${member.approval} ${member.at}` });

export const messageTopic = ({ run }) => ({ key: `message ${run}`, about: `A message to ${run}`, link: runLink(run) });

export const topicsOf = (item) => (item.idle ? [messageTopic(item)] : [requestTopic(item), groupTopic(item)]);
