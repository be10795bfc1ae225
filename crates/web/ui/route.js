// Every view has an address, after the `#`.

import { spell } from "./api.js";

/** @returns {Route} */
export function current() {
  const address = new URL(location.hash.replace(/^#\/*/, "./"), "http://page/");
  const decode = (/** @type {string} */ segment) =>
    new URLSearchParams(`it=${segment.replaceAll("+", "%2B").replaceAll("&", "%26")}`).get("it") ??
    "";
  const path = address.pathname.split("/").filter(Boolean).map(decode);
  return { path, query: Object.fromEntries(address.searchParams) };
}

/** @param {(string | number)[]} path @param {import("./api.js").Query} query */
export const to = (path, query = {}) => `#/${spell(path, query)}`;

/** The same view, with some of its query changed. @param {Route} route @param {import("./api.js").Query} changes */
export const vary = (route, changes) => to(route.path, { ...route.query, ...changes });

/** Has the page load its data again, and clear away what has left its lists. */
export const refresh = () => dispatchEvent(new Event("refresh"));

/** Says how an action went. @param {Notice} notice */
export const announce = (notice) => dispatchEvent(new CustomEvent("announce", { detail: notice }));
