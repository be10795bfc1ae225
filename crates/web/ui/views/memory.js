// Long-term memory: one scope's entries, or those that fit a query best.

import { api } from "../api.js";
import { h } from "../dom.js";
import { empty, heading, pager, search, when } from "../parts.js";
import { to, vary } from "../route.js";
import { chooser } from "./context.js";

/** @param {Remembered} it */
function entry({ text, key, tags, at, source, private: path }) {
  const writer = source.agent ?? source.file;
  return h(
    "article.card.stack",
    {},
    h("p.prose", {}, text),
    h(
      "p.row.faint",
      {},
      when(at),
      writer && h("span", {}, `by ${writer}`),
      source.run && h("span", {}, "in ", h("a", { href: to(["runs", source.run]) }, source.run)),
      key && h("code", {}, key),
      tags.map((tag) => h("span.badge.faint", {}, tag)),
      path && h("span.badge.heed", { title: path }, "private"),
    ),
  );
}

/** @type {View<{places: Place[], scope: string, page: Paged<Remembered> | null}>} */
export const memory = {
  title: () => "Memory",
  async load({ query }) {
    const places = await api.get(["scopes"]);
    const scope = query.scope ?? places[0]?.id;
    return {
      places,
      scope,
      page: scope
        ? await api.get(["memories"], { scope, query: query.q, after: query.after })
        : null,
    };
  },
  // A search may call a model for its embedding.
  period: () => 60_000,
  render({ places, scope, page }, route) {
    const advice = [
      "Runs remember with the agent memory.remember, and you can with:",
      'skep memory add "Prefer trains to flights."',
    ];
    if (!page) return [heading("Memory"), empty("Nothing is remembered yet", advice[0], advice[1])];
    return [
      heading("Memory"),
      h(
        "div.row.filters",
        {},
        chooser(route, "scope", places, scope),
        search(route, "Search this memory", "after"),
      ),
      page.rows.length ? page.rows.map(entry) : empty("Nothing was found", advice[0], advice[1]),
      pager({
        First: !!route.query.after && vary(route, { after: null }),
        Next: page.has_more && vary(route, { after: page.rows.at(-1)?.number }),
      }),
    ];
  },
};
