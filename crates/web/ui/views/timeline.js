// A run's steps over time. The critical path is the chain that its end waited for.

import { h } from "../dom.js";
import { duration } from "../format.js";
import { mark, outcome, tone } from "../parts.js";

/** @param {Overview} run @param {(piece: Piece) => object} link */
export function timeline({ pieces, now }, link) {
  const began = pieces.filter((it) => it.started);
  const start = (/** @type {Piece} */ it) => Date.parse(it.started ?? now);
  const end = (/** @type {Piece} */ it) => Date.parse(it.ended ?? now);
  const first = Math.min(Date.parse(now), ...began.map(start));
  const span = Math.max(1, ...began.map((it) => end(it) - first));
  const share = (/** @type {number} */ ms) => `${(100 * ms) / span}%`;
  /** When it had work. One that still has is busy until now. @param {Piece} it */
  const stretches = (it) =>
    it.busy.length
      ? it.busy.map(([from, until], at) => [
          Date.parse(from),
          at + 1 < it.busy.length || it.ended ? Date.parse(until) : end(it),
        ])
      : it.started
        ? [[start(it), end(it)]]
        : [];
  const worked = (/** @type {Piece} */ it) =>
    stretches(it).reduce((sum, [from, until]) => sum + until - from, 0);
  const [longest] = began.filter((it) => it.is_critical).sort((a, b) => worked(b) - worked(a));
  const lane = (/** @type {Piece} */ it) =>
    h(
      `a.lane.${it.is_critical ? "critical" : ""}`,
      link(it),
      h(
        "span.line",
        {},
        mark(outcome(it)),
        h("span", {}, it.name),
        it.is_critical && h("span.unseen", {}, ", on the critical path"),
      ),
      h(
        "span.track",
        {},
        stretches(it).map(([from, until]) =>
          h(`span.bar.${tone(outcome(it))}`, {
            style: { left: share(from - first), width: share(until - from) },
          }),
        ),
      ),
      h("span.took", {}, it.started && duration(worked(it))),
    );
  const part = longest && Math.round((100 * worked(longest)) / span);
  return h(
    "div.card.timeline",
    {},
    longest &&
      h(
        "p",
        {},
        "The critical path is in bold. Its longest step is ",
        h("strong", {}, longest.name),
        `, with ${part}% of the time.`,
      ),
    h(
      "div.lane.faint",
      { "aria-hidden": "true" },
      h("span"),
      h(
        "span.axis",
        {},
        ["0", duration(span / 2), duration(span)].map((it) => h("span", {}, it)),
      ),
    ),
    pieces.toSorted((a, b) => start(a) - start(b)).map(lane),
  );
}
