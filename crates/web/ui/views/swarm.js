// The relay: who is there, what they send each other, and what they send the human.

import { api } from "../api.js";
import { h } from "../dom.js";
import { count, handle } from "../format.js";
import { empty, form, heading, hiddenCharacters, pager, section, steady, when } from "../parts.js";
import { attached, fate, standing, tree } from "../relay.js";
import { to, vary } from "../route.js";

/** The relay counts unread messages up to this. */
const MOST_COUNTED = 1000;

/** @param {Endpoint} it @param {Relay} relay */
function member(it, relay) {
  const [unread, leases] = [
    relay.unread[it.id],
    relay.leases.filter((lease) => lease.holder.id === it.id),
  ];
  const send = (/** @type {Record<string, string>} */ { body }) =>
    api
      .post(["relay"], { send: { to: it.address, body } })
      .then((sent) => fate(sent, `Sent to ${handle(it.address)}.`));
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
        standing(it),
        h("span.faint", {}, it.harness),
        h("span.gap"),
        unread > 0 && h("span.count", {}, `${unread} unread`),
        relay.supervised.includes(it.address) &&
          h("a", { href: to(["transcript"], { agent: it.address }) }, "Transcript"),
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

/** A message to the human, with the means to reply. @param {Mail} message @param {boolean} isDismissible */
export function mail(message, isDismissible) {
  const { id, seq, kind, from, body, require_reply } = message;
  const act = async (
    /** @type {Record<string, string>} */ fields,
    /** @type {string} */ button,
  ) => {
    // The relay marks a message as read when it takes the reply.
    if (button === "reply") {
      const sent = await api.post(["relay"], { reply: { id, body: fields.body } });
      return fate(sent, `Replied to ${handle(from.address)}.`);
    }
    await api.post(["relay"], { read: { seq } });
    return "Marked as read.";
  };
  return h(
    `article.card.stack.${kind === "request" ? "asks" : ""}`,
    { key: id },
    h(
      "p.row",
      {},
      h("strong", {}, handle(from.address)),
      h("span.faint", {}, require_reply ? "needs your reply" : kind === "request" ? "asks" : kind),
      h("span.gap"),
      h("span.faint", {}, when(message.created_at)),
    ),
    hiddenCharacters(body.text),
    h("p.prose", {}, body.text),
    attached(message.attachments),
    form(
      "form.row",
      act,
      from.address !== "me/relay" && [
        h("textarea", {
          name: "body",
          rows: 1,
          required: true,
          placeholder: "Your reply",
          "aria-label": "Your reply",
        }),
        h("button.primary", { value: "reply" }, "Reply"),
      ],
      isDismissible && h("button", { value: "read", formnovalidate: true }, "Mark as read"),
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

/** @param {Relay} relay @param {Route} route */
function inbox({ inbox, all_unread, more_after }, route) {
  const { after } = route.query;
  const total = all_unread < MOST_COUNTED ? all_unread : `${MOST_COUNTED.toLocaleString()} or more`;
  return section(
    "Your inbox",
    steady(
      `inbox ${after}`,
      inbox.map((message) => mail(message, true)),
    ),
    all_unread > inbox.length &&
      h("p.faint", {}, `${inbox.length} of ${total} unread messages, oldest first`),
    !inbox.length &&
      !all_unread &&
      empty(
        "No unread messages",
        "An agent writes to you with:",
        'skep send me/ "The tests pass."',
      ),
    pager({
      Oldest: !!after && vary(route, { after: null }),
      Newer: more_after !== null && vary(route, { after: more_after }),
    }),
  );
}

/** @type {View<Relay>} */
export const swarm = {
  title: () => "The swarm",
  load: ({ query }) => api.get(["relay"], { after: query.after }),
  period: () => 1000,
  render(relay, route) {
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
        inbox(relay, route),
      ),
    ];
  },
};
