// A form, made from a swarm's inputs, that starts a run.

import { api, exactSwarms, Refusal } from "../api.js";
import { h } from "../dom.js";
import { empty, form, heading } from "../parts.js";
import { to } from "../route.js";
import { field, given } from "./fields.js";

/** @type {View<Swarm[]>} */
export const start = {
  title: () => "Start a run",
  async load({ path }) {
    const swarms = await exactSwarms();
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
    const send = async (
      /** @type {Record<string, string>} */ fields,
      /** @type {string} */ _,
      /** @type {HTMLFormElement} */ element,
    ) => {
      const id = await api.post(["runs"], {
        swarm: swarm.name,
        ...given(swarm.inputs, element),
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
