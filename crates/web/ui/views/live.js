// What a run's agents write and call, as it comes.

import { stream } from "../api.js";
import { h, morph } from "../dom.js";

/** So many tasks are shown, each with so much of the end of its text. */
const [TASKS, CHARACTERS] = [5, 4000];

/** @type {{run: string, reading: AbortController | null, texts: Map<string, string>}} */
let followed = { run: "", reading: null, texts: new Map() };
let isDrawingDue = false;

const draw = () =>
  h(
    "section",
    { key: "live", id: "live", hidden: !followed.texts.size },
    h("h2", {}, "Output"),
    [...followed.texts].map(([task, text]) =>
      h("div", { key: task }, h("p.faint", {}, task), h("pre.prose", { tabindex: 0 }, text)),
    ),
  );

/** @param {string} name @param {{task: string, text?: string, restart?: boolean, tool?: string}} data */
function hear(name, { task, text, restart, tool }) {
  const { texts } = followed;
  const before = restart ? "" : (texts.get(task) ?? "");
  if (name === "delta") texts.set(task, (before + text).slice(-CHARACTERS));
  else if (name === "tool") texts.set(task, `${before && `${before.trimEnd()}\n`}→ ${tool}\n`);
  else return;
  if (texts.size > TASKS) texts.delete([...texts.keys()][0]);
  if (isDrawingDue) return;
  isDrawingDue = true;
  requestAnimationFrame(() => {
    isDrawingDue = false;
    const shown = document.getElementById("live");
    shown?.removeAttribute("hidden");
    if (shown) morph(shown, draw(), true);
  });
}

function stop() {
  followed.reading?.abort();
  followed.reading = null;
}

addEventListener("hashchange", stop);

/** A browser has few connections, so one is kept only while the run works. @param {Overview} overview */
export function liveOutput({ run, status }) {
  if (followed.run !== run) {
    stop();
    followed = { run, reading: null, texts: new Map() };
  }
  if (status === "running" && !followed.reading) {
    const reading = (followed.reading = new AbortController());
    // Each stream begins with the text so far. If one breaks, the next drawing opens another.
    stream(run, reading.signal, (name, data) => {
      if (name === "run") followed.texts.clear();
      if (name === "waiting") reading.abort();
      hear(name, data);
    })
      .catch(() => {})
      .finally(() => followed.reading === reading && stop());
  }
  return draw();
}
