// Talking to the daemon.

import { redraw } from "./signals.js";

/** Kept for this tab alone. */
export const token = {
  get: () => sessionStorage.getItem("token"),
  /** @param {string} value */
  set: (value) => sessionStorage.setItem("token", value),
  wasRefused: false,
};

/**
 * Throws an error whose message is fit to show.
 * @param {string} path
 * @param {object} [body] makes it a POST
 */
export async function call(path, body) {
  const given = token.get();
  const headers = { authorization: `Bearer ${given}`, "content-type": "application/json" };
  const request = body ? { headers, method: "POST", body: JSON.stringify(body) } : { headers };
  const response = await fetch(`api/${path}`, request).catch(() => {
    throw new Error("The daemon does not answer. Is `callsheet serve` still running?");
  });
  if (response.ok) return response;
  // A new token may have been given meanwhile.
  if (response.status === 401 && given === token.get()) {
    sessionStorage.removeItem("token");
    token.wasRefused = true;
  }
  const { error } = await response.json().catch(() => ({}));
  throw new Error(error ?? `The daemon answered ${response.status}.`);
}

/** @param {unknown} error */
export const messageOf = (error) => (error instanceof Error ? error.message : String(error));

/**
 * The latest answer to a GET. It stays on show while the next is fetched, or if that fails.
 * @template T
 */
export class Resource {
  /** @type {T | undefined} */
  value;
  error = "";
  #wanted = "";

  /**
   * Does nothing if it already has this version of this path.
   * @param {string} path
   * @param {unknown} version
   */
  async load(path, version = performance.now()) {
    const wanted = `${path} ${version}`;
    if (wanted === this.#wanted) return;
    this.#wanted = wanted;
    try {
      const value = await (await call(`dashboard/${path}`)).json();
      if (wanted !== this.#wanted) return;
      [this.value, this.error] = [value, ""];
    } catch (error) {
      if (wanted !== this.#wanted) return;
      [this.#wanted, this.error] = ["", messageOf(error)];
    }
    redraw();
  }
}

/** @param {string} run */
export const pathOf = (run) => `runs/${encodeURIComponent(run)}`;
