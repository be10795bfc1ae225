// Where the focus and the view go after the page has been drawn.

/** The address that was last drawn. */
let address = "";
/** What a panel was opened from. @type {Element | null} */
let opener = null;
/** The elements of the class `fresh` that have been brought into view. @type {WeakSet<Element>} */
const greeted = new WeakSet();

/**
 * Keeps the focus where the work is: in a panel that has opened, back where that was opened from, or
 * else at the heading.
 * @param {boolean} hasMoved @param {Element | null} hadFocus @param {Element | null} wasOpen
 */
export function guide(hasMoved, hadFocus, wasOpen) {
  const panel = document.querySelector(".panel");
  /** @type {HTMLElement | null} */
  let next = hasMoved || !hadFocus?.isConnected ? document.querySelector("h1") : null;
  if (panel && panel !== wasOpen) {
    if (!wasOpen?.contains(hadFocus)) opener = hadFocus;
    next = /** @type {HTMLElement} */ (panel);
  } else if (wasOpen && !panel && opener?.isConnected) {
    next = /** @type {HTMLElement} */ (opener);
  }
  next?.focus({ preventScroll: true });
  for (const fresh of document.querySelectorAll(".fresh")) {
    if (greeted.has(fresh)) continue;
    greeted.add(fresh);
    fresh.scrollIntoView({ block: "center" });
    fresh.querySelector("button")?.focus({ preventScroll: true });
  }
  if (address === location.hash) return;
  address = location.hash;
  const field = document.querySelector("input[type=search]");
  if (field instanceof HTMLInputElement && field !== document.activeElement)
    field.value = field.defaultValue;
  const graph = document.querySelector(".graph");
  const urgent = ["[aria-current]", ".failed", ".waiting", ".running"]
    .map((it) => graph?.querySelector(it))
    .find(Boolean);
  if (
    graph &&
    urgent instanceof HTMLElement &&
    (hasMoved || urgent.offsetLeft + urgent.offsetWidth > graph.scrollLeft + graph.clientWidth)
  ) {
    graph.scrollTo(
      urgent.offsetLeft - (graph.clientWidth - urgent.offsetWidth) / 2,
      urgent.offsetTop - graph.clientHeight / 2,
    );
  }
}
