// The same tests side by side across runners: what a port has yet to do.

import { address, linkToTest } from "./address.js";
import { groupBy, h, icon } from "./dom.js";
import { nothing, paged, picker, searchBox, state, testName, tone } from "./parts.js";
import { filterOf, run } from "./run.js";
import { t } from "./words.js";

const passes = (test) => ["passed", "xpassed", "flaky"].includes(test?.kind);
// A test that did not run proves nothing about the port.
const lags = (test) => Boolean(test) && !passes(test) && test.kind !== "not_run";

let comparison;

/** Other tools' results name no runner, so each file is a column. */
function sideBySide() {
  if (comparison) return comparison;
  const columnOf = (cell) => cell.column || cell.name;
  const suites = [...groupBy(run.cells, (cell) => (cell.column ? cell.row : ""))].filter(
    ([, cells]) => cells.length > 1,
  );
  const rows = [];
  for (const [suite, cells] of suites) {
    const byName = groupBy(
      cells.flatMap((cell) => [...cell.tests.filter((test) => !test.isStep), ...cell.absent.values()]),
      (test) => test.name,
    );
    for (const found of byName.values()) {
      if ((suite || found.length > 1) && !found.every((test) => test.cause)) rows.push({ suite, found });
    }
  }
  const columns = new Set();
  for (const row of rows) for (const test of row.found) columns.add(columnOf(test.cell));
  comparison = {
    rows,
    columns: [...columns],
    on: (row, column) => row.found.find((test) => columnOf(test.cell) === column),
  };
  return comparison;
}

function chosenRows({ q, show, passing, lagging }) {
  const { rows, on } = sideBySide();
  const matches = filterOf({ q });
  const holds = (row, column, quality) =>
    column ? quality(on(row, column)) : show === "all" || row.found.some(quality);
  return rows.filter((row) => holds(row, passing, passes) && holds(row, lagging, lags) && row.found.some(matches));
}

/** A spreadsheet would take some text for a formula, a number or a date. An apostrophe keeps it text. */
function csvField(text) {
  const risky = /^\s*[=+\-@＝＋－＠]|^[\t\r]|^\s*\d[\d\s.,:/eE%+-]*$/.test(text);
  return `"${risky ? "'" : ""}${text.replaceAll('"', '""')}"`;
}

function exportCsv() {
  const { columns, on } = sideBySide();
  const pair = (test) => [test?.kind ?? "", test?.message ?? ""];
  const lines = [
    ["suite", "test", ...columns.flatMap((column) => [column, `${column} message`])],
    ...chosenRows(address()).map((row) => [
      row.suite,
      row.found[0].name,
      ...columns.flatMap((column) => pair(on(row, column))),
    ]),
  ];
  // Without the byte order mark, Excel does not read Chinese.
  const csv = new Blob(["\ufeff", ...lines.map((line) => `${line.map(csvField).join(",")}\r\n`)], { type: "text/csv" });
  const href = URL.createObjectURL(csv);
  h("a", { href, download: "parity.csv" }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

function parityCell(test, column) {
  if (!test) return h("td.faint", { "data-column": column }, t("absent"));
  const content = [h("a", { href: linkToTest(test) }, state(test.kind)), lags(test) && h("div.note", test.message)];
  return h(lags(test) ? `td.lags.${tone(test.kind)}` : "td", { "data-column": column }, content);
}

function parityTable(rows) {
  const { columns, on } = sideBySide();
  const holder = h("tbody");
  const head = h(
    "tr",
    [t("test"), ...columns].map((title) => h("th", { scope: "col" }, title)),
  );
  const draw = (row) => {
    const telling = row.found.find(lags) ?? row.found[0];
    const name = h(
      "th",
      { scope: "row" },
      h("a.item", { href: linkToTest(telling) }, testName(telling)),
      h("div.note", row.suite),
    );
    return h(
      "tr",
      name,
      columns.map((column) => parityCell(on(row, column), column)),
    );
  };
  return paged(rows, draw, { holder, frame: h("div.scroll.panel", h("table.list.parity", h("thead", head), holder)) });
}

export const parity = {
  count: () => chosenRows({}).length,
  tools() {
    const { rows, columns } = sideBySide();
    const runners = (key) =>
      picker(key, t(key, "…"), [["", t(`${key}_any`)], ...columns.map((column) => [column, t(key, column)])]);
    return (
      rows.length > 0 && [
        searchBox(),
        picker("show", t("show"), [
          ["", t("show_gaps")],
          ["all", t("show_all")],
        ]),
        runners("passing"),
        runners("lagging"),
        h("button", { type: "button", onclick: exportCsv }, icon("download"), t("export")),
      ]
    );
  },
  draw(place) {
    const all = sideBySide().rows.length;
    if (!all) return nothing(t("no_parity"));
    const rows = chosenRows(place);
    if (!rows.length) return parity.count() || place.q ? nothing(t("no_match")) : nothing(t("no_gaps"), "passed");
    const words = place.show === "all" ? t("tests_count", rows.length) : t("gaps_count", rows.length, all);
    return [h("p.summary", { role: "status" }, words), parityTable(rows)];
  },
};
