// The page that lists runs.

import { h } from "./dom.js";
import { ago, count, dollars, plural } from "./format.js";
import { linkToRun, linkWith, route } from "./route.js";
import { badge, empty, linkedRow, loading, progress, table, tabs, tally } from "./widgets.js";

/** @import { Resource } from "./api.js" */

/** @type {Record<string, (run: ListedRun) => boolean>} */
const FILTERS = {
  All: () => true,
  Active: ({ status }) => ["running", "queued", "waiting"].includes(status),
  Trouble: ({ status }) => ["failed", "paused", "interrupted"].includes(status),
};

/** @param {ListedRun} listed */
const row = ({ run, title, command, status, items, cost_usd, started_at_ms, waiting }) =>
  linkedRow(
    run,
    h(
      "td.title",
      {},
      h("a", { href: linkToRun(run) }, title || run),
      h("small.mono", {}, `${command} · ${run}`),
    ),
    h("td", {}, badge(status), waiting > 0 && h("small", {}, plural(waiting, "approval"))),
    h("td.items", {}, progress(items), h("small", {}, tally(items))),
    h("td.number", { class: cost_usd === null && "muted" }, dollars(cost_usd)),
    h("td.number.muted", { title: new Date(started_at_ms).toLocaleString() }, ago(started_at_ms)),
  );

/** @implements {Page} */
export class RunsPage {
  #list;

  /** @param {Resource<RunList>} list */
  constructor(list) {
    this.#list = list;
  }

  title = () => "Runs";

  load = () => this.#list.load("runs");

  view() {
    const { value, error } = this.#list;
    if (!value?.total) {
      const example = h("code", {}, 'callsheet ask "Hello"');
      const none = empty("No runs yet", "Start one, say with ", example, ", and it shows up here.");
      return [h("h1", {}, "Runs"), value ? none : !error && loading()];
    }
    const chosen = route().query.get("show") ?? "All";
    const filters = Object.entries(FILTERS);
    const shown = value.runs.filter(filters.find(([name]) => name === chosen)?.[1] ?? (() => true));
    const choices = tabs(
      "Filter",
      filters.map(([name, keeps]) => [
        `${name} ${count(value.runs.filter(keeps).length)}`,
        linkWith({ show: name }),
        name === chosen,
      ]),
    );
    const headings = ["Run", "Status", "Items", ">Cost", ">Started"];
    const older = value.total - value.runs.length;
    return [
      h("header.heading", {}, h("h1", {}, "Runs"), choices),
      h(
        "section.card",
        { id: "runs" },
        shown.length ? table(headings, shown.map(row)) : empty("No such runs"),
      ),
      older > 0 &&
        h("p.muted", {}, `${plural(older, "older run")} not shown. \`callsheet ps\` has all.`),
    ];
  }
}
