// The fields of a form that is made from a JSON Schema: a swarm's inputs, or what a question asks for.

import { keepDigits } from "../api.js";
import { h } from "../dom.js";

/** The types that an input takes besides null, or else its default's. @param {Schema} schema */
function types({ type, default: usual }) {
  if (type) return [type].flat().filter((name) => name !== "null");
  if (JSON.isRawJSON?.(usual)) return ["number"];
  return usual == null ? [] : [Array.isArray(usual) ? "array" : typeof usual];
}

/** @param {Schema} schema */
const kind = (schema) => (types(schema).length === 1 ? types(schema)[0] : "any");

/** @param {Schema} schema */
const takesNull = ({ type, default: usual }) => usual === null || [type].flat().includes("null");

/** The values to choose from, if there are few. @param {Schema} schema @returns {unknown[] | null} */
function choices(schema) {
  const listed = schema.enum ?? (kind(schema) === "boolean" ? [true, false] : null);
  if (!listed) return null;
  const others = [schema.default, !schema.enum && takesNull(schema) ? null : undefined];
  const all = [...listed, ...others].filter((value) => value !== undefined);
  return [...new Map(all.map((value) => [JSON.stringify(value), value])).values()];
}

/** @param {string} name @param {Schema} schema @param {boolean} required */
function control(name, schema, required) {
  const [type, usual, options] = [kind(schema), schema.default, choices(schema)];
  if (options) {
    const option = (/** @type {unknown} */ value) =>
      h(
        "option",
        { value: JSON.stringify(value), selected: JSON.stringify(value) === JSON.stringify(usual) },
        typeof value === "string" ? value : JSON.stringify(value),
      );
    return h(
      "select",
      { name: `input ${name}`, required },
      (required || usual === undefined) && h("option", { value: "", selected: true }),
      options.map(option),
    );
  }
  const text =
    typeof usual === "string" ? usual : usual == null ? "" : JSON.stringify(usual, null, 2);
  /** Typing a value takes back the choice of null. @param {{target: HTMLInputElement}} event */
  const oninput = ({ target }) => {
    const box = target.form?.elements.namedItem(`null ${name}`);
    if (box instanceof HTMLInputElement) box.checked = false;
  };
  // An empty field is the empty text, which only some inputs take.
  const mayBeEmpty =
    takesNull(schema) || (!required && (usual === undefined || ["string", "any"].includes(type)));
  const own = { name: `input ${name}`, required: !mayBeEmpty, oninput };
  if (type === "number" || type === "integer") {
    return h("input", {
      ...own,
      type: "number",
      step: type === "integer" ? 1 : "any",
      min: JSON.stringify(schema.minimum),
      max: JSON.stringify(schema.maximum),
      value: text,
    });
  }
  const rows = Math.min(10, text.split("\n").length);
  return h(`textarea.${type === "string" ? "" : "code"}`, { ...own, rows }, text);
}

/** @param {string} name @param {Schema} schema @param {boolean} required */
export function field(name, schema, required) {
  const isTyped = !choices(schema);
  const hint = { any: "text or JSON", object: "JSON", array: "a JSON list" }[kind(schema)];
  return h(
    "div.stack",
    { key: JSON.stringify([name, schema]) },
    h(
      "label",
      {},
      h(
        "span",
        {},
        h("strong", {}, name),
        " ",
        h("span.faint", {}, [required && "required", isTyped && hint].filter(Boolean).join(", ")),
      ),
      schema.description && h("span.faint", {}, schema.description),
      control(name, schema, required),
    ),
    isTyped &&
      takesNull(schema) &&
      h(
        "label.row.faint",
        {},
        h("input", { type: "checkbox", name: `null ${name}`, checked: schema.default === null }),
        "Give null instead",
      ),
  );
}

/**
 * What the form says of each input. A default that was not touched is left for the server to fill in,
 * and what was typed goes as text, so that this page changes no digit of either.
 * @param {Fields} fields @param {HTMLFormElement} form
 */
export function given({ properties, required = [] }, form) {
  /** @type {[string, unknown][][]} */
  const [chosen, typed] = [[], []];
  for (const [name, schema] of Object.entries(properties)) {
    const [input, box] = ["input", "null"].map((part) =>
      form.elements.namedItem(`${part} ${name}`),
    );
    if (input instanceof HTMLSelectElement) {
      if (!input.selectedOptions[0].defaultSelected)
        chosen.push([name, JSON.parse(input.value, keepDigits)]);
    } else if (box instanceof HTMLInputElement && box.checked) {
      chosen.push([name, null]);
    } else if (input instanceof HTMLInputElement || input instanceof HTMLTextAreaElement) {
      const isUntouched = input.value === input.defaultValue.replaceAll("\r\n", "\n");
      const isOptional =
        schema.default === undefined ? !required.includes(name) : schema.default !== null;
      if (!isOptional || !isUntouched) typed.push([name, input.value]);
    }
  }
  return { inputs: Object.fromEntries(chosen), typed: Object.fromEntries(typed) };
}
