// Keeps a click from landing on a button that has just taken the place of another.

import { announce } from "./route.js";

/** Longer than it takes a person to see that the page has moved, and to hold back. */
const SETTLING_MS = 1000;

/** The buttons that take no click for now, each with the timer that ends this. @type {Map<Element, number>} */
const unsettled = new Map();

/** Where each button that acts is on the screen. @returns {Map<Element, DOMRect>} */
function places() {
  const buttons = [...document.querySelectorAll("form button")];
  return new Map(
    buttons
      .filter((button) => !button.closest("details:not([open])"))
      .map((button) => [button, button.getBoundingClientRect()]),
  );
}

/** @param {DOMRect} one @param {DOMRect} other */
const overlap = (one, other) =>
  one.left < other.right &&
  other.left < one.right &&
  one.top < other.bottom &&
  other.top < one.bottom;

/** @param {Element} button */
function unsettle(button) {
  clearTimeout(unsettled.get(button));
  const settle = () => {
    unsettled.delete(button);
    button.removeAttribute("aria-disabled");
  };
  unsettled.set(button, setTimeout(settle, SETTLING_MS));
}

/** Changes the page, and disables for a moment each button that is then where another was. @param {() => void} change */
export function keepAim(change) {
  const before = places();
  change();
  const after = places();
  const stays = (/** @type {Element} */ button) =>
    before.get(button)?.top === after.get(button)?.top &&
    before.get(button)?.left === after.get(button)?.left;
  for (const [other, vacated] of before) {
    if (stays(other)) continue;
    for (const [button, place] of after)
      if (button !== other && overlap(vacated, place)) unsettle(button);
  }
  for (const button of unsettled.keys()) button.setAttribute("aria-disabled", "true");
}

addEventListener("click", (event) => {
  const button = event.target instanceof Element && event.target.closest("button");
  // A click that a key makes has no `detail`. It follows the focus, which stays with its button.
  if (!button || !event.detail || !unsettled.has(button)) return;
  event.preventDefault();
  announce({ text: "The page moved under the pointer, so that click did nothing.", tone: "heed" });
});
