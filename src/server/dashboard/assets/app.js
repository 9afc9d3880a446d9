// The frame around the pages, and the loop that keeps them fresh.
//
// The page asks once a second for summaries of bounded size. It does not follow the event stream,
// so a run of a million items costs the browser no more than a run of ten.

import { onSubmit } from "./actions.js";
import { Resource, token } from "./api.js";
import { draw, h } from "./dom.js";
import { count } from "./format.js";
import { InboxPage } from "./inbox.js";
import { route } from "./route.js";
import { RunPage } from "./run.js";
import { RunsPage } from "./runs.js";
import { signals } from "./signals.js";
import { problem } from "./widgets.js";

const TICK_MS = 1000;
/** For the number beside Inbox, on a page that does not need the list itself. */
const LIST_EVERY_MS = 3000;
const THEMES = ["auto", "light", "dark"];

const root = /** @type {HTMLElement} */ (document.getElementById("app"));
/** @type {Resource<RunList>} */
const list = new Resource();
let path = route().path;
let page = pageAt(path);
/** @type {HTMLDialogElement | null} */
let openDialog = null;

/** @type {(path: string) => Page} */
function pageAt(path) {
  if (path.startsWith("/runs/")) return new RunPage(path.slice("/runs/".length));
  return path === "/inbox" ? new InboxPage(list) : new RunsPage(list);
}

const theme = () => localStorage.getItem("theme") ?? "auto";

/** @param {number} waiting */
function topBar(waiting) {
  const onclick = () => {
    localStorage.setItem("theme", THEMES[THEMES.indexOf(theme()) + 1] ?? "auto");
    redraw();
  };
  const isInbox = page instanceof InboxPage;
  return h(
    "header.top",
    {},
    h("span.brand", {}, h("img", { src: "assets/icon.svg", alt: "" }), h("span", {}, "callsheet")),
    h(
      "nav",
      { "aria-label": "Pages" },
      h("a", { href: "#/", "aria-current": !isInbox }, "Runs"),
      h(
        "a",
        { href: "#/inbox", "aria-current": isInbox },
        "Inbox",
        waiting > 0 && h("span.count", {}, count(waiting)),
      ),
    ),
    h("button.quiet", { id: "theme", onclick }, `Theme: ${theme()}`),
  );
}

function signIn() {
  const onsubmit = onSubmit((fields) => {
    // The whole address will do.
    token.set(
      String(fields.get("token"))
        .replace(/.*token=/, "")
        .trim(),
    );
    refresh();
  });
  const field = { name: "token", type: "password", required: "", "aria-label": "Token" };
  return h(
    "form.card.sign-in",
    { onsubmit },
    h("h1", {}, "This page needs its token"),
    h(
      "p",
      {},
      "Open the address that ",
      h("code", {}, "callsheet serve"),
      " printed, or paste it here.",
    ),
    token.wasRefused && problem("The daemon did not accept the last token."),
    h("input", field),
    h("button.primary", {}, "Open"),
  );
}

function redraw() {
  const waiting = list.value?.runs.reduce((all, run) => all + run.waiting, 0) ?? 0;
  document.title = `${waiting ? `(${waiting}) ` : ""}${page.title()} · callsheet`;
  document.documentElement.dataset.theme = theme();
  const trouble = problem(page instanceof RunPage ? "" : list.error);
  const content = token.get() ? [trouble, ...page.view()] : [signIn()];
  const logs = [...root.querySelectorAll("[role=log]")].filter(isAtItsEnd);
  draw(root, [topBar(waiting), h("main", { key: path, tabindex: -1 }, content)]);
  // Whoever has read a conversation to its end wants to see what follows.
  for (const log of logs) log.scrollTop = log.scrollHeight;
  // Only a new one, since one that has just been closed stays until the address has changed.
  const dialog = root.querySelector("dialog");
  if (dialog !== openDialog) dialog?.showModal();
  openDialog = dialog;
}

/** A drawer opens at the prompt, and an `ask` at its latest turn. @param {Element} log */
const isAtItsEnd = (log) =>
  (log.scrollTop > 0 || !log.closest("dialog")) &&
  log.scrollHeight - log.scrollTop - log.clientHeight < 4;

async function refresh() {
  if (token.get()) {
    const loading = page.load();
    redraw();
    await loading;
    if (page instanceof RunPage) await list.load("runs", Math.floor(Date.now() / LIST_EVERY_MS));
  }
  redraw();
}

/** The next tick counts from the end of this one, so a slow daemon is never asked twice at once. */
async function tick() {
  try {
    if (!document.hidden) await refresh();
  } finally {
    setTimeout(tick, TICK_MS);
  }
}

function onNavigation() {
  const isNewPage = route().path !== path;
  if (isNewPage) [path, page] = [route().path, pageAt(route().path)];
  refresh();
  if (isNewPage) {
    root.querySelector("main")?.focus({ preventScroll: true });
    scrollTo(0, 0);
  }
}

const given = new URLSearchParams(location.search).get("token");
if (given) {
  token.set(given);
  // Out of the address bar, where it would be seen, copied and bookmarked.
  history.replaceState(null, "", location.pathname + location.hash);
}
signals.addEventListener("redraw", redraw);
signals.addEventListener("refresh", refresh);
addEventListener("hashchange", onNavigation);
tick();
