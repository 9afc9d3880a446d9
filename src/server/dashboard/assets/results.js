// One step's rows, a page at a time.

import { downloads } from "./actions.js";
import { pathOf, Resource } from "./api.js";
import { h } from "./dom.js";
import { count, plain } from "./format.js";
import { linkWith, route } from "./route.js";
import { badge, card, empty, linkedRow, loading, problem, table, tabs } from "./widgets.js";

const PAGE_ROWS = 25;

/** An object as its fields, and anything else as text. @param {unknown} value */
function cell(value) {
  const isObject = typeof value === "object" && value !== null && !Array.isArray(value);
  const field = (/** @type {[string, unknown]} */ [name, inner]) =>
    h("span.field", {}, h("span.muted", {}, `${name} `), `${plain(inner)} `);
  return h("div.clamped", {}, isObject ? Object.entries(value).map(field) : plain(value));
}

/** @param {Row} record */
const row = ({ agent, index, item, status, output, model, error }) =>
  linkedRow(
    String(index),
    h(
      "td.number",
      {},
      h("a", { href: linkWith({ agent }), "aria-label": `Row ${index}` }, count(index)),
    ),
    h("td", {}, badge(status)),
    h("td.wide", {}, cell(item)),
    h("td.wide", { class: error && "bad" }, cell(error ?? output)),
    h("td.muted.short", {}, model),
  );

/** @type {(skip: number, total: number) => View} */
function pager(skip, total) {
  const last = Math.floor((total - 1) / PAGE_ROWS) * PAGE_ROWS;
  /** One that leads nowhere stays a link, so that it keeps the focus. @type {(text: string, to: number) => View} */
  const link = (text, to) => {
    const within = Math.min(Math.max(to, 0), last);
    return h(
      "a.button",
      { href: linkWith({ skip: within }), "aria-disabled": within === skip },
      text,
    );
  };
  const place = `${count(skip + 1)}–${count(Math.min(skip + PAGE_ROWS, total))} of ${count(total)}`;
  return h(
    "nav.pager",
    { "aria-label": "Pages" },
    h("span.muted", {}, place),
    link("First", 0),
    link("Previous", skip - PAGE_ROWS),
    link("Next", skip + PAGE_ROWS),
    link("Last", last),
  );
}

export class Results {
  /** @type {Resource<Row[]>} */
  rows = new Resource();
  /** @type {Step | undefined} */
  #first;

  /** What the address asks for. @param {Overview} overview */
  choice({ steps }) {
    const { query } = route();
    const top = steps.filter((step) => step.within === null);
    // Settled once, so that the table does not jump from step to step while it is being read.
    this.#first ??=
      top.find(({ items }) => items.failed > 0) ??
      top.findLast(({ status, kind }) => status !== "pending" && kind !== "approve");
    const wanted = Number(query.get("step") ?? this.#first?.id);
    const step = /** @type {Step} */ (top.find(({ id }) => id === wanted) ?? top[0]);
    const failed = query.has("failed");
    const total = failed ? step.items.failed : step.items.total;
    const skip = Number.parseInt(query.get("skip") ?? "");
    return { step, failed, total, skip: skip > 0 && skip < total ? skip : 0 };
  }

  /** @param {Overview} overview */
  load(overview) {
    const { step, failed, skip } = this.choice(overview);
    const query = `step=${step.id}&failed=${failed}&skip=${skip}&limit=${PAGE_ROWS}`;
    return this.rows.load(`${pathOf(overview.report.run)}/records?${query}`, overview.seq);
  }

  /** @param {Overview} overview */
  view(overview) {
    const { step, failed, skip, total } = this.choice(overview);
    const filter = tabs("Filter", [
      [`All ${count(step.items.total)}`, linkWith({ failed: null, skip: null }), !failed],
      [`Failed ${count(step.items.failed)}`, linkWith({ failed: 1, skip: null }), failed],
    ]);
    const title = overview.report.command === "run" ? `Results of ${step.name}` : "Results";
    const { value, error } = this.rows;
    const none = failed
      ? empty("Nothing has failed")
      : empty(step.status === "pending" ? "This step has not begun" : "This step has no rows");
    const headings = [">Row", "Status", "Input", "Output", "Model"];
    return card(
      { id: "results", title, beside: [filter, downloads(overview.report.run, step.name)] },
      problem(error),
      !value ? loading() : value.length ? table(headings, value.map(row)) : none,
      total > PAGE_ROWS && pager(skip, total),
    );
  }
}
