// The pieces that several views share.

import { address, amend, linkToTest } from "./address.js";
import { fill, h, icon } from "./dom.js";
import { KINDS, run } from "./run.js";
import { duration, figure, preferences, t } from "./words.js";

// Every state has a shape and a word as well as a colour.
const LOOKS = {
  passed: ["green", "check"],
  failed: ["red", "cross"],
  error: ["red", "alert"],
  flaky: ["amber", "wave"],
  muted: ["grey", "cross"],
  not_run: ["violet", "question"],
  skipped: ["grey", "dash"],
  xfailed: ["grey", "cross"],
  xpassed: ["amber", "check"],
  warning: ["grey", "alert"],
  new_warning: ["amber", "alert"],
  too_wide: ["grey", "dash"],
  disabled: ["grey", "dash"],
  inconclusive: ["violet", "question"],
  cancelled: ["grey", "stop"],
  new: ["red", "cross"],
  unknown: ["red", "question"],
  already_failing: ["blue", "clock"],
  machine: ["violet", "chip"],
  now_skipped: ["amber", "skip"],
  now_blocked: ["red", "skip"],
  fixed: ["green", "check"],
  slower: ["amber", "clock"],
  worse: ["red", "cross"],
  better: ["green", "check"],
  same: ["blue", "dash"],
  undecided: ["violet", "question"],
  added: ["blue", "plus"],
  removed: ["grey", "dash"],
};

export const tone = (kind) => LOOKS[kind][0];
export const shape = (kind) => icon(LOOKS[kind][1]);
export const state = (kind) => h(`span.state.${tone(kind)}`, shape(kind), t(kind));
export const chip = (kind, ...words) => h(`span.chip.${tone(kind)}`, shape(kind), words.length ? words : t(kind));
export const labelChip = (label) => chip(label.kind, label[preferences.language][0]);
export const evidence = (label) => label[preferences.language][1];

export function mark(kind) {
  return h(`span.state.${tone(kind)}`, { role: "img", title: t(kind), "aria-label": t(kind) }, shape(kind));
}

export function countsInWords(counts) {
  const said = KINDS.filter((kind) => counts[kind]).map((kind) => t(`count_${kind}`, counts[kind]));
  return said.join(t("comma")) || t("no_tests");
}

export function meter(counts) {
  const parts = KINDS.filter((kind) => counts[kind]);
  return h(
    "span.meter",
    parts.map((kind) => h(`i.${tone(kind)}`, { style: { flexGrow: counts[kind] } })),
  );
}

export function section(title, ...children) {
  return h("section", h("h2", title), children);
}

export function nothing(words, kind = "skipped") {
  return h(`p.nothing.${tone(kind)}`, shape(kind), h("span", words));
}

/** Draws the first of the items, and more on request. `holder` takes them, inside `frame` if there is one. */
export function paged(items, draw, { first = 100, holder = h("div.rows"), frame = holder } = {}) {
  let shown = 0;
  const more = h("button.more", { type: "button", onclick: () => more.grow()?.querySelector("a")?.focus() });
  more.grow = () => grow(200);
  function grow(count) {
    const drawn = items.slice(shown, shown + count).map(draw);
    holder.append(...drawn);
    shown += drawn.length;
    more.hidden = shown === items.length;
    more.textContent = t("show_more", items.length - shown);
    return drawn[0];
  }
  grow(first);
  return [frame, more];
}

export function testName(test) {
  const cut = test.name.split("[")[0].lastIndexOf("::") + 2;
  const parts = cut > 1 ? [h("span.faint", test.name.slice(0, cut)), h("wbr"), test.name.slice(cut)] : test.name;
  return h("span.name", parts);
}

export function testLink(test) {
  return test.absent ? testName(test) : h("a.item", { href: linkToTest(test) }, testName(test));
}

export function testRow(test, note = test.message, badge = test.label && labelChip(test.label)) {
  return h(
    "div.row",
    mark(test.kind),
    h("div.what", testLink(test), note && h("div.note", note)),
    h("div.aside", badge, h("span.cell-name", test.cell.name), h("span.time", test.ms > 0 && duration(test.ms))),
  );
}

export function searchBox() {
  const input = h("input", {
    type: "search",
    name: "q",
    value: address().q,
    placeholder: t("search"),
    "aria-label": t("search"),
    autocomplete: "off",
    spellcheck: "false",
    oninput: () => amend({ q: input.value }),
  });
  return h("label.search", icon("search"), input, h("kbd", "/"));
}

/** `choices` are pairs of a value and its words. The first is the default. */
export function picker(name, title, choices) {
  const select = h(
    "select",
    { name, "aria-label": title, onchange: () => amend({ [name]: select.value }) },
    choices.map(([value, words]) => new Option(words, value, false, value === address()[name])),
  );
  return select;
}

export function cellPicker() {
  const cells = run.cells.map((cell) => [cell.name, cell.name]);
  return cells.length > 1 && picker("cell", t("cell"), [["", t("all_cells")], ...cells]);
}

export function tally(words, count) {
  return [words, h("span.count", figure(count))];
}

export function copyButton(words, text) {
  const button = h("button", { type: "button", "aria-live": "polite", onclick: copy }, icon("copy"), words);
  async function copy() {
    const copied = await toClipboard(text(), button.parentNode);
    fill(button, icon(copied ? "check" : "alert"), t(copied ? "copied" : "not_copied"));
    setTimeout(() => fill(button, icon("copy"), words), 1500);
  }
  return button;
}

async function toClipboard(text, near) {
  try {
    await navigator.clipboard.writeText(text);
    return true;
  } catch {
    // Over plain HTTP, as on many an office's file server, only the old way works.
    const [area, focused] = [h("textarea", text), document.activeElement];
    near.append(area);
    area.select();
    const copied = document.execCommand("copy");
    area.remove();
    focused.focus();
    return copied;
  }
}
