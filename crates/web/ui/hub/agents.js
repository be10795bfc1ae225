// The swarm, across the account's machines.

import { hub } from "../api.js";
import { h } from "../dom.js";
import { handle } from "../format.js";
import { empty, heading, section } from "../parts.js";
import { standing, tree } from "../relay.js";

/** @param {Endpoint} it @param {number} queued */
const member = (it, queued) =>
  h(
    "div.member.plain",
    {},
    h(
      "span.row",
      {},
      h("strong", {}, handle(it.address)),
      standing(it),
      h("span.faint", {}, it.harness),
      h("span.gap"),
      queued > 0 && h("span.count", {}, `${queued} queued`),
    ),
    h("span.prose", {}, [it.title, it.status?.note].filter(Boolean).join(" · ")),
  );

/** @param {Passage} it */
const passage = ({ at, kind, from, to }) =>
  h(
    "li.line",
    {},
    h("span", {}, h("strong", {}, handle(from)), ` → ${to.map(handle).join(", ")}`),
    h("span.faint", {}, kind),
    h("span.took", {}, new Date(at).toLocaleTimeString()),
  );

/** @type {View<{endpoints: Endpoint[], unread: Record<string, number>, flow: Passage[]}, Overview>} */
export const swarm = {
  title: () => "The swarm",
  load: () => hub("swarm"),
  render: ({ endpoints, unread, flow }) => [
    heading("The swarm"),
    h(
      "div.pair",
      {},
      section(
        "Agents",
        endpoints.length
          ? tree(endpoints, (it) => member(it, unread[it.id]))
          : empty(
              "No agent is here",
              "On a linked machine, coding agents join by themselves once their hooks are in.",
              "skep hooks install",
            ),
      ),
      section(
        "Messages as they flow",
        flow.length
          ? h("div.card", {}, h("ul.list", {}, flow.map(passage)))
          : empty(
              "None since the hub started",
              "Who wrote to whom shows here, and never what they wrote.",
              'skep send MACHINE/NAME "Hello"',
            ),
      ),
    ),
  ],
};
