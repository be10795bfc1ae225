// The panel beside a run: one task, or the tasks of a step that has many.

import { h } from "../dom.js";
import { count, dollars, duration, spent, took } from "../format.js";
import { badge, facts, mark, outcome, pager, section, shown, tabs } from "../parts.js";
import { to, vary } from "../route.js";
import { shares } from "./graph.js";

/** As many as the server sends at once. */
const TASKS = 50;

/** @param {string} title @param {Piece | undefined} piece @param {string} close @param {Child[]} content */
const panel = (title, piece, close, ...content) =>
  h(
    "aside.card.panel",
    { key: title, "aria-label": title, tabindex: -1 },
    h(
      "header.row",
      {},
      h("h2", {}, title),
      piece && badge(outcome(piece)),
      piece?.note && badge(piece.note),
      h("span.gap"),
      h("a.close", { href: close, "aria-label": "Close" }, "✕"),
    ),
    piece?.remark &&
      h(`p.callout.${piece.standing === "failed" ? "bad" : "heed"}`, {}, piece.remark),
    content,
  );

/** @param {Piece[]} tasks @param {Route} route */
const list = (tasks, route) =>
  h(
    "ul.list",
    {},
    tasks.map((it) =>
      h(
        "li",
        {},
        h(
          "a.line",
          { href: vary(route, { task: it.task }) },
          mark(it.standing),
          h("span", {}, it.name),
          h("span.faint", {}, it.doer),
          h("span.took", {}, took(it)),
        ),
        it.remark && h("p.faint.clipped", {}, it.remark),
      ),
    ),
  );

/** @param {Piece | undefined} step @param {Page} page @param {Route} route */
export function stepPanel(step, { tasks, total }, route) {
  const skip = Number(route.query.skip ?? 0);
  const tally = Object.entries(step?.counts ?? {}).map(
    ([standing, number]) => `${number.toLocaleString()} ${standing}`,
  );
  return panel(
    step?.name ?? "Step",
    step,
    vary(route, { step: null, only: null, skip: null }),
    step?.counts && [shares(step.counts), h("p.faint", {}, tally.join(", "))],
    step?.counts &&
      tabs(
        route,
        "only",
        { "": "All", failed: "Failed", running: "Running", slowest: "Slowest" },
        "skip",
      ),
    tasks.length
      ? list(tasks, route)
      : h("p.faint", {}, route.query.only ? "There are none." : "No task of it has begun."),
    total > TASKS &&
      h("p.faint", {}, `${skip + 1} to ${skip + tasks.length} of ${count(total, "task")}`),
    pager({
      Previous: skip > 0 && vary(route, { skip: Math.max(0, skip - TASKS) }),
      Next: skip + TASKS < total && vary(route, { skip: skip + TASKS }),
    }),
  );
}

/** Where a value came from. @param {Source} it @param {Route} route */
function source(it, route) {
  const owner = it.space ? { space: it.space } : { run: route.path[1] };
  const href =
    it.step !== null &&
    vary(route, {
      scope: it.scope || null,
      task: it.task,
      step: it.task === null ? it.step : null,
      only: null,
      skip: null,
    });
  return h(
    "li.line",
    {},
    h("code", {}, it.name),
    it.by && h("span", {}, "from ", href ? h("a", { href }, it.by) : it.by),
    it.key && h("a", { href: to(["context"], { ...owner, key: it.key }) }, "history"),
  );
}

/** @param {Detail} it @param {Route} route */
export function taskPanel(it, route) {
  const { timeout_ms, reads, writes } = it.constraints;
  const attempt = (/** @type {Detail["tries"][0]} */ each) =>
    h(
      "li",
      {},
      h(
        "span.line",
        {},
        mark(each.standing),
        h("span", {}, `${each.standing}, from ${new Date(each.started).toLocaleTimeString()}`),
        h("span.took", {}, took(each)),
      ),
      each.error && h("p.faint.prose", {}, each.error),
    );
  return panel(
    it.address,
    it,
    vary(route, { task: null }),
    facts({
      Agent: it.doer,
      Took: took(it),
      Tokens: spent(it.tokens),
      Cost: it.cost && dollars(it.cost),
      Data: it.is_private && "private",
    }),
    it.child !== null &&
      h("a.button", { href: to(route.path, { scope: it.child }) }, "Open its swarm"),
    !!spent(it.tokens) &&
      h(
        "a.button",
        { href: to(["transcript"], { run: route.path[1], task: it.address }) },
        "Transcript",
      ),
    it.progress && section("Progress", shown(it.progress)),
    it.result && section("Result", shown(it.result)),
    it.description && section("Task", h("p.prose", {}, it.description)),
    it.args && section("Arguments", shown(it.args)),
    it.sources.length > 0 &&
      section(
        "Made from",
        h(
          "ul.list",
          {},
          it.sources.map((each) => source(each, route)),
        ),
      ),
    it.tries.length > 0 &&
      section(count(it.attempts, "attempt"), h("ul.list", {}, it.tries.map(attempt))),
    it.requests.length > 0 && section("It asked for", list(it.requests, route)),
    section(
      "Capsule",
      facts({
        Timeout: !!timeout_ms && duration(timeout_ms),
        Reads: reads.join(", "),
        Writes: writes.join(", "),
        "Idempotency key": h("code", {}, it.idempotency_key),
      }),
    ),
  );
}
