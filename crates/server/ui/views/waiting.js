// All that waits for a person: the questions of runs, and the messages that the judge has held.

import { api } from "../api.js";
import { h } from "../dom.js";
import { handle } from "../format.js";
import { empty, form, heading, mark, pager, shown, when } from "../parts.js";
import { to, vary } from "../route.js";

/** Enter makes a new line in it, and so answers nothing by accident. @param {string} label */
const note = (label) =>
  h("textarea", { name: "note", rows: 1, placeholder: label, "aria-label": label });

/** @param {Asked} it @param {Shell} shell */
export function question(it, shell) {
  const answer = async (
    /** @type {Record<string, string>} */ fields,
    /** @type {string} */ button,
  ) => {
    const approved = button === "yes";
    await api.post(["runs", it.run, "answer"], {
      id: it.id,
      approved,
      note: fields.note || null,
    });
    return `${approved ? "Approved" : "Rejected"} ${it.task} of ${it.run}.`;
  };
  return h(
    "article.card.asks.stack",
    { key: `${it.run} ${it.id}` },
    h(
      "p.line.faint",
      {},
      mark("waiting"),
      h("span", {}, h("a", { href: to(["runs", it.run]) }, it.run), ` · ${it.swarm} · ${it.task}`),
    ),
    h("p.prose.lead", {}, it.question),
    it.args &&
      h(
        "div",
        {},
        h("p.faint", {}, "A yes calls ", h("code", {}, it.agent), " with"),
        shown(it.args),
      ),
    shell.roles.includes("approve")
      ? form(
          "form.row",
          answer,
          note("A note to send back"),
          it.args?.is_cut
            ? h("span.faint", {}, "Too long to approve here: read it with skep runs show.")
            : h("button.primary", { value: "yes" }, "Approve"),
          h("button.danger", { value: "no" }, "Reject"),
        )
      : h("p.faint", {}, "Answering takes a token with the role approve."),
  );
}

/** @param {Hold} it */
function why({ categories, reason }) {
  if (reason === "judge_unavailable") return "The judge’s model gave no verdict.";
  return categories.length ? `${categories.join(", ")}: ${reason}` : reason;
}

/** @param {Hold} it */
function hold(it) {
  const decide = async (
    /** @type {Record<string, string>} */ fields,
    /** @type {string} */ button,
  ) => {
    const isRefused = button === "refuse";
    const errand = isRefused
      ? { refuse: { id: it.id, reason: fields.note || "no reason was given" } }
      : { release: { id: it.id, redacted: button === "redacted" } };
    await api.post(["relay"], errand);
    return isRefused ? "Refused. Its sender has been told." : "Released.";
  };
  return h(
    "article.card.asks.stack",
    { key: it.id },
    h(
      "p.line.faint",
      {},
      mark("waiting"),
      h(
        "span",
        {},
        `Held by the judge · ${handle(it.from)} → ${it.to.map(handle).join(", ")} · `,
        when(it.created_at),
      ),
    ),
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

/** A run that was answered elsewhere, and that no process has taken up. @param {string} run @param {Shell} shell */
export const stalled = (run, shell) =>
  h(
    "article.card.asks.row",
    { key: run },
    mark("waiting"),
    h(
      "span.prose",
      {},
      h("a", { href: to(["runs", run]) }, run),
      " has its answer, and goes on when it is resumed.",
    ),
    h("span.gap"),
    shell.roles.includes("admin") &&
      form(
        "form",
        () => api.post(["runs", run, "resume"]).then(() => `Resumed ${run}.`),
        h("button.primary", {}, "Resume"),
      ),
  );

/** @type {View<{questions: Asked[], answered: string[], problems: string[], more_before: string | null, holds: Hold[]}>} */
export const waiting = {
  title: () => "Waiting for you",
  load: ({ query }) => api.get(["waiting"], { before: query.before }),
  render: ({ questions, answered, problems, more_before, holds }, route, shell) => [
    heading("Waiting for you"),
    problems.map((it) => h("p.callout.heed", {}, it)),
    holds.map(hold),
    questions.map((it) => question(it, shell)),
    answered.map((it) => stalled(it, shell)),
    !(holds.length + questions.length + answered.length) &&
      !more_before &&
      empty(
        "Nothing waits for you",
        "Held messages come here, and so does a step with a question, such as:",
        "check: { ask: Send the report? }",
      ),
    pager({
      Newest: !!route.query.before && vary(route, { before: null }),
      Older: !!more_before && vary(route, { before: more_before }),
    }),
  ],
};
