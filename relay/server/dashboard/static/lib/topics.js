// What a draft can be about. A request's key has its time, since another journal gives its number to another call.

import { approvalLink, runLink } from "./route.js";

export const requestTopic = ({ approval, at, summary }) => ({ key: `request ${approval} ${at}`, about: summary, link: approvalLink(approval) });

/** All the identical requests on the card of this one. */
export const groupTopic = (member) => ({ ...requestTopic(member), key: `group ${member.approval} ${member.at}` });

export const messageTopic = ({ run }) => ({ key: `message ${run}`, about: `A message to ${run}`, link: runLink(run) });

export const topicsOf = (item) => (item.idle ? [messageTopic(item)] : [requestTopic(item), groupTopic(item)]);
