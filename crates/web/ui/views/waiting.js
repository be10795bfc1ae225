// All that waits for a person: the questions of runs, agents' requests, and the messages that the judge holds.

import { api, keepDigits } from "../api.js";
import { h } from "../dom.js";
import { count } from "../format.js";
import {
  empty,
  form,
  heading,
  hiddenCharacters,
  mark,
  note,
  pager,
  shown,
  steady,
  when,
} from "../parts.js";
import { hold } from "../relay.js";
import { to, vary } from "../route.js";
import { field, given } from "./fields.js";
import { mail } from "./swarm.js";

/** As many held messages as the server sends at once. */
const HOLDS = 50;

/** Says that an answer or a cancellation is stored, and why it has no effect yet. @param {string} done @param {Stored} stored @returns {Notice} */
export const storedNotice = (done, { delay }) =>
  delay
    ? {
        text: `${done} That is stored, and takes effect when the run is resumed: ${delay}`,
        tone: "heed",
      }
    : { text: done, tone: "good" };

/** @param {Asked} it @param {Shell} shell */
export function question(it, shell) {
  /** @type {Fields | null} */
  const wanted = it.form && JSON.parse(it.form, keepDigits);
  const answer = async (
    /** @type {Record<string, string>} */ fields,
    /** @type {string} */ button,
    /** @type {HTMLFormElement} */ element,
  ) => {
    const approved = button === "yes";
    const stored = await api.post(["runs", it.run, "answer"], {
      id: it.id,
      approved,
      note: fields.note || null,
      ...(approved && wanted && given(wanted, element)),
    });
    return storedNotice(`${approved ? "Approved" : "Rejected"} ${it.task} of ${it.run}.`, stored);
  };
  return h(
    "article.card.asks.stack",
    { key: JSON.stringify(it) },
    h(
      "p.line.faint",
      {},
      mark("waiting"),
      h(
        "span",
        {},
        h("a", { href: to(["runs", it.run]) }, it.run),
        ` · ${it.swarm} · ${it.task} · `,
        when(it.since),
        it.until && ` · open until ${new Date(it.until).toLocaleString()}`,
      ),
    ),
    hiddenCharacters(it.question, it.args?.text ?? ""),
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
          "form.stack",
          answer,
          wanted && it.args && h("p.faint", {}, "You may change:"),
          wanted &&
            Object.entries(wanted.properties).map(([name, schema]) =>
              field(
                name,
                schema,
                schema.default === undefined && !!wanted.required?.includes(name),
              ),
            ),
          h(
            "div.row",
            {},
            note("A note to send back"),
            it.args?.is_cut
              ? h("span.faint", {}, "Too long to approve here: read it with skep runs show.")
              : h("button.primary", { value: "yes" }, "Approve"),
            h("button.danger", { value: "no", formnovalidate: true }, "Reject"),
          ),
        )
      : h("p.faint", {}, "Answering takes a token with the role approve."),
  );
}

/** A spawned worker's question. @param {WorkerQuestion} it */
function request({ worker, id, question, always, since }) {
  const answer = async (
    /** @type {Record<string, string>} */ fields,
    /** @type {string} */ button,
  ) => {
    const value = button === "always" ? { always: true } : null;
    const answer = { approved: button !== "no", note: fields.note || null, value };
    await api.post(["relay"], { answer: { worker, id, answer } });
    return `${answer.approved ? "Approved" : "Rejected"} the request of ${worker}.`;
  };
  const page = h("a", { href: to(["transcript"], { agent: worker }) }, worker);
  return h(
    "article.card.asks.stack",
    { key: id },
    h("p.line.faint", {}, mark("waiting"), h("span", {}, page, " · ", when(since))),
    hiddenCharacters(question),
    h("p.prose.lead", {}, question),
    form(
      "form.row",
      answer,
      note("A note to send back"),
      h("button.primary", { value: "yes" }, "Approve"),
      always && h("button", { value: "always" }, always),
      h("button.danger", { value: "no" }, "Reject"),
    ),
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

/** Says what waits besides the cards on this page. @param {Waiting} waiting @returns {Child[]} */
function remainder({ unlisted, relay }) {
  const notes = unlisted.map(({ run, count: more }) => [
    h("a", { href: to(["runs", run]) }, run),
    ` has ${count(more, "more question")} on its own page.`,
  ]);
  if (relay && relay.all_requests > relay.requests.length)
    notes.push([
      `${count(relay.all_requests - relay.requests.length, "more request")} will come as you answer these.`,
    ]);
  if (relay && !relay.may_review && relay.all_holds > 0)
    notes.push([
      `The judge holds ${count(relay.all_holds, "message")}. To read and decide, open the link that `,
      h("code", {}, "skep ui"),
      " prints at a terminal.",
    ]);
  else if (relay && relay.all_holds > relay.holds.length)
    notes.push([
      `This page has ${relay.holds.length} of ${count(relay.all_holds, "held message")}.`,
    ]);
  return notes.map((words) => h("p.callout.heed", {}, words));
}

/** @type {View<Waiting>} */
export const waiting = {
  title: () => "Waiting for you",
  load: ({ query }) => api.get(["waiting"], { before: query.before, skip_holds: query.held }),
  render(waiting, route, shell) {
    const { questions, answered, problems, more_before, relay } = waiting;
    const { before } = route.query;
    const skipped = Number(route.query.held ?? 0);
    const cards = [
      ...(relay?.holds ?? []).map((held) =>
        hold(held, (verb, params) => api.post(["relay"], { [verb]: params })),
      ),
      ...(relay?.questions ?? []).map(request),
      ...(relay?.requests ?? []).map((message) => mail(message, !message.require_reply)),
      ...questions.map((asked) => question(asked, shell)),
      ...answered.map((run) => stalled(run, shell)),
    ];
    const notes = [...remainder(waiting), ...problems.map((text) => h("p.callout.heed", {}, text))];
    const isAll = !notes.length && !before && !more_before;
    return [
      heading("Waiting for you"),
      steady(`waiting ${before} ${skipped}`, cards),
      notes,
      !cards.length &&
        (isAll
          ? empty(
              "Nothing waits for you",
              "Held messages and agents’ requests come here, and so does a step with a question, such as:",
              "check: { ask: Send the report? }",
            )
          : h("p.faint", {}, "No run has a question on this page.")),
      pager({
        "Newest runs": !!before && vary(route, { before: null }),
        "Older runs": !!more_before && vary(route, { before: more_before }),
        "Earlier held messages": skipped > 0 && vary(route, { held: Math.max(0, skipped - HOLDS) }),
        "Later held messages": !!relay?.has_more_holds && vary(route, { held: skipped + HOLDS }),
      }),
    ];
  },
};
