// The servers of a cluster.

import { v1 } from "../api.js";
import { h } from "../dom.js";
import { ago } from "../format.js";
import { badge, empty, heading, table } from "../parts.js";

/** A file with its folder. @param {string} path */
const shortPath = (path) => path.split("/").slice(-2).join("/");

/** @param {ClusterNode} it */
const row = (it) => [
  [h("strong", {}, it.id), h("div.faint", {}, `${it.host}, process\u00a0${it.pid}`)],
  [badge(it.state), it.state === "lost" && h("div.faint", {}, ago(it.heard))],
  `${it.slots - it.free}\u00a0of\u00a0${it.slots}`,
  it.runs.toLocaleString(),
  it.workers.length.toLocaleString(),
  it.swarms.map(({ name, lacks }) =>
    h("div", { title: name }, shortPath(name), lacks && h("div.bad", {}, `lacks ${lacks}`)),
  ),
  [it.url, h("div.faint", {}, `skep ${it.version}`)],
];

/** @type {View<ClusterNode[]>} */
export const nodes = {
  title: () => "Nodes",
  load: () => v1.get(["nodes"]),
  render: (data) => [
    heading("Nodes"),
    data.length
      ? table(["Node", "State", "Tasks", "Runs", "~Workers", "~Swarms", "~Address"], data.map(row))
      : empty(
          "No cluster is running",
          "Servers that share a PostgreSQL database share their work, and take over for each other.",
          "SKEP_STORE=postgres://USER:PASSWORD@HOST/DATABASE skep serve",
        ),
  ],
};
