// Small parts that several pages use.

import { h } from "./dom.js";
import { count, percent } from "./format.js";

/** @param {string} status */
export const badge = (status) => h("span.badge", { class: status }, status);

/** @param {Items} items */
export function progress({ total, ok, failed }) {
  const label = `${count(ok)} ok and ${count(failed)} failed, of ${count(total)}`;
  return h(
    "span.progress",
    { role: "img", "aria-label": label, title: label },
    h("span.ok", { style: { width: percent(ok, total) } }),
    failed > 0 && h("span.failed", { style: { width: percent(failed, total) } }),
  );
}

/** @param {Items} items */
export const tally = ({ total, ok, failed }) => [
  `${count(ok)} of ${count(total)} ok`,
  failed > 0 && h("span.bad", {}, ` · ${count(failed)} failed`),
];

/**
 * A titled section of a page.
 * @param {{ id: string, title: string, beside?: Child[] }} head
 * @param {(Child | Child[])[]} content
 */
export const card = ({ id, title, beside = [] }, ...content) =>
  h(
    "section.card",
    { id, key: id, "aria-label": title },
    h("header", {}, h("h2", {}, title), beside),
    ...content,
  );

/** @type {(title: string, ...more: Child[]) => View} */
export const empty = (title, ...more) =>
  h("div.empty", {}, h("strong", {}, title), h("p", {}, more));

export const loading = () => h("p.empty.loading", {}, "Loading…");

/** @param {string | null | undefined} message */
export const problem = (message) => !!message && h("p.problem", { role: "alert" }, message);

/**
 * A column whose heading starts with `>` holds numbers.
 * @type {(headings: string[], rows: View[]) => View}
 */
export function table(headings, rows) {
  const heading = (/** @type {string} */ text) =>
    h("th", { scope: "col", class: text.startsWith(">") && "number" }, text.replace(/^>/, ""));
  const head = h("thead", {}, h("tr", {}, headings.map(heading)));
  return h("div.scroll", {}, h("table", {}, head, h("tbody", {}, rows)));
}

/** A row that acts as the link in it does. @type {(key: string, ...cells: Child[]) => View} */
export function linkedRow(key, ...cells) {
  const onclick = (/** @type {MouseEvent} */ { target, currentTarget }) => {
    if (!(target instanceof Element) || target.closest("a") || !getSelection()?.isCollapsed) return;
    const link = /** @type {Element} */ (currentTarget).querySelector("a");
    link?.focus({ preventScroll: true });
    link?.click();
  };
  return h("tr.linked", { key, onclick }, cells);
}

/** Links of which one is chosen. @type {(label: string, choices: [string, string, boolean][]) => View} */
export const tabs = (label, choices) =>
  h(
    "nav.tabs",
    { "aria-label": label },
    choices.map(([text, href, isChosen]) => h("a", { href, "aria-current": isChosen }, text)),
  );
