// A pipeline's steps, each to the right of those that it needs.

import { h } from "./dom.js";
import { count } from "./format.js";
import { linkWith } from "./route.js";
import { badge, card, progress, tally } from "./widgets.js";

// In pixels. The lines are drawn from these, so nothing has to be measured.
const [WIDTH, HEIGHT, MEMBER_HEIGHT] = [216, 92, 22];
const [GAP_ACROSS, GAP_DOWN] = [44, 16];

/** @typedef {{ step: Step, members: Step[], x: number, y: number, height: number }} Box */

/** @param {Step[]} steps */
function layOut(steps) {
  const top = new Map(steps.filter((step) => step.within === null).map((step) => [step.id, step]));
  /** @type {Map<number, Box>} */
  const boxes = new Map();
  /** For each column's `x`, the first free `y`. @type {Map<number, number>} */
  const free = new Map();
  /** @type {(step: Step) => Box} */
  const place = (step) => {
    const placed = boxes.get(step.id);
    if (placed) return placed;
    const needs = step.needs.flatMap((id) => top.get(id) ?? []).map(place);
    const x = Math.max(0, ...needs.map((need) => need.x + WIDTH + GAP_ACROSS));
    const members = steps.filter((member) => member.within === step.id);
    const box = {
      step,
      members,
      x,
      y: free.get(x) ?? 0,
      height: HEIGHT + members.length * MEMBER_HEIGHT,
    };
    free.set(x, box.y + box.height + GAP_DOWN);
    boxes.set(step.id, box);
    return box;
  };
  top.forEach(place);
  return boxes;
}

/**
 * The lines into a step. One that a longer way implies is left out.
 * @type {(to: Box, boxes: Map<number, Box>) => View[]}
 */
function linesTo(to, boxes) {
  const needsOf = (/** @type {number} */ id) => boxes.get(id)?.step.needs ?? [];
  const implied = new Set(to.step.needs.flatMap(needsOf));
  for (const id of implied) needsOf(id).forEach((need) => implied.add(need));
  const direct = to.step.needs.flatMap((id) => (implied.has(id) ? [] : (boxes.get(id) ?? [])));
  return direct.map((from) => {
    const [y1, y2, bend] = [from.y + HEIGHT / 2, to.y + HEIGHT / 2, to.x - GAP_ACROSS / 2];
    const curve = `H${to.x - GAP_ACROSS} C${bend} ${y1} ${bend} ${y2} ${to.x - 2} ${y2}`;
    return h("path", { d: `M${from.x + WIDTH} ${y1} ${curve} m-6 -4 l6 4 l-6 4` });
  });
}

/** @type {(step: Step, report: RunReport) => string} */
function statusOf(step, report) {
  if (step.status !== "started") return step.status ?? "pending";
  const asks = report.approvals.some(({ agent }) => Number.parseInt(agent) === step.works_as);
  // A step that has started stands as its run does.
  return asks ? "waiting" : report.status;
}

/** @type {(box: Box, overview: Overview, chosen: number) => View} */
function node({ step, members, x, y, height }, { report, steps }, chosen) {
  const status = statusOf(step, report);
  const needs = steps.filter(({ id }) => step.needs.includes(id)).map(({ name }) => name);
  const member = (/** @type {Step} */ { name, items }) =>
    h(
      "span.member",
      {},
      h("span", {}, name.slice(step.name.length + 1)),
      h("span", {}, `${count(items.ok)} ok`, items.failed > 0 && `, ${count(items.failed)} failed`),
    );
  return h(
    "a.step",
    {
      key: step.id,
      class: status,
      href: linkWith({ step: step.id, skip: null }),
      "aria-current": step.id === chosen,
      title: needs.length ? `${step.name}, after ${needs.join(", ")}` : step.name,
      style: { left: `${x}px`, top: `${y}px`, width: `${WIDTH}px`, height: `${height}px` },
    },
    h("span.head", {}, h("strong", {}, step.name), badge(status)),
    h("small", {}, step.models.join(" → ") || KINDS[step.kind]),
    progress(step.items),
    h(
      "small",
      {},
      step.items.total ? tally(step.items) : status === "pending" ? "not begun" : "no items",
    ),
    members.map(member),
  );
}

/** @type {Record<string, string>} */
const KINDS = { run: "command", approve: "question", steps: "group" };

/** @type {(overview: Overview, chosen: number) => View} */
export function graph(overview, chosen) {
  const boxes = layOut(overview.steps);
  const all = [...boxes.values()];
  const width = Math.max(...all.map(({ x }) => x + WIDTH));
  const height = Math.max(...all.map((box) => box.y + box.height));
  const lines = all.flatMap((box) => linesTo(box, boxes));
  const drawing = h(
    "div.graph",
    { style: { width: `${width}px`, height: `${height}px` } },
    h("svg", { width, height, "aria-hidden": true }, lines),
    all.map((box) => node(box, overview, chosen)),
  );
  return card({ id: "steps", title: "Steps" }, h("div.scroll.padded", {}, drawing));
}
