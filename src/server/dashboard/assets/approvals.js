// A request for approval. What the user sees must be what would run.

import { act, onSubmit, outcome } from "./actions.js";
import { call, pathOf } from "./api.js";
import { h } from "./dom.js";
import { count, plural } from "./format.js";
import { linkToRun } from "./route.js";

/** Controls, marks that reorder text, and whatever else takes no room. */
const UNSEEN = /[^\P{Cc}\n\t]|[\p{Cf}\p{Zl}\p{Zp}]/gu;

/** @param {string} text */
function reveal(text) {
  const code = (/** @type {string} */ letter) =>
    `‹U+${letter.codePointAt(0)?.toString(16).toUpperCase().padStart(4, "0")}›`;
  // Padding must not push the end of a command out of sight.
  const gap = (/** @type {string} */ blank) => `\n‹${blank.split("\n").length - 2} blank lines›\n`;
  return text
    .replaceAll("\r\n", "\n")
    .replace(UNSEEN, code)
    .replace(/\n(?:[ \t]*\n){3,}/g, gap);
}

/** @type {(line: string, place: number) => string} */
function kindOf(line, place) {
  if (place < 2) return "file";
  return { "+": "added", "-": "removed", "@": "hunk" }[line.charAt(0)] ?? "";
}

/** @param {Approval} approval */
function request({ tool, prompt }) {
  const lines = reveal(prompt).replace(/\n$/, "").split("\n");
  // A command must not be able to pass for a diff.
  const isDiff = tool !== "shell" && /^--- .*\n\+\+\+ /.test(prompt);
  const coloured = () =>
    lines.map((line, at) => h("span", { class: kindOf(line, at) }, `${line}\n`));
  const text = isDiff ? coloured() : lines.join("\n");
  return { lines: lines.length, view: h("pre.request", { class: isDiff && "diff" }, text) };
}

/** @type {(run: string, approval: Approval) => View} */
function approvalForm(run, approval) {
  const { id, tool, agent } = approval;
  const name = `approval ${run} ${id}`;
  const onsubmit = onSubmit((fields, form) =>
    act(name, "Answering…", async () => {
      const answer = fields.get("answer");
      const body = { id, always: answer === "always", note: fields.get("note") || undefined };
      await call(`${pathOf(run)}/${answer === "deny" ? "deny" : "approve"}`, body);
      // Not the next request's button, which a second press of Enter would answer unread.
      if (form.contains(document.activeElement)) form.parentElement?.focus({ preventScroll: true });
      return answer === "deny" ? "Denied." : "Approved.";
    }),
  );
  const onkeydown = (/** @type {KeyboardEvent} */ event) => {
    // It would approve, and the note may be a reason to deny.
    if (event.key === "Enter") event.preventDefault();
  };
  const onclick = (/** @type {MouseEvent} */ event) => {
    // The second half of a double click may land on the request that has moved up meanwhile.
    if (event.detail > 1) event.preventDefault();
  };
  const { lines, view } = request(approval);
  /** @type {(look: string, value: string, text: string) => View} */
  const button = (look, value, text) => h(look, { name: "answer", value, onclick }, text);
  return h(
    "form.approval",
    { key: id, onsubmit },
    h(
      "header",
      {},
      h("h3", {}, h("code", {}, reveal(tool)), " wants approval"),
      lines > 1 && h("span.muted", {}, plural(lines, "line")),
      h("a", { href: linkToRun(run, agent) }, "Conversation"),
    ),
    view,
    h(
      "footer",
      {},
      h("input", { name: "note", placeholder: "Note (optional)", "aria-label": "Note", onkeydown }),
      button("button.primary", "approve", "Approve"),
      button("button", "always", "Always in this run"),
      button("button.danger", "deny", "Deny"),
      outcome(name),
    ),
  );
}

/** The oldest of a run's requests. @param {Overview} overview */
export function approvals({ report, waiting }) {
  const more = waiting - report.approvals.length;
  return h(
    "div.approvals",
    { tabindex: -1 },
    report.approvals.map((approval) => approvalForm(report.run, approval)),
    more > 0 &&
      h("p.muted", { key: "more" }, `${count(more)} more will show as these are answered.`),
  );
}
