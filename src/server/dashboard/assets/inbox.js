// The page of approvals, across runs.

import { pathOf, Resource } from "./api.js";
import { approvals } from "./approvals.js";
import { h } from "./dom.js";
import { plural } from "./format.js";
import { linkToRun } from "./route.js";
import { card, empty, loading, problem } from "./widgets.js";

const MOST_RUNS = 10;

/** @implements {Page} */
export class InboxPage {
  /** @type {Map<string, Resource<Overview>>} */
  #shown = new Map();
  #list;

  /** @param {Resource<RunList>} list */
  constructor(list) {
    this.#list = list;
  }

  title = () => "Inbox";

  #waiting = () => this.#list.value?.runs.filter((run) => run.waiting > 0) ?? [];

  async load() {
    await this.#list.load("runs");
    const waiting = new Set(
      this.#waiting()
        .map(({ run }) => run)
        .reverse(),
    );
    for (const run of this.#shown.keys()) if (!waiting.has(run)) this.#shown.delete(run);
    // New ones go last, so that nothing moves under the pointer.
    for (const run of waiting) {
      if (this.#shown.size < MOST_RUNS && !this.#shown.has(run))
        this.#shown.set(run, new Resource());
    }
    await Promise.all([...this.#shown].map(([run, overview]) => overview.load(pathOf(run))));
  }

  view() {
    const [waiting, all] = [this.#waiting(), this.#list.value];
    const cards = [...this.#shown].map(([run, { value, error }]) => {
      const beside = [h("a.mono", { href: linkToRun(run) }, run)];
      const head = { id: `run-${run}`, title: value?.title ?? run, beside };
      return (
        value?.waiting !== 0 && card(head, problem(error), value ? approvals(value) : loading())
      );
    });
    const more = waiting.length - MOST_RUNS;
    return [
      h("h1", {}, "Inbox"),
      !all && !this.#list.error && loading(),
      all &&
        !waiting.length &&
        empty(
          "Nothing waits for you",
          "Edits, commands and questions that need a yes show up here.",
        ),
      h("div.stack", {}, cards),
      more > 0 && h("p.muted", {}, `${plural(more, "more run")} will show as these are answered.`),
    ];
  }
}
