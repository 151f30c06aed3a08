// The frame around the views, and the keys.

import { address, amend, linkTo } from "./address.js";
import { changes } from "./changes.js";
import { drawDetail } from "./detail.js";
import { fill, h, icon } from "./dom.js";
import { failures } from "./failures.js";
import { metrics } from "./metrics.js";
import { overview } from "./overview.js";
import { parity } from "./parity.js";
import { chip, tally } from "./parts.js";
import { load, run, testIn, translate } from "./run.js";
import { skips, tests } from "./tests.js";
import { timeline } from "./timeline.js";
import { versions } from "./versions.js";
import { warnings } from "./warnings.js";
import { choose, duration, moment, preferences, t } from "./words.js";

// A view has `draw(address)`, and may have `tools()` above it and a `count()` for its tab. A `hidden()` one has no tab.
const VIEWS = { overview, failures, changes, parity, timeline, skips, tests, versions, warnings, metrics };
const MOST_PAGES = 25; // that are drawn in search of a test

const toolbar = h("div.tools");
const content = h("div.content");
const dialog = h("dialog", {
  "aria-labelledby": "detail-name",
  onclick: (event) => event.target === dialog && dialog.close(),
  onclose: () => !dialog.open && address().test && leaveTest(),
});
let drawn = {};
let lastRead = null; // the test that the dialog has, or had last

/** Opening a test was a step in the history, so closing it takes that step back. */
function leaveTest() {
  if (history.state?.fromList) history.back();
  else amend({ test: "", in: "" });
}

function switcher(key, value, title, face) {
  const flip = () => {
    choose(key, value);
    drawFrame();
    document.getElementById(key).focus();
  };
  return h("button.quiet", { type: "button", id: key, title, "aria-label": title, onclick: flip }, face);
}

function masthead() {
  const facts = [
    run.branch,
    run.commit && h("code", run.commit.slice(0, 8)),
    moment(run.started),
    run.ms > 0 && duration(run.ms),
  ];
  const [english, light] = [preferences.language === "en", preferences.theme === "light"];
  return h(
    "div.masthead",
    h("a.brand", { href: linkTo({}) }, icon("chip"), h("span.faint", "accelci"), h("b", run.workflow)),
    chip(run.verdict),
    h(
      "div.facts",
      facts.map((fact) => fact && h("span", fact)),
    ),
    switcher(
      "language",
      english ? "zh" : "en",
      english ? "切换到中文" : "Switch to English",
      english ? "中文" : "English",
    ),
    switcher("theme", light ? "dark" : "light", t(light ? "to_dark" : "to_light"), icon(light ? "moon" : "sun")),
  );
}

function tab([name, view]) {
  const [words, count] = [t(`view_${name}`), view.count?.()];
  if (view.hidden?.()) return null;
  const href = linkTo({ view: view !== overview && name });
  return h("a", { href, "data-view": name }, count ? tally(words, count) : words);
}

function footer() {
  const keys = [
    ["/", "key_search"],
    ["j k", "key_move"],
    ["1–9", "key_views"],
    ["Esc", "close"],
  ];
  return h(
    "footer",
    h("span", t("run_named", run.id)),
    ["results.json", "junit.xml"].map((file) => h("a", { href: file }, file)),
    h(
      "span.keys",
      keys.map(([key, words]) => h("span", h("kbd", key), t(words))),
    ),
  );
}

function drawFrame() {
  translate(preferences.language);
  document.documentElement.lang = preferences.language === "zh" ? "zh-CN" : "en";
  document.documentElement.dataset.theme = preferences.theme;
  document.title = `${run.workflow}: ${t(run.verdict)}`;
  const tabs = h("nav", { "aria-label": t("views") }, Object.entries(VIEWS).map(tab));
  fill(
    document.getElementById("app"),
    h("header.top", masthead(), tabs),
    h("main", toolbar, content),
    footer(),
    dialog,
  );
  drawn = {};
  follow();
}

function showView(name, place) {
  if (name !== drawn.name) {
    fill(toolbar, VIEWS[name].tools?.());
    for (const link of document.querySelectorAll("nav a"))
      link.ariaCurrent = link.dataset.view === name ? "page" : null;
    const current = document.querySelector("nav [aria-current]");
    current.parentNode.scrollLeft = current.offsetLeft - innerWidth / 3;
    scrollTo(0, 0);
  }
  for (const control of toolbar.querySelectorAll("[name]")) {
    if (control !== document.activeElement) control.value = place[control.name] ?? "";
  }
  fill(content, VIEWS[name].draw(place));
}

/** Shows what the address says. Opening a test leaves the list behind it as it is. */
function follow() {
  const { test, in: cell, ...place } = address();
  const name = Object.hasOwn(VIEWS, place.view) && !VIEWS[place.view].hidden?.() ? place.view : "overview";
  const [sameList, wasReading] = [linkTo(place) === drawn.link, drawn.test];
  if (!sameList) showView(name, place);
  drawn = { name, link: linkTo(place), test };
  if (!test) {
    dialog.close();
    if (wasReading && sameList) itemOfLastRead()?.focus();
    return;
  }
  if (sameList && !wasReading) history.replaceState({ fromList: true }, "");
  if (test !== lastRead?.test || cell !== lastRead.cell) lastRead = { test, cell };
  const cells = run.cells.filter((each) => !cell || each.name === cell);
  drawDetail(dialog, cells.map((each) => testIn(each, test)).find(Boolean), test);
  if (!dialog.open) dialog.showModal();
  dialog.firstChild.focus();
}

const items = () => [...content.querySelectorAll("a.item")];
const placeOf = (item) => new URLSearchParams(item.hash.slice(1));
const hiddenRows = () => [...content.querySelectorAll("button.more:not([hidden])")];

/** A link may have led to a test whose row is not drawn yet. */
function itemOfLastRead() {
  const isIt = (item) =>
    placeOf(item).get("test") === lastRead.test && (!lastRead.cell || placeOf(item).get("in") === lastRead.cell);
  for (let round = 0; round < MOST_PAGES && !lastRead.item?.isConnected; round++) {
    lastRead.item = items().find(isIt);
    if (lastRead.item || !hiddenRows().length) break;
    for (const button of hiddenRows()) button.grow();
  }
  return lastRead.item;
}

function move(step) {
  const from = dialog.open ? itemOfLastRead() : document.activeElement;
  const neighbour = () => items()[Math.max(0, items().indexOf(from) + step)];
  const comesAfter = (one, other) => other.compareDocumentPosition(one) & Node.DOCUMENT_POSITION_FOLLOWING;
  const next = neighbour();
  if (step > 0 && items().includes(from)) {
    hiddenRows()
      .find((button) => comesAfter(button, from) && (!next || comesAfter(next, button)))
      ?.grow();
  }
  const item = neighbour();
  if (!item || !dialog.open) return item?.focus();
  lastRead = { test: placeOf(item).get("test"), cell: placeOf(item).get("in"), item };
  history.replaceState(history.state, "", item.hash);
  follow();
}

function onKey(event) {
  if (event.ctrlKey || event.metaKey || event.altKey || event.isComposing) return;
  if (event.target.matches("input, select")) {
    if (event.key === "Enter" && event.target.matches("input")) {
      event.preventDefault();
      move(1);
    }
  } else if (event.key === "j" || event.key === "k") {
    move(event.key === "j" ? 1 : -1);
  } else if (event.key === "/" && !dialog.open) {
    event.preventDefault();
    if (!toolbar.querySelector("input")) {
      location.hash = linkTo({ view: "tests" });
      follow();
    }
    toolbar.querySelector("input").focus();
  } else if (/^[1-9]$/.test(event.key)) {
    document.querySelectorAll("nav a")[event.key - 1].click();
  }
}

await load();
drawFrame();
addEventListener("hashchange", follow);
addEventListener("keydown", onKey);
