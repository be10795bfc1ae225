// The judge of what crosses to and from other accounts, and the messages that it holds.

import { hub } from "../api.js";
import { h } from "../dom.js";
import { choice, empty, field, form, heading } from "../parts.js";
import { hold } from "../relay.js";

/** How many are shown with their bodies at once. */
const SHOWN = 20;
const MODES = {
  off: "Off",
  shadow: "Shadow: deliver, and log the verdict",
  enforce: "Enforce: redact, hold or refuse",
};
const EFFORTS = { "": "None", low: "Low", medium: "Medium", high: "High", xhigh: "Extra high" };

/** @type {View<Hold[], Overview>} */
export const holds = {
  title: () => "Held messages",
  async load() {
    /** @type {{holds: Hold[]}} */
    const { holds } = await hub("holds");
    return Promise.all(holds.slice(0, SHOWN).map(({ id }) => hub("hold_show", { id })));
  },
  render: (holds, _, overview) => [
    heading("Held messages"),
    holds.map((it) => hold(it, (verb, params) => hub(`hold_${verb}`, params))),
    overview.holds > SHOWN &&
      h("p.faint", {}, `${overview.holds - SHOWN} newer ones come after these.`),
    !holds.length &&
      empty("Nothing is held", "When the judge enforces, what it suspects waits here for you."),
  ],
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
