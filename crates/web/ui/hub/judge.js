// The judge of what crosses to and from other accounts, and the messages that it holds.

import { hub } from "../api.js";
import { h } from "../dom.js";
import { count } from "../format.js";
import { choice, empty, field, form, heading, pager, steady } from "../parts.js";
import { hold } from "../relay.js";
import { vary } from "../route.js";

/** How many are shown with their bodies at once. */
const SHOWN = 20;
const MODES = {
  off: "Off",
  shadow: "Shadow: deliver, and log the verdict",
  enforce: "Enforce: redact, hold or refuse",
};
const EFFORTS = { "": "None", low: "Low", medium: "Medium", high: "High", xhigh: "Extra high" };

/** @type {View<{page: Hold[], total: number}, Overview>} */
export const holds = {
  title: () => "Held messages",
  async load({ query }) {
    /** @type {{holds: Hold[]}} */
    const { holds } = await hub("holds");
    const listed = holds.slice(Number(query.skip ?? 0)).slice(0, SHOWN);
    /** @type {Hold[]} */
    const whole = await Promise.all(listed.map(({ id }) => hub("hold_show", { id })));
    return { page: whole.filter(({ state }) => state === "held"), total: holds.length };
  },
  render({ page, total }, route) {
    const skipped = Number(route.query.skip ?? 0);
    return [
      heading("Held messages"),
      steady(
        `holds ${skipped}`,
        page.map((held) => hold(held, (verb, params) => hub(`hold_${verb}`, params))),
      ),
      total > page.length &&
        h("p.faint", {}, `This page has ${page.length} of ${count(total, "held message")}.`),
      !total &&
        empty("Nothing is held", "When the judge enforces, what it suspects waits here for you."),
      pager({
        Earlier: skipped > 0 && vary(route, { skip: Math.max(0, skipped - SHOWN) }),
        Later: skipped + SHOWN < total && vary(route, { skip: skipped + SHOWN }),
      }),
    ];
  },
};

/** @param {Record<string, string>} fields */
async function save({ timeout_s, ...texts }) {
  const given = Object.entries(texts).filter(([, text]) => text.trim());
  await hub("judge_set", { ...Object.fromEntries(given), timeout_s: Number(timeout_s) });
  return "Saved.";
}

/** @type {View<Record<string, string>, Overview>} */
export const judge = {
  title: () => "The judge",
  load: () => hub("judge"),
  render: (it) => [
    heading("The judge"),
    form(
      "form.card.stack.narrow",
      save,
      h("p", {}, "It reads every message to or from another account before that is delivered."),
      field("Mode", choice("mode", MODES, it.mode)),
      field(
        "Model",
        h("input", { name: "model", value: it.model, placeholder: "provider/name" }),
        "Without one, a fixed filter holds what looks like an injection, and redacts personal data.",
      ),
      field(
        "Its address",
        h("input", { name: "base_url", type: "url", value: it.base_url }),
        "For a server other than the provider’s own.",
      ),
      field(
        "Its key’s variable",
        h("input", { name: "key_env", value: it.key_env }),
        "The name of a variable in the hub’s environment, if not the provider’s usual one.",
      ),
      h(
        "div.row.fields",
        {},
        field("Reasoning effort", choice("effort", EFFORTS, it.effort ?? "")),
        field(
          "Seconds to wait",
          h("input", {
            name: "timeout_s",
            type: "number",
            min: 1,
            max: 30,
            required: true,
            value: it.timeout_s,
          }),
        ),
      ),
      h("div", {}, h("button.primary", {}, "Save")),
    ),
  ],
};
