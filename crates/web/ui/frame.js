// The frame around every view: signing in, the navigation, and keeping what is shown up to date.

import { keepAim } from "./aim.js";
import { Refusal, session } from "./api.js";
import { h, morph } from "./dom.js";
import { guide } from "./focus.js";
import { empty, form, heading } from "./parts.js";
import { current, to } from "./route.js";

const PERIOD_MS = 2000;
/** A view whose data changes all the time is loaded no more often than this. */
const GAP_MS = 500;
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
  /** The content is then hidden and not dropped, so that what was typed is there after signing in. */
  isSignedOut: false,
  /** The next content clears away what has left the lists. */
  tidies: false,
  /** @type {Notice | null} */
  notice: null,
  /** When the counts were last loaded. */
  counted: 0,
  /** The data of a view that will hear of its next change. @type {{hash: string, data: unknown, stop: AbortController} | null} */
  followed: null,
  turn: 0,
  timer: 0,
};

/** The server counts exactly only so far. @param {number} count */
const capped = (count) => (count > 99 ? "99+" : count);

function navigation() {
  const { section } = site.locate(current());
  const counts = site.counts(page.shell);
  const link = (/** @type {string[]} */ [name, label]) => {
    const count = counts[name] ?? 0;
    return h(
      "a",
      { href: to([name]), "aria-current": name === section && "page" },
      label,
      count > 0 && h("span.count", {}, capped(count)),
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
  const text = "skep was not reached, so the sign-in holds there until skep stops.";
  await site.leave().catch(() => notify({ text, tone: "bad" }));
  session.drop();
  Object.assign(page, { content: () => null, place: "" });
  await update();
}

function signIn() {
  const { advice, command, trade } = site.entrance;
  return h(
    "div.entrance",
    { key: "entrance" },
    h("img", { src: "ui/icon.svg", alt: "" }),
    heading(`Sign in to ${site.name}`),
    empty("Open a fresh link", `${advice} A sign-in ends when ${site.name} stops.`, command),
    trade &&
      form(
        "form.row",
        async ({ token }) => {
          session.set(await trade(token.trim()));
          return "Signed in.";
        },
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

/** @param {boolean} tidies */
function draw(tidies = false) {
  const { shell, notice, isCutOff, isSignedOut } = page;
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
      isSignedOut && signIn(),
      h("div", { key: page.place, hidden: isSignedOut }, page.content()),
      !!shell && h("button.leave", { key: "leave", onclick: signOut }, "Sign out"),
    ),
    h(
      "div.notices",
      { key: "notices", role: "status" },
      notice && h(`p.${notice.tone}`, {}, notice.text.replaceAll("`", "")),
    ),
  );
  keepAim(() => morph(/** @type {Element} */ (document.getElementById("app")), fresh, tidies));
}

/**
 * Gives no content if the browser is not signed in.
 * @param {Route} route
 * @returns {Promise<{title: string, content: (() => Child) | null, period: number, data?: unknown}>}
 */
async function load(route) {
  const { view } = site.locate(route);
  try {
    if (!session.get()) throw new Refusal(401, "");
    if (!page.shell || Date.now() - page.counted >= PERIOD_MS) {
      [page.shell, page.counted] = [await site.shell(), Date.now()];
    }
    const { shell } = page;
    if (!view) throw new Refusal(404, "there is no such view");
    const data = page.followed?.data ?? (await view.load(route));
    return {
      data,
      title: view.title(route),
      content: () => view.render(data, route, shell),
      period: view.period?.(data, route) ?? PERIOD_MS,
    };
  } catch (error) {
    if (!(error instanceof Refusal)) throw error;
    if (error.status === 401) {
      page.shell = null;
      return { title: "Sign in", content: null, period: PERIOD_MS };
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

/** Keeps a view's data until it has changed, if the view can hear of that. @param {Route} route @param {unknown} data */
async function follow(route, data) {
  const { view } = site.locate(route);
  if (!view?.changed || page.followed || document.hidden) return;
  const stop = new AbortController();
  page.followed = { hash: location.hash, data, stop };
  const gap = new Promise((done) => setTimeout(done, GAP_MS));
  await Promise.allSettled([view.changed(data, stop.signal), gap]);
  if (!stop.signal.aborted) update();
}

/** A browser has only a few connections to one server, so none is left waiting for nothing. */
function unfollow() {
  page.followed?.stop.abort();
  page.followed = null;
}

/** @param {boolean} isTick Whether only time has passed, so that followed data still holds. */
async function update(isTick = false) {
  clearTimeout(page.timer);
  if (!isTick || page.followed?.hash !== location.hash) unfollow();
  const [turn, route] = [++page.turn, current()];
  const loaded = await load(route).catch(() => null);
  if (turn !== page.turn) return;
  const place = route.path.join("/");
  const hasMoved = !!loaded?.content && place !== page.place;
  const tidies = !!loaded?.content && page.tidies;
  page.isCutOff = !loaded;
  if (loaded) {
    page.isSignedOut = !loaded.content;
    if (loaded.content) Object.assign(page, { content: loaded.content, place, tidies: false });
    const waiting = page.shell ? site.waiting(page.shell) : 0;
    document.title = `${waiting ? `(${capped(waiting)}) ` : ""}${loaded.title} · ${site.name}`;
  }
  if (loaded?.data) follow(route, loaded.data);
  page.timer = setTimeout(() => document.hidden || update(true), loaded?.period ?? PERIOD_MS / 2);
  const [hadFocus, wasOpen] = [document.activeElement, document.querySelector(".panel")];
  draw(tidies);
  if (hasMoved) scrollTo(0, 0);
  if (loaded) guide(hasMoved, hadFocus, wasOpen);
}

/** @param {Notice} notice */
function notify(notice) {
  page.notice = notice;
  draw();
  setTimeout(
    () => page.notice === notice && ((page.notice = null), draw()),
    notice.tone === "good" ? NOTICE_MS : 2 * NOTICE_MS,
  );
}

/** A link to sign in by holds a code, which is traded for a session and leaves the address. */
async function arrive() {
  const [name, code] = current().path;
  if (name === "enter") {
    history.replaceState(null, "", to([Object.keys(site.navigation)[0]]));
    await site
      .enter(code)
      .then(session.set, (error) => session.get() || notify({ text: error.message, tone: "bad" }));
  }
  await update();
}

addEventListener("hashchange", arrive);
addEventListener("refresh", () => {
  Object.assign(page, { counted: 0, tidies: true });
  update();
});
addEventListener("announce", (event) => notify(/** @type {CustomEvent} */ (event).detail));
document.addEventListener("visibilitychange", () => (document.hidden ? unfollow() : update()));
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
