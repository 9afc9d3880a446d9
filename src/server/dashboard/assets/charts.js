// Cost and agents over time. A chart is drawn in a square of 100 and stretched to fit, and its
// labels are ordinary text beside it.

import { h } from "./dom.js";
import { count, dollars, duration, percent, roughly, tokensIn } from "./format.js";
import { card, empty, loading, table } from "./widgets.js";

const COLOURS = 6;

/** @param {number} place */
const colour = (place) => ({ "--colour": `var(--series-${Math.max(place, 0) % COLOURS})` });

/** @param {number[]} numbers */
const sum = (numbers) => numbers.reduce((all, number) => all + number, 0);

/** @type {(from: number, to: number) => View} */
export function timeAxis(from, to) {
  const label = (/** @type {number} */ part) => h("span", {}, duration(from + part * (to - from)));
  return h("div.axis", { "aria-hidden": true }, [0, 0.5, 1].map(label));
}

/**
 * @param {Activity} activity
 * @param {{ label: string, top: string }} words
 * @param {Child[]} shapes
 */
const chart = (activity, { label, top }, shapes) =>
  h(
    "div.chart",
    { role: "img", "aria-label": label },
    h("span.top", {}, top),
    h("svg", { viewBox: "0 0 100 100", preserveAspectRatio: "none" }, shapes),
    timeAxis(0, activity.worked_ms),
  );

/** Where slice number `at` begins. @type {(activity: Activity, at: number) => number} */
const xOf = ({ slice_ms, worked_ms }, at) =>
  Math.min(100, (100 * at * slice_ms) / (worked_ms || 1));

/** What has been spent so far, one model on top of another. @type {(activity: Activity, unit: "usd" | "tokens") => View} */
function spending(activity, unit) {
  const all = sum(activity.slices.flatMap((slice) => slice[unit]));
  let below = ["0 100", "100 100"];
  const layers = activity.models.map((_, model) => {
    let spent = 0;
    const points = activity.slices.map((slice, at) => {
      spent += sum(slice[unit].slice(0, model + 1));
      return `${xOf(activity, at + 1)} ${100 - (100 * spent) / (all || 1)}`;
    });
    const line = ["0 100", ...points];
    const area = h("path.area", { d: `M${line} ${below.reverse()}Z`, style: colour(model) });
    below = line;
    return [area, h("path.line", { d: `M${[...line]}`, style: colour(model) })];
  });
  const top = unit === "usd" ? dollars(all) : `${roughly(all)} tokens`;
  const label = `${top} over ${duration(activity.worked_ms)}`;
  return chart(activity, { label, top }, layers.reverse().flat());
}

/** @type {(report: RunReport, order: string[]) => View} */
function byModel({ costs }, order) {
  const rows = [...Map.groupBy(costs, ({ model }) => model)].map(([model, parts]) => {
    const isKnown = parts.every(({ cost_usd }) => cost_usd !== null);
    const cost = isKnown ? sum(parts.map(({ cost_usd }) => cost_usd ?? 0)) : null;
    const tokens = sum(parts.map(({ usage }) => tokensIn(usage) + usage.output_tokens));
    return h(
      "tr",
      { key: model },
      h("td", {}, h("span.swatch", { style: colour(order.indexOf(model)) }), model),
      h("td.number", {}, count(sum(parts.map(({ calls }) => calls)))),
      h("td.number", {}, roughly(tokens)),
      h("td.number", {}, dollars(cost)),
    );
  });
  return table(["Model", ">Calls", ">Tokens", ">Cost"], rows);
}

/** @type {(report: RunReport, activity: Activity | undefined) => View} */
export function costCard(report, activity) {
  const head = { id: "cost", title: "Cost" };
  if (!report.costs.length) return card(head, empty("No model has answered a call"));
  // Free models and those of unknown price would make a flat line, or one that is too low.
  const unit = report.cost_usd ? "usd" : "tokens";
  const why = report.cost_usd === null ? "In tokens, as a price is unknown" : "In tokens";
  return card(
    { ...head, beside: [unit === "tokens" && h("span.muted", {}, why)] },
    activity ? spending(activity, unit) : loading(),
    byModel(report, activity?.models ?? []),
  );
}

/** How many agents were under way, with a mark wherever some failed. @param {Activity} activity */
export function agentsChart(activity) {
  const most = Math.max(1, ...activity.slices.map(({ agents }) => agents));
  const steps = activity.slices.map(
    ({ agents }, at) => `V${100 - (100 * agents) / most} H${xOf(activity, at + 1)}`,
  );
  const marks = activity.slices.map(({ failed }, at) =>
    failed ? `M${xOf(activity, at)} 100 v-14` : "",
  );
  const top = `${count(most)} at once`;
  const failures = sum(activity.slices.map(({ failed }) => failed));
  return chart(activity, { label: `At most ${top}; ${count(failures)} failed`, top }, [
    h("path.area", { d: `M0 100 ${steps.join(" ")} V100 Z`, style: colour(0) }),
    h("path.line", { d: `M0 100 ${steps.join(" ")}`, style: colour(0) }),
    h("path.marks", { d: marks.join("") }),
  ]);
}

/** How much of its budget a run has spent. @type {(spent: number, budget: number) => View} */
export const budgetBar = (spent, budget) =>
  h("span.progress", {}, h("span.spent", { style: { width: percent(spent, budget) } }));
