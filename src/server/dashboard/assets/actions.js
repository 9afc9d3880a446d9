// What the user can do to a run, each with a line that says how it went.

import { call, messageOf, pathOf } from "./api.js";
import { h } from "./dom.js";
import { redraw, refresh } from "./signals.js";

const SUCCESS_SHOWS_MS = 8000;
/** A run that stands so goes on only if it is resumed. */
const STOPPED = ["paused", "interrupted", "cancelled", "failed"];

/** @type {Map<string, { text: string, state: "busy" | "done" | "bad" }>} */
const outcomes = new Map();

/**
 * Does `work`, unless the last work of that name is still under way.
 * @param {string} name
 * @param {string} doing what to say meanwhile
 * @param {() => Promise<string>} work gives what to say afterwards
 */
export async function act(name, doing, work) {
  if (isBusy(name)) return;
  outcomes.set(name, { text: doing, state: "busy" });
  redraw();
  try {
    const done = /** @type {const} */ ({ text: await work(), state: "done" });
    outcomes.set(name, done);
    setTimeout(() => outcomes.get(name) === done && outcomes.delete(name), SUCCESS_SHOWS_MS);
  } catch (error) {
    outcomes.set(name, { text: messageOf(error), state: "bad" });
  }
  redraw();
  refresh();
}

/** @param {string} name */
const isBusy = (name) => outcomes.get(name)?.state === "busy";

/** @param {string} name */
export function outcome(name) {
  const { text, state } = outcomes.get(name) ?? {};
  return h("span.outcome", { role: "status", class: state }, text);
}

/**
 * A form's submit handler.
 * @param {(fields: FormData, form: HTMLFormElement) => unknown} handle gets the pressed button too
 */
export const onSubmit = (handle) => (/** @type {SubmitEvent} */ event) => {
  event.preventDefault();
  const form = /** @type {HTMLFormElement} */ (event.target);
  handle(new FormData(form, event.submitter), form);
};

/**
 * A box for a message to one agent, or to all that have yet to finish.
 * @param {string} run
 * @param {string} placeholder
 * @param {string} [agent]
 */
export function sendBox(run, placeholder, agent) {
  const name = `send ${run} ${agent}`;
  const onsubmit = onSubmit((fields, form) =>
    act(name, "Sending…", async () => {
      const text = fields.get("text");
      const sent = await call(`${pathOf(run)}/send`, { text, now: fields.has("now"), agent });
      const { status } = await sent.json();
      // More may have been typed meanwhile.
      if (new FormData(form).get("text") === text) form.reset();
      return STOPPED.includes(status) ? "Stored. It is read when the run goes on." : "Sent.";
    }),
  );
  const onkeydown = (/** @type {KeyboardEvent} */ event) => {
    if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
    event.preventDefault();
    /** @type {HTMLTextAreaElement} */ (event.target).form?.requestSubmit();
  };
  const box = { name: "text", rows: 1, required: "", placeholder, "aria-label": placeholder };
  return h(
    "form.send",
    { key: name, onsubmit },
    h("textarea", { ...box, onkeydown }),
    h(
      "label",
      { title: "Break off the call in flight, rather than wait for the next" },
      h("input", { type: "checkbox", name: "now" }),
      "Interrupt",
    ),
    h("button.primary", {}, "Send"),
    outcome(name),
  );
}

/** Cancel and resume, as far as they apply. @param {RunReport} report */
export function controls({ run, status, lacks, budget_usd }) {
  const name = `control ${run}`;
  /** @type {(verb: string, body: object) => () => Promise<string>} */
  const post = (verb, body) => () => call(`${pathOf(run)}/${verb}`, body).then(() => "");
  const resume = onSubmit((fields) => {
    const budget = fields.get("budget") ? Number(fields.get("budget")) : undefined;
    act(name, "Resuming…", post("resume", { budget }));
  });
  // As with Ctrl+C, the first press lets calls in flight finish, and the second does not.
  const cancel = () =>
    isBusy(name)
      ? act(`abort ${run}`, "", post("cancel", { now: true }))
      : act(name, "Waiting for calls in flight…", post("cancel", {}));
  const budget = { name: "budget", type: "number", min: budget_usd, step: "any", required: "" };
  return [
    outcome(name),
    STOPPED.includes(status) &&
      h(
        "form",
        { onsubmit: resume },
        lacks === "money" && h("label", {}, "New budget, $", h("input", budget)),
        h("button.primary", { id: "resume" }, status === "failed" ? "Retry failures" : "Resume"),
      ),
    ["running", "queued", "waiting", "paused"].includes(status) &&
      h(
        "button.danger",
        { id: "cancel", onclick: cancel },
        isBusy(name) && status === "running" ? "Stop now" : "Cancel",
      ),
  ];
}

/** Buttons that save a step's rows. @type {(run: string, step: string) => View} */
export function downloads(run, step) {
  const name = `download ${run}`;
  // A plain link could not carry the token.
  const save = (/** @type {string} */ format) => async () => {
    const query = new URLSearchParams({ format, step });
    const file = await (await call(`${pathOf(run)}/results?${query}`)).blob();
    const href = URL.createObjectURL(file);
    Object.assign(document.createElement("a"), {
      href,
      download: `${run}-${step}.${format}`,
    }).click();
    setTimeout(() => URL.revokeObjectURL(href), 60_000);
    return "";
  };
  const button = (/** @type {string} */ format) => {
    const onclick = () => act(name, "Preparing…", save(format));
    return h("button", { onclick, "aria-label": `Download ${format}` }, format.toUpperCase());
  };
  const buttons = ["csv", "xlsx", "jsonl"].map(button);
  return h("div.downloads", {}, outcome(name), h("span.muted", {}, "Download all"), buttons);
}
