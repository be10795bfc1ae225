// The keys of a shared space or of a run, and each key's history.

import { api } from "../api.js";
import { h } from "../dom.js";
import { empty, heading, pager, search, shown, table, when } from "../parts.js";
import { to, vary } from "../route.js";

/** Chooses whose keys or memory are shown. @param {Route} route @param {string} name @param {Place[]} places @param {string} chosen */
export function chooser(route, name, places, chosen) {
  const onchange = (/** @type {{target: HTMLSelectElement}} */ { target }) =>
    (location.hash = to(route.path, { [name]: target.value, q: route.query.q }));
  const option = (/** @type {Place} */ it) =>
    h(
      "option",
      { value: it.id, selected: it.id === chosen },
      [it.kind, it.label].filter(Boolean).join(": "),
    );
  const stranger = places.some((it) => it.id === chosen)
    ? []
    : [{ id: chosen, kind: "", label: chosen }];
  return h(
    "select",
    { key: chosen, "aria-label": "Whose", onchange },
    [...stranger, ...places].map(option),
  );
}

/** @param {string} key @param {Paged<Written>} history @param {Route} route */
const panel = (key, { rows: versions, has_more }, route) =>
  h(
    "aside.card.panel",
    { key, "aria-label": key, tabindex: -1 },
    h(
      "header.row",
      {},
      h("h2", {}, key),
      h("span.gap"),
      h("a.close", { href: vary(route, { key: null, before: null }), "aria-label": "Close" }, "✕"),
    ),
    !versions.length && h("p.faint", {}, "It has never been written."),
    h(
      "ul.list",
      {},
      versions.map((it) =>
        h(
          "li",
          {},
          h("p.row", {}, h("strong", {}, `Version ${it.version}`), h("span.took", {}, when(it.at))),
          h("p.faint.prose", {}, `${it.how} by ${it.writer}`),
          shown(it.value),
        ),
      ),
    ),
    pager({
      Newest: !!route.query.before && vary(route, { before: null }),
      Older: has_more && vary(route, { before: versions.at(-1)?.position }),
    }),
  );

/** @type {View<{places: Place[], space: string, page: Paged<Keyed> | null, history: Paged<Written> | null}>} */
export const context = {
  title: () => "Context",
  async load({ query: { run, q, after, key, before, ...query } }) {
    const places = await api.get(["spaces"]);
    const space = run ? "" : (query.space ?? places[0]?.id);
    const [page, history] = await Promise.all([
      run || space ? api.get(["keys"], { run, space, prefix: q, after }) : null,
      key && (run || space) ? api.get(["history"], { run, space, key, before }) : null,
    ]);
    return { places, space, page, history };
  },
  render({ places, space, page, history }, route) {
    const { run, q, after, key } = route.query;
    const none = empty(
      q ? "No key starts so" : "No keys yet",
      "A step keeps its result under a key with save, and a shell writes one with:",
      "skep context put KEY JSON",
    );
    if (!page) return [heading("Context"), none];
    const row = (/** @type {Keyed} */ it) => [
      h(
        "a.name",
        {
          href: vary(route, { space, key: it.key, before: null }),
          "aria-current": it.key === key && "true",
        },
        it.key,
      ),
      h("code.clipped", {}, it.value.text),
      it.version,
    ];
    return [
      run && h("a.back", { href: to(["runs", run]) }, `← ${run}`),
      heading("Context"),
      h(
        "div.row.filters",
        {},
        !run && chooser(route, "space", places, space),
        search(route, "Keys that start with", "after"),
      ),
      h(
        `div.split.${history ? "open" : ""}`,
        {},
        h(
          "div",
          {},
          page.rows.length ? table(["Key", "Value", "~Version"], page.rows.map(row)) : none,
          pager({
            First: !!after && vary(route, { after: null }),
            Next: page.has_more && vary(route, { after: page.rows.at(-1)?.key }),
          }),
        ),
        history && panel(key, history, route),
      ),
    ];
  },
};
