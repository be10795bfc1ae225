// Who can come in: machines, programs, MCP clients and browsers.

import { hub } from "../api.js";
import { h } from "../dom.js";
import { badge, choice, field, form, heading, section, shown, table, unfold } from "../parts.js";

/** @type {Record<string, string>} */
const POWERS = { mcp: "An MCP client", api: "A program", machine: "A machine" };

/** Those that were just made. They are shown until the view is left. @type {{name: string, secret: string}[]} */
let fresh = [];
addEventListener("hashchange", () => (fresh = []));

/** @param {{name: string, secret: string}} made @param {number} at */
function secretCard({ name, secret }, at) {
  /** @returns {Promise<string | Notice>} */
  const copy = async () => {
    try {
      await navigator.clipboard.writeText(secret);
      return "Copied.";
    } catch {
      return { text: "The browser did not let it be copied. Select it instead.", tone: "bad" };
    }
  };
  return h(
    "article.card.asks.stack.fresh",
    { key: `fresh ${at}` },
    h("p.lead", {}, `The secret of ${name}. It is shown only now.`),
    shown({ text: secret, is_cut: false }),
    form("form.row", copy, h("button", {}, "Copy")),
  );
}

/** @param {Record<string, string>} fields */
async function create({ name, power, days, labels }) {
  const pairs = labels
    .split(",")
    .filter((it) => it.trim())
    .map((it) => it.split(/=(.*)/s, 2).map((part) => part.trim()));
  if (pairs.some((it) => it.length < 2)) throw new RangeError("Write each label as KEY=VALUE.");
  const order = {
    name: name.trim(),
    power,
    days: days ? Number(days) : null,
    labels: Object.fromEntries(pairs),
  };
  const { secret } = await hub("credential_create", order);
  fresh.push({ name, secret });
  return "Made it.";
}

/** @param {HubCredential} it */
const row = (it) => [
  [h("strong.name", {}, it.name), it.own && h("span.faint", {}, " (this one)")],
  POWERS[it.power] ?? "The console",
  Object.entries(it.labels).map((pair) => [h("code", {}, pair.join("=")), " "]),
  Date.parse(it.expires_at) < Date.now()
    ? badge("expired")
    : new Date(it.expires_at).toLocaleDateString(undefined, { dateStyle: "medium" }),
  unfold(
    "Revoke",
    form(
      "form.stack",
      () => hub("credential_revoke", { id: it.id }).then(() => `Revoked ${it.name}.`),
      h("p", {}, "Whoever has it is cut off at once."),
      h("button.danger", {}, `Revoke ${it.name}`),
    ),
  ),
];

/** @type {View<{credentials: HubCredential[]}, Overview>} */
export const credentials = {
  title: () => "Credentials",
  load: () => hub("credentials"),
  render: ({ credentials }, _, { url }) => [
    heading("Credentials"),
    fresh.map(secretCard),
    table(
      ["Name", "For", "~Labels", "~Expires", ""],
      credentials.map(row),
      credentials.map(({ id }) => id),
    ),
    section(
      "Make one",
      form(
        "form.card.stack",
        create,
        h(
          "p",
          {},
          "An MCP client sends it as a bearer token to ",
          h("code", {}, `${url}/mcp`),
          ". A machine takes it with ",
          h("code", {}, "skep login --with-credential"),
          ".",
        ),
        h(
          "div.row.fields",
          {},
          field("Name", h("input", { name: "name", required: true, maxlength: 64 })),
          field("For", choice("power", POWERS)),
          field(
            "Days",
            h("input", {
              name: "days",
              type: "number",
              min: 1,
              max: 3650,
              placeholder: "90; a machine 365",
            }),
          ),
          field("Labels", h("input", { name: "labels", placeholder: "KEY=VALUE, …" })),
          h("button.primary", {}, "Make"),
        ),
      ),
    ),
  ],
};
