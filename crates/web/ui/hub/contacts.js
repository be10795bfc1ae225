// Other people's hubs: inviting and accepting them, and what each may reach.

import { hub } from "../api.js";
import { h } from "../dom.js";
import { badge, choice, facts, field, form, heading, section, steady, unfold } from "../parts.js";
import { to } from "../route.js";

const RATES = {
  per_minute: "A pair, each minute",
  per_hour: "A pair, each hour",
  per_day: "All, each day",
};

/** @param {Allow} it */
function spell({ machine, sel, allow_worker }) {
  if (sel.startsWith("ep:")) return `${sel.slice(3)}${allow_worker ? ", at any depth" : ""}`;
  return machine === "*" ? "Every root agent, on every machine" : `Every root agent on ${machine}`;
}

/** @param {Record<string, string>} fields @returns {Allow} */
function entry({ who, worker }) {
  const [machine, name, ...rest] = (who.trim() === "roots" ? "*/roots" : who.trim()).split("/");
  if (!name || rest.length) throw new RangeError("Write MACHINE/NAME, MACHINE/roots or roots.");
  if (name === "roots") return { machine, sel: "tree:root", allow_worker: false };
  return { machine, sel: `ep:${who.trim()}`, allow_worker: !!worker };
}

/** @param {Contact} it */
function terms({ account, allow, direction, limits, rates }) {
  const update = (/** @type {object} */ change) =>
    hub("contact_update", { account, ...change }).then(() => "Saved.");
  const save = (/** @type {Record<string, string>} */ { direction, ...given }) =>
    update({
      direction,
      limits: Object.fromEntries(
        Object.entries(given).map(([name, text]) => [name, text ? Number(text) : null]),
      ),
    });
  const listed = (/** @type {Allow} */ it) =>
    h(
      "li",
      { key: spell(it) },
      form(
        "form.row",
        () => update({ remove: [it] }),
        spell(it),
        h("span.gap"),
        h("button", {}, "Remove"),
      ),
    );
  return [
    h("strong", {}, "Who of yours they reach, and who may write to them"),
    allow.length ? h("ul.list", {}, allow.map(listed)) : h("p.faint", {}, "Nobody."),
    form(
      "form.row",
      (fields) => update({ add: [entry(fields)] }),
      h("input", {
        name: "who",
        required: true,
        placeholder: "MACHINE/NAME, MACHINE/roots or roots",
        "aria-label": "Whom to allow",
      }),
      h(
        "label.row",
        {},
        h("input", { type: "checkbox", name: "worker" }),
        "Even if it sits two or more levels below a root",
      ),
      h("button", {}, "Allow"),
    ),
    h("p.faint", {}, "An entry also lets them write to you on that machine."),
    form(
      "form.row.fields",
      save,
      field(
        "Direction",
        choice(
          "direction",
          { both: "Both ways", in: "Only they write", out: "Only you write" },
          direction,
        ),
      ),
      Object.entries(RATES).map(([name, label], at) =>
        field(
          label,
          h("input", {
            name,
            type: "number",
            min: 1,
            value: limits[name] && rates[at],
            placeholder: rates[at],
          }),
        ),
      ),
      h("button", {}, "Save"),
    ),
  ];
}

/** @param {string} verb @param {Contact} it @param {string} warning */
const ending = (verb, { account }, warning) =>
  unfold(
    verb,
    form(
      "form.stack",
      () =>
        hub(`contact_${verb.toLowerCase()}`, { account }).then(
          () => `${verb === "Block" ? "Blocked" : "Revoked"} ${account}.`,
        ),
      h("p", {}, warning),
      h("button.danger", {}, `${verb} ${account}`),
    ),
  );

/** @param {Contact} it */
function card(it) {
  const { account, state, fingerprint } = it;
  const answer = async (/** @type {unknown} */ _, /** @type {string} */ button) => {
    await hub(`contact_${button}`, { account, fingerprint });
    return button === "accept" ? `${account} is a contact now.` : "Declined.";
  };
  return h(
    `article.card.stack${state === "pending_in" ? ".asks" : ""}`,
    { key: `${account} ${fingerprint}` },
    h(
      "div.row.anchor",
      {},
      h("strong.lead", {}, account),
      state === "pending_in" ? "invites you" : badge(state === "pending_out" ? "invited" : state),
      h("span.gap"),
      (state === "active" || state === "pending_out") &&
        ending(
          "Revoke",
          it,
          "Nothing more passes either way, and their queued messages are dropped.",
        ),
      state !== "blocked" &&
        ending("Block", it, "This is for good. Their invitations are dropped from now on."),
    ),
    facts({ Hub: it.url, Key: h("code", {}, fingerprint) }),
    state === "pending_in" && [
      it.note && h("p.prose", {}, `Their note: ${it.note}`),
      h(
        "p.faint",
        {},
        "Anyone can take any name. Accept only if the person has told you this address or this key some other way.",
      ),
    ],
    state !== "blocked" &&
      h("details", {}, h("summary", {}, `What ${account} may do`), h("div.stack", {}, terms(it))),
    state === "pending_in" &&
      form(
        "form.row",
        answer,
        h("button.primary", { value: "accept" }, "Accept"),
        h("button", { value: "decline" }, "Decline"),
      ),
  );
}

/** @param {Record<string, string>} fields */
async function invite(fields) {
  const { account, state } = await hub("contact_invite", fields);
  location.replace(to(["contacts"]));
  return state === "active" ? `${account} is a contact now.` : `Invited ${account}.`;
}

/** @type {View<{contacts: Contact[]}, Overview>} */
export const contacts = {
  title: () => "Contacts",
  load: () => hub("contacts"),
  render: ({ contacts }, { query }, { url, fingerprint }) => [
    heading("Contacts"),
    steady(
      "contacts",
      contacts
        .toSorted(
          (one, other) => Number(other.state === "pending_in") - Number(one.state === "pending_in"),
        )
        .map(card),
    ),
    section(
      "Invite someone",
      form(
        "form.card.stack",
        invite,
        h("p", {}, "Once they accept, your root agents and theirs can message each other."),
        h(
          "div.row.fields",
          {},
          field(
            "Their hub",
            h("input", {
              name: "url",
              type: "url",
              required: true,
              placeholder: "https://hub.example",
              value: query.invite,
            }),
          ),
          field("A note", h("input", { name: "note", maxlength: 280 })),
          h("button.primary", {}, "Invite"),
        ),
      ),
    ),
    section(
      "What to tell them",
      h("div.card", {}, facts({ "Your hub": url, "Your key": h("code", {}, fingerprint) })),
    ),
  ],
};
