// The relay: who is there, what they send each other, and what they send the human.

import { api } from "../api.js";
import { h } from "../dom.js";
import { count, handle } from "../format.js";
import { badge, empty, form, heading, section, when } from "../parts.js";
import { standing, tree } from "../relay.js";

/** @param {Endpoint} it @param {Relay} relay */
function member(it, relay) {
  const [unread, leases] = [
    relay.unread[it.id],
    relay.leases.filter((lease) => lease.holder.id === it.id),
  ];
  const send = (/** @type {Record<string, string>} */ { body }) =>
    api
      .post(["relay"], { send: { to: it.address, body } })
      .then(() => `Sent to ${handle(it.address)}.`);
  return h(
    "details.member",
    {},
    h(
      "summary",
      {},
      h(
        "span.row",
        {},
        h("strong", {}, handle(it.address)),
        badge(standing(it)),
        h("span.faint", {}, it.harness),
        h("span.gap"),
        unread > 0 && h("span.count", {}, `${unread} unread`),
      ),
      h("span.prose", {}, [it.title, it.status?.note].filter(Boolean).join(" · ")),
      leases.length > 0 &&
        h(
          "span.faint",
          {},
          "Leases ",
          leases.map((lease) => [
            h("code", { title: `until ${new Date(lease.until).toLocaleTimeString()}` }, lease.glob),
            " ",
          ]),
        ),
    ),
    form(
      "form.row",
      send,
      h("textarea", {
        name: "body",
        rows: 1,
        required: true,
        "aria-label": `Message to ${handle(it.address)}`,
        placeholder: "A message",
      }),
      h("button", {}, "Send"),
    ),
  );
}

/** @param {Mail} it */
function mail(it) {
  const act = async (
    /** @type {Record<string, string>} */ { body },
    /** @type {string} */ button,
  ) => {
    if (button === "reply") await api.post(["relay"], { reply: { id: it.id, body } });
    await api.post(["relay"], { read: { seq: it.seq } });
    return button === "reply" ? `Replied to ${handle(it.from.address)}.` : "Marked as read.";
  };
  return h(
    "article.card.stack",
    { key: it.id },
    h(
      "p.row",
      {},
      h("strong", {}, handle(it.from.address)),
      h("span.faint", {}, it.kind === "request" ? "asks" : it.kind),
      h("span.gap"),
      h("span.faint", {}, when(it.created_at)),
    ),
    h("p.prose", {}, it.body.text),
    form(
      "form.row",
      act,
      it.from.address !== "me/relay" && [
        h("textarea", {
          name: "body",
          rows: 1,
          required: true,
          placeholder: "Your reply",
          "aria-label": "Your reply",
        }),
        h("button.primary", { value: "reply" }, "Reply"),
      ],
      h("button", { value: "read", formnovalidate: true }, "Mark as read"),
    ),
  );
}

/** @param {Relay["flow"][0]} it */
const passage = ({ id, at, endpoint, detail }) =>
  h(
    "li.line",
    { key: id },
    h("span", {}, h("strong", {}, handle(endpoint)), ` → ${detail.to.map(handle).join(", ")}`),
    h("span.faint", {}, `${detail.kind}, ${count(detail.bytes, "byte")}`),
    h("span.took", {}, new Date(at).toLocaleTimeString()),
  );

/** @type {View<Relay>} */
export const swarm = {
  title: () => "The swarm",
  load: () => api.get(["relay"]),
  period: () => 1000,
  render(relay) {
    const agents = relay.endpoints.filter((it) => it.kind === "agent");
    const nobody = empty(
      "No agent is here",
      "Coding agents join by themselves once their hooks are in, and any program can be a worker.",
      "skep hooks install",
      "skep spawn -- COMMAND",
    );
    return [
      heading("The swarm"),
      h(
        "div.pair",
        {},
        h(
          "div",
          {},
          section("Agents", agents.length ? tree(agents, (it) => member(it, relay)) : nobody),
          section(
            "Messages as they flow",
            relay.flow.length
              ? h("div.card", {}, h("ul.list", {}, relay.flow.map(passage)))
              : empty(
                  "None so far",
                  "Who wrote to whom shows here. What they wrote stays between them.",
                ),
          ),
        ),
        section(
          "Your inbox",
          relay.inbox.length
            ? relay.inbox.map(mail)
            : empty(
                "No unread messages",
                "An agent writes to you with:",
                'skep send me/ "The tests pass."',
              ),
        ),
      ),
    ];
  },
};
