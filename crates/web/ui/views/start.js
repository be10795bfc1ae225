// A form, made from a swarm's inputs, that starts a run.

import { api, Refusal, v1 } from "../api.js";
import { h } from "../dom.js";
import { empty, form, heading } from "../parts.js";
import { to } from "../route.js";

/** @param {Schema} schema */
const kind = ({ type, default: usual }) =>
  typeof type === "string"
    ? type
    : usual == null || type
      ? "any"
      : Array.isArray(usual)
        ? "array"
        : typeof usual;

/** The values to choose from, if there are few. @param {Schema} schema */
const choices = (schema) => schema.enum ?? (kind(schema) === "boolean" ? [true, false] : null);

/** @param {string} name @param {Schema} schema @param {boolean} required */
function field(name, schema, required) {
  const [type, usual, options] = [kind(schema), schema.default, choices(schema)];
  const own = { name: `input ${name}`, required };
  const text =
    typeof usual === "string" ? usual : usual === undefined ? "" : JSON.stringify(usual, null, 2);
  let control = h(
    `textarea.${type === "string" ? "" : "code"}`,
    { ...own, rows: Math.min(10, text.split("\n").length) },
    text,
  );
  if (options) {
    const option = (/** @type {unknown} */ it) =>
      h(
        "option",
        { value: JSON.stringify(it), selected: it === usual },
        typeof it === "string" ? it : JSON.stringify(it),
      );
    control = h(
      "select",
      own,
      !options.includes(usual) && h("option", { value: "" }),
      options.map(option),
    );
  } else if (type === "number" || type === "integer") {
    control = h("input", {
      ...own,
      type: "number",
      step: type === "integer" ? 1 : "any",
      min: schema.minimum,
      max: schema.maximum,
      value: text,
    });
  }
  const hint = { any: "text or JSON", object: "JSON", array: "a JSON list" }[type];
  return h(
    "label",
    {},
    h(
      "span",
      {},
      h("strong", {}, name),
      " ",
      h("span.faint", {}, [required && "required", !options && hint].filter(Boolean).join(", ")),
    ),
    schema.description && h("span.faint", {}, schema.description),
    control,
  );
}

/** Refuses a whole number that this page would round. @param {string} _ @param {unknown} value */
function exact(_, value) {
  if (!Number.isInteger(value) || Number.isSafeInteger(value)) return value;
  throw new RangeError("a number of 16 digits or more would be rounded here; use skep run --input");
}

/** An empty field leaves its input at the default. @param {Swarm} swarm @param {Record<string, string>} fields */
function inputs(swarm, fields) {
  const read = (/** @type {string} */ name, /** @type {Schema} */ schema) => {
    const text = fields[`input ${name}`];
    if (!text.trim()) return undefined;
    if (kind(schema) === "string" && !choices(schema)) return text;
    try {
      return JSON.parse(text, exact);
    } catch (error) {
      if (kind(schema) === "any" && error instanceof SyntaxError) return text;
      throw new RangeError(
        `the input \`${name}\` cannot be read: ${/** @type {Error} */ (error).message}`,
      );
    }
  };
  return Object.fromEntries(
    Object.entries(swarm.inputs.properties).map(([name, schema]) => [name, read(name, schema)]),
  );
}

/** @type {View<Swarm[]>} */
export const start = {
  title: () => "Start a run",
  async load({ path }) {
    /** @type {Swarm[]} */
    const swarms = await v1.get(["swarms"]);
    if (path[1] && !swarms.some((it) => it.name === path[1]))
      throw new Refusal(404, `there is no swarm ${path[1]}`);
    return swarms;
  },
  render(swarms, { path }) {
    const swarm = swarms.find((it) => it.name === path[1]) ?? swarms[0];
    const top = [h("a.back", { href: to(["runs"]) }, "← Runs"), heading("Start a run")];
    if (!swarm)
      return [
        top,
        empty(
          "No swarm is loaded",
          "Name one or more when you open the dashboard.",
          "skep ui path/to/swarm",
        ),
      ];
    const send = async (/** @type {Record<string, string>} */ fields) => {
      const id = await api.post(["runs"], {
        swarm: swarm.name,
        inputs: inputs(swarm, fields),
        goal: fields.goal,
      });
      location.hash = to(["runs", id]);
      return `Started ${id}.`;
    };
    const { properties, required } = swarm.inputs;
    return [
      top,
      h(
        "div.row.filters",
        {},
        h(
          "div.tabs",
          {},
          swarms.map((it) =>
            h(
              "a",
              { href: to(["start", it.name]), "aria-current": it === swarm && "true" },
              it.name,
            ),
          ),
        ),
      ),
      form(
        "form.card.stack.narrow",
        send,
        swarm.description && h("p", {}, swarm.description),
        swarm.takes_goal &&
          h(
            "label",
            {},
            h("strong", {}, "Goal"),
            h("textarea", { name: "goal", required: true, rows: 3 }),
          ),
        Object.entries(properties).map(([name, schema]) =>
          field(name, schema, required.includes(name)),
        ),
        h("div.row", {}, h("button.primary", {}, "Start")),
      ),
    ];
  },
};
