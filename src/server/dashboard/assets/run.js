// The page of one run.

import { controls, sendBox } from "./actions.js";
import { pathOf, Resource } from "./api.js";
import { approvals } from "./approvals.js";
import { budgetBar, costCard } from "./charts.js";
import { Conversation } from "./conversation.js";
import { h } from "./dom.js";
import { ago, count, dollars, duration, plain, plural, roughly, tokensIn } from "./format.js";
import { graph } from "./graph.js";
import { Results } from "./results.js";
import { linkWith, route } from "./route.js";
import { Timeline } from "./timeline.js";
import { badge, card, empty, loading, problem, progress } from "./widgets.js";

/** @type {(name: string, figure: string, ...more: Child[]) => View} */
const tile = (name, figure, ...more) =>
  h("div.tile", {}, h("dt", {}, name), h("dd", {}, h("strong", {}, figure), more));

/** @type {(report: RunReport, activity: Activity | undefined) => View} */
function figures({ items, usage, cost_usd, budget_usd, saved_usd, costs, failed_calls }, activity) {
  /** @type {(...parts: Child[]) => View} */
  const note = (...parts) => h("small", {}, parts.filter(Boolean).join(" · "));
  const calls = costs.reduce((all, cost) => all + cost.calls, 0);
  return h(
    "dl.tiles",
    {},
    tile(
      "Items finished",
      `${count(items.ok + items.failed)} of ${count(items.total)}`,
      note(
        `${count(items.ok)} ok`,
        items.failed > 0 && `${count(items.failed)} failed`,
        items.reused > 0 && `${count(items.reused)} reused`,
      ),
      progress(items),
    ),
    tile(
      "Cost",
      dollars(cost_usd),
      note(
        budget_usd === null ? "no budget" : `of ${dollars(budget_usd)}`,
        !!saved_usd && saved_usd > 0 && `ladder saved ${dollars(saved_usd)}`,
      ),
      budget_usd !== null && budgetBar(cost_usd ?? 0, budget_usd),
    ),
    tile(
      "Tokens",
      roughly(tokensIn(usage) + usage.output_tokens),
      note(`${roughly(tokensIn(usage))} in`, `${roughly(usage.output_tokens)} out`),
    ),
    tile(
      "Time at work",
      activity && !activity.is_partial ? duration(activity.worked_ms) : "…",
      note(plural(calls, "call"), failed_calls > 0 && `${count(failed_calls)} without a reply`),
    ),
  );
}

/** A conversation over the page. `app.js` opens it. @type {(talk: Conversation, overview: Overview) => View} */
function drawer(talk, overview) {
  const close = (/** @type {Event} */ { currentTarget }) =>
    /** @type {Element} */ (currentTarget).closest("dialog")?.close();
  // The dialog itself is hit only beside its content.
  const onclick = (/** @type {Event} */ event) => {
    if (event.target === event.currentTarget) close(event);
  };
  const onclose = () => location.assign(linkWith({ agent: null }));
  return h(
    "dialog",
    { key: "drawer", "aria-label": "Agent", onclick, onclose },
    h("header", {}, talk.heading(overview), h("button", { onclick: close }, "Close")),
    talk.view(overview),
    talk.sendBox(overview),
  );
}

/** @implements {Page} */
export class RunPage {
  /** @type {Resource<Overview>} */
  #overview = new Resource();
  /** @type {Resource<Activity>} */
  #activity = new Resource();
  #results = new Results();
  #timeline = new Timeline();
  /** That of an `ask`. @type {Conversation | undefined} */
  #own;
  /** That in the drawer. @type {Conversation | undefined} */
  #opened;
  #offersSending = false;
  #path;

  /** @param {string} run */
  constructor(run) {
    this.#path = pathOf(run);
  }

  title = () => this.#overview.value?.title ?? "Run";

  /** The charts of a long run take longest, so nothing waits for them. */
  load = () => Promise.all([this.#loadActivity(), this.#loadTheRest()]);

  async #loadActivity() {
    const { report, seq } = this.#overview.value ?? {};
    const version = report?.status === "running" ? undefined : `${seq} ${report?.status}`;
    await this.#activity.load(
      `${this.#path}/activity`,
      this.#activity.value?.is_partial ? undefined : version,
    );
  }

  async #loadTheRest() {
    const agent = route().query.get("agent");
    if (agent !== this.#opened?.agent) this.#opened = agent ? new Conversation(agent) : undefined;
    await this.#overview.load(this.#path);
    const overview = this.#overview.value;
    if (!overview) return;
    await Promise.all([this.#results.load(overview), this.#opened?.load(overview)]);
    const first = this.#results.rows.value?.[0];
    if (overview.report.command === "ask" && first) {
      await (this.#own ??= new Conversation(first.agent)).load(overview);
    }
  }

  view() {
    const { value: overview, error } = this.#overview;
    if (!overview) {
      const back = h("a", { href: "#/" }, "See all runs");
      return [error ? empty("This run cannot be shown", `${error}. `, back) : loading()];
    }
    const { report, steps, title, waiting } = overview;
    const { run, command, status, output, branches } = report;
    const activity = this.#activity.value;
    const hasOneAnswer = command === "run" && output !== null && !Array.isArray(output);
    // Once it has been offered it stays, since a message may be half typed when the run ends.
    this.#offersSending ||= command !== "ask" && !["ok", "failed"].includes(status);
    return [
      h(
        "header.heading",
        {},
        h("div.titles", {}, h("h1", { title }, title || run), badge(status)),
        h("div.controls", {}, controls(report)),
        h(
          "p.muted",
          {},
          h("span.mono", {}, `${command} · ${run}`),
          ` · started ${ago(report.started_at_ms)}`,
        ),
      ),
      problem(error),
      problem(report.error),
      branches.length > 0 && h("p.muted", {}, `Work that has not landed: ${branches.join(", ")}`),
      figures(report, activity),
      waiting > 0 && card({ id: "approvals", title: "Waiting for you" }, approvals(overview)),
      command === "run" && graph(overview, this.#results.choice(overview).step.id),
      command === "ask" && this.#conversation(overview),
      hasOneAnswer && card({ id: "output", title: "Output" }, h("p.answer", {}, plain(output, 2))),
      problem(error ? "" : this.#activity.error),
      h("div.pair", {}, this.#timeline.view(activity, steps), costCard(report, activity)),
      this.#offersSending && sendBox(run, "Message every agent that has yet to finish"),
      command !== "ask" && this.#results.view(overview),
      this.#opened && drawer(this.#opened, overview),
    ];
  }

  /** @param {Overview} overview */
  #conversation(overview) {
    const head = { id: "conversation", title: "Conversation" };
    return card(
      head,
      this.#own?.view(overview) ?? loading(),
      sendBox(overview.report.run, "Message the agent"),
    );
  }
}
