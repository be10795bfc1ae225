// The account's machines, and approving one that `skep login` asks for.

import { hub } from "../api.js";
import { h } from "../dom.js";
import { ago } from "../format.js";
import { badge, empty, form, heading, table, unfold } from "../parts.js";
import { to } from "../route.js";

/** @param {Record<string, string>} query @param {Machine[]} machines */
function request({ link, hash }, machines) {
  const replace = machines.some((machine) => machine.name === link);
  const decide = async (/** @type {unknown} */ _, /** @type {string} */ button) => {
    if (button === "yes")
      await hub("credential_create", { name: link, power: "machine", hash, replace });
    location.replace(to(["machines"]));
    return button === "yes" ? `Linked ${link}.` : "Nothing was linked.";
  };
  return h(
    "article.card.asks.stack",
    { key: `${link} ${hash} ${replace}` },
    h("p.prose.lead", {}, "Link the machine ", h("strong", {}, link), "?"),
    h(
      "p",
      {},
      "Approve it only if you have just run ",
      h("code", {}, "skep login"),
      " there, and it showed the code ",
      h("code", {}, `${hash.slice(0, 4)}-${hash.slice(4, 8)}`),
      ". It can then message every agent of yours.",
    ),
    replace &&
      h(
        "p.callout.heed",
        {},
        "A machine has this name already. It is cut off, and this one takes its place and its queued messages.",
      ),
    form(
      "form.row",
      decide,
      h("button.primary", { value: "yes" }, "Approve"),
      h("button", { value: "no" }, "Cancel"),
    ),
  );
}

/** @param {Machine} it */
const row = (it) => [
  h("strong.name", {}, it.name),
  [
    badge(it.state),
    it.state === "offline" && it.last_seen && h("div.faint", {}, ago(it.last_seen)),
  ],
  `${it.present} of ${it.agents}`,
  it.queued.toLocaleString(),
  it.wake && "webhook",
  unfold(
    "Remove",
    form(
      "form.stack",
      () => hub("machine_release", { machine: it.name }).then(() => `Removed ${it.name}.`),
      h("p", {}, "Its login ends, and the messages that wait for it are dropped."),
      h("button.danger", {}, `Remove ${it.name}`),
    ),
  ),
];

/** @type {View<{machines: Machine[]}, Overview>} */
export const machines = {
  title: () => "Machines",
  load: () => hub("machines"),
  render: ({ machines }, { query }, { account, url }) => [
    heading("Machines", h("span.faint", {}, `of the account ${account}`)),
    query.link && query.hash && request(query, machines),
    machines.length > 0 &&
      table(
        ["Machine", "State", "~Agents present", "~Queued", "~Waker", ""],
        machines.map(row),
        machines.map(({ name }) => name),
      ),
    !query.link &&
      empty(
        machines.length ? "Link another" : "No machine is linked",
        "Run this on the machine, and open the link that it prints.",
        `skep login ${url}`,
      ),
  ],
};
