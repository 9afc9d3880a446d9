// Agents as bars in time. Each bar leads to its conversation.

import { agentsChart, timeAxis } from "./charts.js";
import { h } from "./dom.js";
import { agentName, count, duration, percent, plural } from "./format.js";
import { linkWith } from "./route.js";
import { card, empty, loading } from "./widgets.js";

/** Up to so many get a line each, with their name. More share lines, and names show on pointing. */
const MOST_NAMED = 10;

/** Gives each span the first lane that is free when it begins. @param {Span[]} spans */
function lanesOf(spans) {
  /** @type {number[]} */
  const busyUntil = [];
  return spans.map(({ from_ms, to_ms, status }) => {
    const free = busyUntil.findIndex((until) => until <= from_ms);
    const lane = free < 0 ? busyUntil.length : free;
    busyUntil[lane] = status ? Math.max(to_ms, from_ms + 1) : Infinity;
    return lane;
  });
}

/** The bars are one stop for Tab, and arrows move among them. @param {KeyboardEvent} event */
function onkeydown(event) {
  const bars = [.../** @type {Element} */ (event.currentTarget).querySelectorAll("a")];
  const at = bars.findIndex((bar) => bar === event.target);
  const [back, on] = [Math.max(at - 1, 0), at + 1];
  const moves = { ArrowLeft: back, ArrowUp: back, ArrowRight: on, ArrowDown: on, Home: 0, End: -1 };
  const to = Object.entries(moves).find(([key]) => key === event.key);
  if (!to) return;
  event.preventDefault();
  bars.at(to[1])?.focus();
}

/** @type {(activity: Activity, steps: Step[]) => View} */
function bars({ spans }, steps) {
  const isNamed = spans.length <= MOST_NAMED;
  const lanes = isNamed ? spans.map((_, at) => at) : lanesOf(spans);
  const start = Math.min(...spans.map(({ from_ms }) => from_ms));
  const end = Math.max(...spans.map(({ to_ms }) => to_ms));
  const length = Math.max(1, end - start);
  const views = spans.map((span, at) => {
    const [name, status] = [agentName(steps, span), span.status ?? "running"];
    const label = `${name}: ${status}, ${duration(span.to_ms - span.from_ms)}`;
    const style = {
      "--lane": lanes[at],
      "--from": percent(span.from_ms - start, length),
      "--length": percent(span.to_ms - span.from_ms, length),
    };
    const link = { href: linkWith({ agent: span.agent }), tabindex: at ? -1 : 0 };
    return h(
      "a.span",
      { ...link, key: `${span.agent} ${span.from_ms}`, style, title: label, "aria-label": label },
      isNamed && h("span.name", {}, name),
      h("span.track", {}, h("span.bar", { class: status })),
    );
  });
  const style = { "--lanes": Math.max(...lanes) + 1 };
  return h(
    "div.timeline",
    { class: isNamed ? "named" : "packed" },
    h(
      "div.lanes",
      { style, onkeydown, role: "group", "aria-label": "Agents, by arrow keys" },
      views,
    ),
    timeAxis(start, end),
  );
}

export class Timeline {
  /** @type {Activity | undefined} */
  #shown;

  /** @type {(activity: Activity | undefined, steps: Step[]) => View} */
  view(activity, steps) {
    const head = { id: "agents", title: "Agents" };
    if (!activity) return card(head, loading());
    if (!activity.spans.length) return card(head, empty("No agent has started"));
    // In a swarm bars come and go too fast to aim at, so they hold still for whoever tries.
    const isAimedAt = document.querySelector(".packed .lanes:is(:hover, :has(:focus-visible))");
    const { all_spans, spans } = activity;
    const isMoving = all_spans > spans.length && spans.some(({ status }) => !status);
    if (!isAimedAt || !isMoving || !this.#shown) this.#shown = activity;
    const some = all_spans > spans.length ? `, the latest ${count(spans.length)} as bars` : "";
    const note =
      this.#shown === activity ? plural(all_spans, "agent") + some : "Held while you look";
    return card(
      {
        ...head,
        beside: [
          activity.is_partial
            ? h("span.muted.partial", {}, "Still reading…")
            : h("span.muted", {}, note),
        ],
      },
      spans.length > MOST_NAMED && agentsChart(activity),
      bars(this.#shown, steps),
    );
  }
}
