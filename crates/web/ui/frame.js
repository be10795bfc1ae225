// The frame around every view: signing in, the navigation, and keeping what is shown up to date.

import { Refusal, token } from "./api.js";
import { h, morph } from "./dom.js";
import { guide } from "./focus.js";
import { empty, form, heading } from "./parts.js";
import { current, to } from "./route.js";

const PERIOD_MS = 2000;
const NOTICE_MS = 6000;

/** The dashboard, or the console. @type {Site<any>} */
let site;

const page = {
  /** What the site shows around every view. @type {unknown} */
  shell: null,
  /** What was last loaded. It is made anew for each drawing. @type {() => Child} */
  content: () => null,
  place: "",
  isCutOff: false,
  /** @type {{text: string, isBad: boolean} | null} */
  notice: null,
  /** When the counts were last loaded. */
  counted: 0,
  turn: 0,
  timer: 0,
};

function navigation() {
  const { section } = site.locate(current());
  const counts = site.counts(page.shell);
  const link = (/** @type {string[]} */ [name, label]) => {
    const count = counts[name] ?? 0;
    return h(
      "a",
      { href: to([name]), "aria-current": name === section && "page" },
      label,
      count > 0 && h("span.count", {}, count > 99 ? "99+" : count),
    );
  };
  return h(
    "nav",
    { "aria-label": "Views" },
    h("span.brand", {}, h("img", { src: "ui/icon.svg", alt: "" }), site.name),
    Object.entries(site.navigation).map(link),
  );
}

async function signOut() {
  const trouble = "skep was not reached, so the token holds until it is revoked or expires.";
  await site.leave().catch(() => notify({ text: trouble, isBad: true }));
  token.drop();
  await update();
}

function signIn() {
  const enter = async (/** @type {Record<string, string>} */ fields) => {
    token.set(fields.token.trim());
    await site.shell().catch((error) => (token.drop(), Promise.reject(error)));
    return "Signed in.";
  };
  return h(
    "div.entrance",
    {},
    h("img", { src: "ui/icon.svg", alt: "" }),
    heading(`Sign in to ${site.name}`),
    empty("Open a fresh link", site.entrance.advice, site.entrance.command),
    site.entrance.takesTokens &&
      form(
        "form.row",
        enter,
        h("input", {
          name: "token",
          type: "password",
          required: true,
          pattern: "[ -~]+",
          placeholder: "Or paste a server’s token",
          "aria-label": "Token",
        }),
        h("button.primary", {}, "Sign in"),
      ),
  );
}

function draw() {
  const { shell, notice, isCutOff } = page;
  const fresh = h(
    "div",
    {},
    !!shell && navigation(),
    h(
      "main",
      {},
      isCutOff &&
        h(
          "p.cut-off",
          { role: "alert" },
          "The connection to skep is lost, so this may be out of date. Trying again…",
        ),
      h("div", { key: page.place }, page.content()),
      !!shell && h("button.leave", { key: "leave", onclick: signOut }, "Sign out"),
    ),
    h(
      "div.notices",
      { key: "notices", role: "status" },
      notice && h(`p.${notice.isBad ? "bad" : "good"}`, {}, notice.text.replaceAll("`", "")),
    ),
  );
  morph(/** @type {Element} */ (document.getElementById("app")), fresh);
}

/** @param {Route} route @returns {Promise<{title: string, content: () => Child, period: number}>} */
async function load(route) {
  const { view } = site.locate(route);
  try {
    if (!token.get()) throw new Refusal(401, "");
    if (!page.shell || Date.now() - page.counted >= PERIOD_MS) {
      [page.shell, page.counted] = [await site.shell(), Date.now()];
    }
    const { shell } = page;
    if (!view) throw new Refusal(404, "there is no such view");
    const data = await view.load(route);
    return {
      title: view.title(route),
      content: () => view.render(data, route, shell),
      period: view.period?.(data, route) ?? PERIOD_MS,
    };
  } catch (error) {
    if (!(error instanceof Refusal)) throw error;
    if (error.status === 401) {
      page.shell = null;
      return { title: "Sign in", content: signIn, period: PERIOD_MS };
    }
    const isGarbled = /^(Failed to deserialize|Cannot parse|Invalid URL)/.test(error.message);
    const above = Object.keys(route.query).length ? route.path : route.path.slice(0, -1);
    const content = () => [
      heading("This cannot be shown"),
      h("p.callout.bad", {}, isGarbled ? "a part of this address makes no sense" : error.message),
      h("a.button", { href: to(above) }, "Go back"),
    ];
    return { title: "Error", content, period: PERIOD_MS };
  }
}

async function update() {
  clearTimeout(page.timer);
  const [turn, route] = [++page.turn, current()];
  const loaded = await load(route).catch(() => null);
  if (turn !== page.turn) return;
  const place = route.path.join("/");
  const hasMoved = loaded && place !== page.place;
  page.isCutOff = !loaded;
  if (loaded) {
    Object.assign(page, { content: loaded.content, place });
    const waiting = page.shell ? site.waiting(page.shell) : 0;
    document.title = `${waiting ? `(${waiting}) ` : ""}${loaded.title} · ${site.name}`;
  }
  page.timer = setTimeout(() => document.hidden || update(), loaded?.period ?? PERIOD_MS / 2);
  const [hadFocus, wasOpen] = [document.activeElement, document.querySelector(".panel")];
  draw();
  if (hasMoved) scrollTo(0, 0);
  if (loaded) guide(!!hasMoved, hadFocus, wasOpen);
}

/** @param {{text: string, isBad: boolean}} notice */
function notify(notice) {
  page.notice = notice;
  draw();
  setTimeout(
    () => page.notice === notice && ((page.notice = null), draw()),
    notice.isBad ? 2 * NOTICE_MS : NOTICE_MS,
  );
}

/** A link to sign in by holds a code, which is traded for a token and leaves the address. */
async function arrive() {
  const [name, code] = current().path;
  if (name === "enter") {
    history.replaceState(null, "", to([Object.keys(site.navigation)[0]]));
    await site
      .enter(code)
      .then(token.set, (error) => token.get() || notify({ text: error.message, isBad: true }));
  }
  await update();
}

addEventListener("hashchange", arrive);
addEventListener("refresh", () => ((page.counted = 0), update()));
addEventListener("announce", (event) => notify(/** @type {CustomEvent} */ (event).detail));
document.addEventListener("visibilitychange", () => document.hidden || update());
addEventListener("keydown", (event) => {
  const field = document.querySelector("input[type=search]");
  if (
    event.key === "/" &&
    field instanceof HTMLElement &&
    !document.activeElement?.matches("input, textarea, select")
  ) {
    event.preventDefault();
    field.focus();
  } else if (event.key === "Escape") {
    const [unfolded, close] = ["details.unfold[open]", ".panel .close"].map((it) =>
      document.querySelector(it),
    );
    if (unfolded) unfolded.removeAttribute("open");
    else if (close instanceof HTMLElement) close.click();
  }
});

/** @template Shell @param {Site<Shell>} chosen */
export function show(chosen) {
  site = chosen;
  arrive();
}
