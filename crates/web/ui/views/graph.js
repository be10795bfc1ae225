// A run's steps from left to right, each after those whose values it reads.

import { h } from "../dom.js";
import { hasEnded, took } from "../format.js";
import { mark, outcome, tone } from "../parts.js";

const [WIDTH, HEIGHT, ACROSS, DOWN, MARGIN] = [160, 62, 38, 16, 18];

/** The column of each piece. An edge that would close a cycle is passed over. @param {Piece[]} pieces */
function columns(pieces) {
  /** @type {number[]} */
  const depths = [];
  /** @param {number} at @returns {number} */
  const depth = (at) => {
    if (depths[at] === undefined) {
      depths[at] = -1;
      depths[at] = Math.max(-1, ...pieces[at].after.map(depth)) + 1;
    }
    return depths[at];
  };
  return pieces.map((_, at) => depth(at));
}

/** @typedef {{height: number, after: Spot[], x: number, y: number}} Spot A piece, or where an edge passes a column. Its `y` is its middle. */

/** Each column is centred, and ordered by where its edges come from. @param {Piece[]} pieces */
function layout(pieces) {
  const depths = columns(pieces);
  /** @type {Spot[][]} */
  const members = [];
  const add = (
    /** @type {number} */ column,
    /** @type {number} */ height,
    /** @type {Spot[]} */ after,
  ) => {
    const spot = { height, after, x: MARGIN + column * (WIDTH + ACROSS), y: 0 };
    (members[column] ??= []).push(spot);
    return spot;
  };
  const spots = depths.map((column) => add(column, HEIGHT, []));
  // All the edges from one piece share a lane through the columns that they pass.
  const lanes = spots.map((spot) => [spot]);
  pieces.forEach((piece, to) => {
    for (const from of piece.after) {
      const [lane, passed] = [lanes[from], Math.max(0, depths[to] - depths[from] - 1)];
      while (lane.length <= passed) lane.push(add(depths[from] + lane.length, 0, lane.slice(-1)));
      spots[to].after.push(lane[passed]);
    }
  });
  const tall = (/** @type {Spot[]} */ column) =>
    column.reduce((sum, it) => sum + it.height + DOWN, -DOWN);
  const pull = (/** @type {Spot} */ { after }) =>
    after.reduce((sum, it) => sum + it.y, 0) / (after.length || 1);
  const height = Math.max(...members.map(tall).filter(Boolean)) + 2 * MARGIN;
  members.forEach((column) => {
    let top = (height - tall(column)) / 2;
    for (const spot of column.sort((a, b) => pull(a) - pull(b))) {
      spot.y = top + spot.height / 2;
      top += spot.height + DOWN;
    }
  });
  return {
    spots,
    all: members.flat(),
    width: members.length * (WIDTH + ACROSS) - ACROSS + 2 * MARGIN,
    height,
  };
}

/** @param {Spot} from @param {Spot} to */
function edge(from, to) {
  const x = from.x + WIDTH;
  const onward = to.height ? "" : `h${WIDTH}`;
  return h("path", {
    d: `M${x} ${from.y}C${x + ACROSS / 2} ${from.y} ${to.x - ACROSS / 2} ${to.y} ${to.x} ${to.y}${onward}`,
  });
}

/** How many tasks stand where, as a bar. @param {Record<string, number>} counts */
export const shares = (counts) =>
  h(
    "span.shares",
    {},
    Object.entries(counts).map(([standing, count]) =>
      h(`span.${tone(standing)}`, { style: { flexGrow: count }, title: `${count} ${standing}` }),
    ),
  );

/** @param {Piece} piece @param {boolean} isOver */
function caption({ counts, doer, attempts, note, standing }, isOver) {
  if (isOver && standing === "pending") return "never started";
  if (!counts)
    return [doer, note ?? (attempts > 1 && `${attempts} tries`)].filter(Boolean).join(" · ");
  const { succeeded = 0, skipped = 0, failed = 0 } = counts;
  const all = Object.values(counts).reduce((sum, count) => sum + count, 0);
  return `${(succeeded + skipped).toLocaleString()} of ${all.toLocaleString()}${failed ? `, ${failed.toLocaleString()} failed` : ""}`;
}

/** @param {Overview} run @param {(piece: Piece) => object} link */
export function graph({ pieces, status }, link) {
  const { spots, all, width, height } = layout(pieces);
  const node = (/** @type {Piece} */ piece, /** @type {number} */ at) => {
    const style = {
      left: `${spots[at].x}px`,
      top: `${spots[at].y - HEIGHT / 2}px`,
      width: `${WIDTH}px`,
      height: `${HEIGHT}px`,
    };
    return h(
      `a.node.${piece.standing}.${piece.counts ? "many" : ""}`,
      { ...link(piece), style, title: [piece.name, piece.remark].filter(Boolean).join(": ") },
      h("span.line", {}, mark(outcome(piece)), h("strong", {}, piece.name)),
      h(
        "span.line.faint",
        {},
        h("span", {}, caption(piece, hasEnded(status))),
        !piece.counts?.failed && h("span.took", {}, took(piece)),
      ),
      piece.counts && shares(piece.counts),
    );
  };
  return h(
    "div.card.graph",
    {},
    h(
      "div",
      { style: { width: `${width}px`, height: `${height}px` } },
      h(
        "svg",
        { width, height, "aria-hidden": "true" },
        all.map((to) => to.after.map((from) => edge(from, to))),
      ),
      pieces.map(node),
    ),
  );
}
