// What the dashboard and the hub's console both show of a relay.

import { h } from "./dom.js";
import { handle } from "./format.js";
import { form, mark, note, shown, when } from "./parts.js";

/** @type {Record<string, string>} */
const SIDES = { egress: " on its way out", ingress: " on its way in" };

/** @param {Endpoint} it */
export function standing(it) {
  if (it.waking) return "waking";
  if (it.status?.state === "done" && /^exited [^0]/.test(it.status.note ?? "")) return "failed";
  const isTold = it.presence === "online" || it.status?.state === "done";
  return (isTold && it.status?.state) || it.presence;
}

/**
 * Each agent with those below it. A root's `parent` is only a label, unless it is on another machine.
 * @param {Endpoint[]} agents @param {(it: Endpoint) => Child} row
 */
export function tree(agents, row) {
  const isUnder = (/** @type {Endpoint} */ it, /** @type {Endpoint} */ above) =>
    it.parent === above.address &&
    (it.machine !== above.machine || Number(it.depth) > Number(above.depth));
  /** @type {Set<Endpoint>} */
  const drawn = new Set();
  /** @param {Endpoint} it @returns {Child} */
  const branch = (it) => {
    if (drawn.has(it)) return null;
    drawn.add(it);
    const below = agents.filter((each) => isUnder(each, it));
    return h("li", { key: it.id }, row(it), below.length > 0 && h("ul", {}, below.map(branch)));
  };
  const roots = agents.filter((it) => !agents.some((above) => isUnder(it, above)));
  return h("div.card", {}, h("ul.tree", {}, [...roots, ...agents].map(branch)));
}

/** @param {Hold} it */
function why({ categories, reason }) {
  if (reason === "judge_unavailable") return "The judge’s model gave no verdict.";
  const unsaid = categories.filter((it) => !reason.includes(it));
  return unsaid.length ? `${unsaid.join(", ")}: ${reason}` : reason;
}

/** @param {Hold} it @param {(verb: string, params: unknown) => Promise<unknown>} send */
export function hold(it, send) {
  const decide = async (
    /** @type {Record<string, string>} */ fields,
    /** @type {string} */ button,
  ) => {
    const isRefused = button === "refuse";
    if (!isRefused) await send("release", { id: it.id, redacted: button === "redacted" });
    else await send("refuse", { id: it.id, reason: fields.note || "no reason was given" });
    if (!isRefused) return "Released.";
    return it.side === "ingress" ? "Refused." : "Refused. Its sender has been told.";
  };
  return h(
    "article.card.asks.stack",
    { key: it.id },
    h(
      "p.line.faint",
      {},
      mark("waiting"),
      h("span", {}, `Held by the judge${SIDES[it.side] ?? ""} · `, when(it.created_at)),
    ),
    h("p.name", {}, `${handle(it.from)} → ${it.to.map(handle).join(", ")}`),
    h("p.prose.lead", {}, why(it)),
    it.body === undefined
      ? h(
          "p.faint",
          {},
          "To read it and decide, open the link that ",
          h("code", {}, "skep ui"),
          " prints at a terminal.",
        )
      : [
          shown({ text: it.body, is_cut: false }),
          form(
            "form.row",
            decide,
            note("Why, if you refuse it"),
            h("button.primary", { value: "release" }, "Release"),
            it.redaction_kinds.length > 0 && h("button", { value: "redacted" }, "Release redacted"),
            h("button.danger", { value: "refuse" }, "Refuse"),
          ),
        ],
  );
}
