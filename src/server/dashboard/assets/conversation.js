// One agent's conversation, which grows as it is watched.

import { sendBox } from "./actions.js";
import { call, messageOf, pathOf } from "./api.js";
import { h } from "./dom.js";
import { agentName, count, dollars, plain, tokensIn } from "./format.js";
import { linkWith } from "./route.js";
import { redraw } from "./signals.js";
import { badge, empty, loading, problem } from "./widgets.js";

/** @type {(look: string, who: string, text: string) => View} */
const bubble = (look, who, text) =>
  h("li.said", { class: look }, h("small", {}, who), h("p", {}, text));

/** @type {(text: string, look?: string) => View} */
const aside = (text, look) => h("li.aside", { class: look }, text);

/** @type {(summary: Child[], text: string, look?: string) => View} */
const folded = (summary, text, look) =>
  h("li.tool", { class: look }, h("details", {}, h("summary", {}, summary), h("pre", {}, text)));

/** @type {(event: RunEvent, hasReplied: boolean) => Child} */
function eventView(event, hasReplied) {
  switch (event.type) {
    case "message":
      return bubble(event.role, event.role === "user" ? "Prompt" : "Reply", event.text);
    case "turn_done": {
      const { model, usage, cost_usd } = event;
      const tokens = usage && `${count(tokensIn(usage))} in, ${count(usage.output_tokens)} out`;
      return aside([model, tokens, cost_usd && dollars(cost_usd)].filter(Boolean).join(" · "));
    }
    case "tool_started": {
      const summary = [h("code", {}, event.name), ` ${plain(event.arguments).slice(0, 200)}`];
      return folded(summary, plain(event.arguments, 2));
    }
    case "tool_finished": {
      const summary = [`${event.name}: ${event.status} · ${event.summary}`];
      return folded(summary, event.error ?? event.summary, event.error ? "bad" : undefined);
    }
    case "summarised":
      return folded(["Older turns were summarised"], event.text);
    case "approval_required":
      return aside(`Asked for approval of ${event.tool}`);
    case "checked":
      return event.passed ? aside(event.reason) : aside(`Not accepted: ${event.reason}`, "bad");
    case "routed":
      return aside(`Given to ${event.model} (${event.rule.replaceAll("_", " ")})`);
    case "escalated":
      return aside(`Handed up to ${event.model}: ${event.reason}`);
    case "error":
      return aside(event.message, "bad");
    case "round_started":
      return aside(`Round ${event.round}`);
    case "agent_started":
      return event.resumed && aside("Resumed");
    case "agent_finished":
      if (event.error) return bubble("failure", "Failed", event.error);
      if (event.status === "pending") return aside("Stopped before it had finished");
      // Commands, groups and reused answers have no reply to show it.
      return (
        !hasReplied &&
        bubble("assistant", event.reused ? "Reused answer" : "Output", plain(event.output, 2))
      );
    default:
      return null;
  }
}

/** The agents that some events are about, each as it stands at the last. @param {RunEvent[]} events */
function agentsIn(events) {
  /** @type {Map<string, { agent: string, index: number, description?: string, status: string }>} */
  const agents = new Map();
  for (const event of events) {
    if (event.type !== "agent_started" && event.type !== "agent_finished") continue;
    agents.set(event.agent, { ...agents.get(event.agent), status: "running", ...event });
  }
  return [...agents.values()];
}

export class Conversation {
  /** @type {RunEvent[] | undefined} */
  #events;
  /** @type {RunEvent[]} */
  #below = [];
  /** How far the run had got when this was last whole. */
  #upto = 0;
  #error = "";
  #offersSending = false;

  /** @param {string} agent */
  constructor(agent) {
    this.agent = agent;
  }

  /** @param {Overview} overview */
  async load({ report, seq }) {
    const path = `dashboard/${pathOf(report.run)}/agents/${encodeURIComponent(this.agent)}`;
    const last = () => this.#events?.at(-1)?.seq ?? 0;
    try {
      while (this.#upto < seq) {
        /** @type {ConversationPart} */
        const part = await (await call(`${path}?after=${Math.max(this.#upto, last())}`)).json();
        // Two loads may overlap.
        const fresh = part.events.filter((event) => event.seq > last());
        [this.#events, this.#below] = [[...(this.#events ?? []), ...fresh], part.below];
        if (!part.has_more) this.#upto = seq;
      }
      this.#error = "";
    } catch (error) {
      this.#error = messageOf(error);
    }
    redraw();
  }

  /** Its name and status. @param {Overview} overview */
  heading({ steps, report }) {
    const [self] = agentsIn(this.#events ?? []);
    const status = self?.status === "running" ? report.status : self?.status;
    return [h("h2", {}, self ? agentName(steps, self) : "Conversation"), !!status && badge(status)];
  }

  /** @param {Overview} overview */
  view({ steps }) {
    const events = this.#events;
    const parent = this.agent.split(".").slice(0, -1).join(".");
    const hasReplied = !!events?.some((it) => it.type === "message" && it.role === "assistant");
    // Children that start together are stored in any order.
    const place = (/** @type {{ agent: string }} */ { agent }) =>
      Number(/\.a(\d+)$/.exec(agent)?.[1] ?? 0);
    const inOrder = agentsIn(this.#below).sort((a, b) => place(a) - place(b));
    const below = inOrder.map((one) =>
      h(
        "li",
        { key: one.agent },
        h("a", { href: linkWith({ agent: one.agent }) }, agentName(steps, one)),
        badge(one.status),
      ),
    );
    return h(
      "div.conversation",
      { key: this.agent, tabindex: 0, role: "log", "aria-label": "Conversation" },
      problem(this.#error),
      !!parent && h("a", { href: linkWith({ agent: parent }) }, "← Its parent"),
      !events && !this.#error && loading(),
      events?.length === 0 && empty("This agent has not started"),
      h(
        "ol",
        {},
        events?.map((event) => eventView(event, hasReplied)),
      ),
      below.length > 0 && h("div.below", {}, h("h3", {}, "Agents under it"), h("ul", {}, below)),
    );
  }

  /** A box for a message, if a model is at work here. @param {Overview} overview */
  sendBox({ report, steps }) {
    const status = agentsIn(this.#events ?? [])[0]?.status;
    const step = steps.find(({ works_as }) => works_as === Number.parseInt(this.agent));
    // Once it has been offered it stays, since a message may be half typed when the agent ends.
    this.#offersSending ||=
      step?.kind === "prompt" && (status === "running" || status === "pending");
    return this.#offersSending && sendBox(report.run, "Message this agent", this.agent);
  }
}
