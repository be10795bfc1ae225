// All that waits for a person: the questions of runs, and the messages that the judge has held.

import { api } from "../api.js";
import { h } from "../dom.js";
import { empty, form, heading, mark, note, pager, shown } from "../parts.js";
import { hold } from "../relay.js";
import { to, vary } from "../route.js";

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
    holds.map((it) => hold(it, (verb, params) => api.post(["relay"], { [verb]: params }))),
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
