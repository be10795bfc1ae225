// One run: where it stands, its steps, and whichever of them is chosen.

import { api, revision } from "../api.js";
import { h } from "../dom.js";
import { count, dollars, duration, hasEnded, spent, took } from "../format.js";
import {
  badge,
  empty,
  facts,
  form,
  heading,
  pager,
  section,
  shown,
  steady,
  tabs,
  unfold,
  when,
} from "../parts.js";
import { to, vary } from "../route.js";
import { graph } from "./graph.js";
import { liveOutput } from "./live.js";
import { stepPanel, taskPanel } from "./task.js";
import { timeline } from "./timeline.js";
import { question, stalled, storedNotice } from "./waiting.js";

/** As many as the server sends at once. */
const [PIECES, QUESTIONS] = [200, 20];

/** @param {Overview} it */
function actions(it) {
  const post = (/** @type {string} */ verb, body = {}) => api.post(["runs", it.run, verb], body);
  const steps = it.parent ? [] : it.pieces.filter((piece) => piece.step !== null);
  const fork = async (/** @type {Record<string, string>} */ ticked) => {
    const id = await post("fork", { from: Object.values(ticked) });
    location.hash = to(["runs", id]);
    return `Forked ${it.run} as ${id}.`;
  };
  const tick = (/** @type {Piece} */ { name }) =>
    h(
      "label.row",
      { key: name },
      h("input", { type: "checkbox", name: `from ${name}`, value: name }),
      name,
    );
  const canResume = !it.has_owner && it.status === "interrupted";
  return h(
    "div.row",
    {},
    canResume &&
      form("form", () => post("resume").then(() => "Resumed."), h("button.primary", {}, "Resume")),
    steps.length > 0 &&
      unfold(
        "Fork",
        form(
          "form.stack",
          fork,
          h(
            "p",
            {},
            "Starts a new run from the file as it is now. It runs again what failed or changed, and keeps the other results.",
          ),
          h(
            "fieldset",
            {},
            h("legend", {}, "Also run again, with what follows them"),
            steps.map(tick),
          ),
          h("button.primary", {}, "Start the fork"),
        ),
      ),
    !hasEnded(it.status) &&
      unfold(
        "Cancel",
        form(
          "form.stack",
          () => post("cancel").then((stored) => storedNotice("Cancelling.", stored)),
          h("p", {}, "Ends its tasks, and runs the undos of those that succeeded."),
          h("button.danger", {}, "Cancel this run"),
        ),
      ),
  );
}

/** @param {Overview} it @param {Route} route */
function steps(it, route) {
  const { task, step, view } = route.query;
  const from = Number(route.query.from ?? 0);
  /** @param {Piece} piece */
  const link = (piece) => ({
    href: vary(route, {
      task: piece.task,
      step: piece.task === null ? piece.step : null,
      only: null,
      skip: null,
    }),
    "aria-current":
      (piece.task === null ? String(piece.step) === step : String(piece.task) === task) && "true",
  });
  if (!it.pieces.length) return empty("No steps", "This run only works out its result.");
  return [
    view === "timeline" ? timeline(it, link) : graph(it, link),
    it.total > PIECES &&
      h(
        "p.faint",
        {},
        `Steps ${from + 1} to ${from + it.pieces.length} of ${count(it.total, "step")}`,
      ),
    pager({
      "Earlier steps": from > 0 && vary(route, { from: Math.max(0, from - PIECES) }),
      "Later steps": from + PIECES < it.total && vary(route, { from: from + PIECES }),
    }),
  ];
}

/** @param {Wait} wait */
function wait({ task, signal, trigger, key, since, until, usage_limit }) {
  const event = trigger && [
    "waits for the event of ",
    h("code", {}, trigger),
    " with the key ",
    h("code", {}, key),
  ];
  const rest = usage_limit ? `waits for a reset (${usage_limit})` : "sleeps";
  const what = signal ? ["waits for the signal ", h("code", {}, signal)] : event || rest;
  const end = until && `, until ${new Date(until).toLocaleString()}`;
  return h(
    "p.callout.heed",
    { key: `wait ${task}` },
    h("strong", {}, task),
    " ",
    what,
    ` since ${new Date(since).toLocaleString()}`,
    end,
  );
}

/** @param {Overview} overview @param {Route} route @param {Shell} shell */
function questions({ run, status, has_owner, questions, open_questions, waits }, route, shell) {
  const skipped = Number(route.query.asked ?? 0);
  return [
    steady(
      `questions ${skipped}`,
      questions.map((asked) => question(asked, shell)),
      status === "waiting" && !open_questions && !waits.length && !has_owner && stalled(run, shell),
    ),
    open_questions > questions.length &&
      h(
        "p.faint",
        {},
        `This page has ${questions.length} of ${count(open_questions, "open question")}.`,
      ),
    pager({
      "Earlier questions": skipped > 0 && vary(route, { asked: Math.max(0, skipped - QUESTIONS) }),
      "Later questions":
        skipped + QUESTIONS < open_questions && vary(route, { asked: skipped + QUESTIONS }),
    }),
  ];
}

/** @type {View<{seen: string, at: number, parts: [Overview, Page | null, Detail | null]}>} */
export const run = {
  title: ({ path }) => path[1],
  async load({ path, query: { scope, from, step, task, only, skip, asked } }) {
    // This comes first, so that no part is older than it.
    const seen = await revision(path[1]);
    const parts = await Promise.all([
      api.get(path.slice(0, 2), { scope, from, skip_questions: asked }),
      step && !task ? api.get([...path.slice(0, 2), "steps", step], { only, skip }) : null,
      task ? api.get([...path.slice(0, 2), "tasks", task]) : null,
    ]);
    return { seen, at: Date.now(), parts };
  },
  changed: ({ seen, parts: [it] }, signal) => revision(it.run, seen, signal),
  period: ({ parts: [it] }) => (hasEnded(it.status) ? 5000 : 500),
  render({ at, parts: [loaded, page, detail] }, route, shell) {
    // The clock of a run that goes on has moved since it was loaded.
    const since = ["running", "waiting"].includes(loaded.status) ? Date.now() - at : 0;
    const it = { ...loaded, now: new Date(Date.parse(loaded.now) + since).toISOString() };
    const chosen = it.pieces.find((piece) => String(piece.step) === route.query.step);
    const panel = detail ? taskPanel(detail, route) : page && stepPanel(chosen, page, route);
    const back =
      it.parent && to(route.path, { scope: it.parent.scope || null, task: it.parent.task });
    return [
      h("a.back", { href: back ?? to(["runs"]) }, it.parent ? `← ${it.run}` : "← Runs"),
      heading(
        it.parent ? `${it.parent.address} (${it.parent.agent})` : it.run,
        !it.parent && badge(it.status),
        h("span.gap"),
        shell.roles.includes("admin") && actions(it),
      ),
      !it.parent &&
        facts({
          Swarm: it.swarm,
          Started: when(it.started),
          Took:
            it.status !== "interrupted" &&
            took({ started: it.started, ended: hasEnded(it.status) ? it.updated : null }),
          Worked: hasEnded(it.status) && duration(it.worked_ms),
          Tokens: spent(it.tokens),
          Cost: it.model_calls > 0 && dollars(it.cost),
          "Fork of":
            it.forked_from && h("a", { href: to(["runs", it.forked_from]) }, it.forked_from),
          Context: h("a", { href: to(["context"], { run: it.run }) }, "Its keys"),
        }),
      h(
        `div.split.${panel ? "open" : ""}`,
        {},
        h(
          "div",
          {},
          it.goal && h("p.callout", { key: "goal" }, h("strong", {}, "Goal "), it.goal),
          it.error && h("p.callout.bad", { key: "error" }, it.error),
          it.waits.map(wait),
          questions(it, route, shell),
          liveOutput(it),
          h("div.row.filters", {}, tabs(route, "view", { "": "Graph", timeline: "Timeline" })),
          steps(it, route),
          h(
            "div.pair",
            {},
            it.inputs && section("Inputs", shown(it.inputs)),
            it.result && section("Result", shown(it.result)),
            it.summary && section("Summary", h("p.prose", {}, it.summary)),
          ),
        ),
        panel,
      ),
    ];
  },
};
