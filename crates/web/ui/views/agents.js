// How the agents have fared in the latest runs, the workers that have joined, and the catalogue.

import { api, v1 } from "../api.js";
import { h } from "../dom.js";
import { count, duration } from "../format.js";
import { badge, empty, heading, search, section, table, tabs } from "../parts.js";

const [BARS, BAR_WIDTH, BAR_HEIGHT] = [30, 5, 26];
const OFFERS = 100;

/** @param {Tally[]} tallies @returns {Tally} */
function sum(tallies) {
  const total = (/** @type {Exclude<keyof Tally, "at">} */ field) =>
    tallies.reduce((all, it) => all + it[field], 0);
  const slowest_ms = Math.max(...tallies.map((it) => it.slowest_ms));
  return {
    at: tallies[0].at,
    tasks: total("tasks"),
    failed: total("failed"),
    running: total("running"),
    queued: total("queued"),
    total_ms: total("total_ms"),
    slowest_ms,
  };
}

/** @param {Tally} it */
const mean = (it) => it.total_ms / (it.tasks || 1);

/** Oldest first. A bar's height is the mean time, and a red one has failures. @param {Tally[]} tallies */
function trend(tallies) {
  const size = Math.ceil(tallies.length / BARS);
  const groups = Array.from({ length: Math.ceil(tallies.length / size) }, (_, at) =>
    sum(tallies.slice(at * size, (at + 1) * size)),
  );
  const top = Math.max(...groups.map(mean)) || 1;
  const bar = (/** @type {Tally} */ it, /** @type {number} */ at) => {
    const height = Math.max(3, (BAR_HEIGHT * mean(it)) / top);
    const words = `${new Date(it.at).toLocaleString()}: ${count(it.tasks, "attempt")}, ${it.failed} failed, mean ${duration(mean(it))}`;
    return h(
      `rect.${it.failed ? "bad" : "faint"}`,
      { x: at * BAR_WIDTH, y: BAR_HEIGHT - height, width: BAR_WIDTH - 1, height, rx: 1 },
      h("title", {}, words),
    );
  };
  return h(
    "svg.trend",
    {
      width: BARS * BAR_WIDTH,
      height: BAR_HEIGHT,
      role: "img",
      "aria-label": "Time and failures, run by run",
    },
    groups.map(bar),
  );
}

/** @param {Health["agents"][0]} it */
function row({ swarm, agent, tallies }) {
  const [all, last] = [sum(tallies), tallies.findLast((it) => it.tasks)];
  const health = !last
    ? all.running
      ? "running"
      : "pending"
    : last.failed === last.tasks
      ? "failing"
      : all.failed
        ? "unsteady"
        : "healthy";
  return [
    [h("strong.name", {}, agent), h("div.faint", {}, swarm)],
    badge(health),
    `${all.running.toLocaleString()} / ${all.queued.toLocaleString()}`,
    all.tasks.toLocaleString(),
    all.failed > 0 ? h("span.bad", {}, all.failed.toLocaleString()) : "0",
    all.tasks > 0 && duration(mean(all)),
    all.tasks > 0 && duration(all.slowest_ms),
    trend(tallies),
  ];
}

/** @param {Health} health @param {Joined[]} workers @param {Shell} shell */
const activity = (health, workers, shell) => [
  section(
    health.runs ? `In the latest ${count(health.runs, "run")}` : "In the latest runs",
    health.agents.length
      ? table(
          [
            "Agent",
            "Health",
            "~Running / queued",
            "~Attempts",
            "Failed",
            "Mean",
            "~Slowest",
            "~Over time",
          ],
          health.agents.map(row),
        )
      : empty("No agent has had a task", "Run a swarm, and its agents show here.", "skep run"),
  ),
  section(
    "Remote workers",
    workers.length
      ? table(
          ["Worker", "Serves", "~Tags", "Tasks"],
          workers.map((it) => [
            h("strong.name", {}, it.id),
            it.serves.join(", "),
            it.tags.join(", "),
            `${it.running} of ${it.concurrency}`,
          ]),
        )
      : shell.serves
        ? empty(
            "None has joined",
            "Declare an agent as remote, and start its worker with a token:",
            "skep tokens create lab --role worker --agent NAME",
            `SKEP_URL=${location.origin} SKEP_TOKEN=… python3 agent.py`,
          )
        : empty("They join a server", "Its own dashboard lists them.", "skep serve"),
  ),
];

/** @typedef {{agent: string, description?: string, swarm: string}} Offer */

/** @param {Offer[]} offers @param {Route} route */
const catalogue = (offers, route) => [
  offers.length
    ? table(
        ["Agent", "What it does", "~Swarm"],
        offers
          .slice(0, OFFERS)
          .map((it) => [
            h("strong.name", {}, it.agent),
            h("span.prose", {}, it.description),
            it.swarm,
          ]),
      )
    : empty(
        route.query.q ? "Nothing was found" : "No swarm is loaded",
        "The catalogue is that of the swarms which you name.",
        "skep ui path/to/swarm",
      ),
  offers.length > OFFERS &&
    h(
      "p.faint",
      {},
      `These are the first ${OFFERS} of ${offers.length.toLocaleString()}. Search for the others.`,
    ),
];

/** @type {View<{offers: Offer[]} | {health: Health, workers: Joined[]}>} */
export const agents = {
  title: () => "Agents",
  async load({ query }) {
    if (query.view !== "catalogue")
      return { health: await api.get(["health"]), workers: await v1.get(["workers"]) };
    const offered = async (/** @type {Swarm} */ { name }) =>
      (await v1.get(["swarms", name, "agents"], { query: query.q })).map(
        (/** @type {Offer} */ it) => ({ ...it, swarm: name }),
      );
    return { offers: (await Promise.all((await v1.get(["swarms"])).map(offered))).flat() };
  },
  period: (data) => ("offers" in data ? 60_000 : 3000),
  render: (data, route, shell) => [
    heading("Agents"),
    h(
      "div.row.filters",
      {},
      tabs(route, "view", { "": "Health", catalogue: "Catalogue" }, "q"),
      "offers" in data && search(route, "Search by need"),
    ),
    "offers" in data ? catalogue(data.offers, route) : activity(data.health, data.workers, shell),
  ],
};
