// Requests to the server, and the token that goes with them.

const TOKEN = "skep-token";
const PATIENCE_MS = 20_000;

/** The server answered, and said no. Any other error means that it was not reached. */
export class Refusal extends Error {
  /** @param {number} status @param {string} message */
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

export const token = {
  get: () => localStorage.getItem(TOKEN),
  set: (/** @type {string} */ secret) => localStorage.setItem(TOKEN, secret),
  drop: () => localStorage.removeItem(TOKEN),
};

/** @typedef {Record<string, string | number | null | undefined>} Query */

/** Each segment stays one segment, whatever it holds. @param {(string | number)[]} path @param {Query} query */
export function spell(path, query) {
  const given = Object.entries(query).filter(([, value]) => value != null && value !== "");
  const search = new URLSearchParams(
    given.map(([name, value]) => [name, String(value)]),
  ).toString();
  return path.map(encodeURIComponent).join("/") + (search && `?${search}`);
}

/** @param {string} address @param {unknown} [body] @returns {Promise<any>} */
async function request(address, body) {
  const response = await fetch(address, {
    method: body === undefined ? "GET" : "POST",
    headers: { Authorization: `Bearer ${token.get()}`, "Content-Type": "application/json" },
    body: JSON.stringify(body),
    signal: AbortSignal.timeout(PATIENCE_MS),
  });
  const text = await response.text();
  const answer = text ? JSON.parse(text) : null;
  if (!response.ok) throw new Refusal(response.status, answer?.message ?? response.statusText);
  return answer;
}

/** @param {string} root */
const under = (root) => ({
  get: (/** @type {(string | number)[]} */ path, /** @type {Query} */ query = {}) =>
    request(`${root}/${spell(path, query)}`),
  post: (/** @type {(string | number)[]} */ path, /** @type {unknown} */ body = {}) =>
    request(`${root}/${spell(path, {})}`, body),
});

/** The dashboard's own routes. */
export const api = under("ui/api");
/** The public ones. */
export const v1 = under("v1");
/** Calls one of a hub's methods. @param {string} method @param {unknown} params */
export const hub = (method, params = {}) => v1.post(["account", method], params);
