// The list of runs.

import { api } from "../api.js";
import { h } from "../dom.js";
import { hasEnded, took } from "../format.js";
import { badge, empty, heading, pager, search, table, tabs, when } from "../parts.js";
import { to, vary } from "../route.js";

const FILTERS = {
  "": "All",
  running: "Running",
  waiting: "Waiting",
  failed: "Failed",
  interrupted: "Interrupted",
  partial: "Partial",
  succeeded: "Succeeded",
  cancelled: "Cancelled",
};

/** @param {Listed} it */
const row = (it) => [
  h("a.name", { href: to(["runs", it.run]) }, it.run),
  badge(it.status),
  it.swarm,
  when(it.started),
  it.status !== "interrupted" &&
    took({ started: it.started, ended: hasEnded(it.status) ? it.updated : null }),
];

/** @type {View<Paged<Listed>>} */
export const runs = {
  title: () => "Runs",
  load: ({ query }) =>
    api.get(["runs"], { status: query.status, search: query.q, before: query.before }),
  // A search may read the whole store.
  period: (_, { query }) => (query.q ? 30_000 : 2000),
  render({ rows: runs, has_more }, route, shell) {
    const { status, q, before } = route.query;
    const none =
      status || q || before
        ? empty("No run matches", "Try another status, or fewer letters.")
        : empty(
            "No runs yet",
            "In an empty folder, make a swarm and run it.",
            "skep init",
            "skep run",
          );
    return [
      heading(
        "Runs",
        shell.roles.includes("submit") &&
          h("a.button.primary", { href: to(["start"]) }, "Start a run"),
      ),
      h(
        "div.row.filters",
        {},
        tabs(route, "status", FILTERS, "before"),
        search(route, "Search ids and swarms", "before"),
      ),
      runs.length ? table(["Run", "Status", "~Swarm", "Started", "~Took"], runs.map(row)) : none,
      pager({
        Newest: !!before && vary(route, { before: null }),
        Older: has_more && vary(route, { before: runs.at(-1)?.run }),
      }),
    ];
  },
};
