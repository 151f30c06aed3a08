// The first screen: whose fault it is, the grid, and the new failures.

import { linkTo } from "./address.js";
import { groupBy, h, icon } from "./dom.js";
import { causesOf } from "./failures.js";
import {
  chip,
  countsInWords,
  evidence,
  labelChip,
  meter,
  nothing,
  paged,
  section,
  shape,
  state,
  testRow,
  tone,
} from "./parts.js";
import { counts, LABELS, run } from "./run.js";
import { cardShares } from "./timeline.js";
import { warningCard } from "./warnings.js";
import { duration, figure, percent, preferences, t } from "./words.js";

const labelled = (kind) => run.failures.filter((test) => test.label.kind === kind);
const changed = (kind) => run.changes.filter((change) => change.kind === kind);

function headline() {
  const blocking = (kind) => labelled(kind).filter(counts).length;
  if (run.verdict === "cancelled") return t(run.killed ? "head_killed" : "head_cancelled");
  if (!run.cells.length) return t(`head_${run.whyEmpty}`);
  if (run.verdict === "failed") {
    if (blocking("new")) return t("head_new", blocking("new"));
    if (blocking("unknown")) return t("head_unknown", blocking("unknown"));
    const altered = labelled("already_failing").filter((test) => test.blocks && test.label.otherCause).length;
    if (altered) return t("head_altered", altered);
    const [old, flaky] = [blocking("already_failing"), blocking("flaky")];
    return t(old && flaky ? "head_known" : old ? "head_old" : "head_flaky", old + flaky);
  }
  if (run.verdict === "inconclusive") {
    if (blocking("machine")) return t("head_machine", blocking("machine"));
    if (run.counts.not_run) return t("head_not_run", run.counts.not_run);
    return t("head_nothing_ran", run.cells.filter((cell) => cell.verdict !== "passed").length);
  }
  const skips = changed("now_skipped").length;
  const passes = (run.counts.passed ?? 0) + (run.counts.xpassed ?? 0) + (run.counts.flaky ?? 0);
  return skips ? t("head_new_skips", skips) : t("head_passed", passes);
}

export function baselineInWords() {
  const { baseline, baseBranch } = run;
  if (!baseline) return baseBranch ? t("no_baseline_of", baseBranch) : t("no_baseline");
  const name = baseline.branch ?? t("run_named", baseline.run);
  return baseline.commit ? t("compared_at", name, baseline.commit.slice(0, 8)) : t("compared", name);
}

function hero() {
  const said = run.cells.length > 0 && [t("sentence", countsInWords(run.counts)), baselineInWords()];
  return h(`div.hero.${tone(run.verdict)}`, shape(run.verdict), h("div", h("h1", headline()), h("p", said)));
}

function tile(kind, count, place) {
  const content = [h("b", figure(count)), h("span.state", shape(kind), t(`tile_${kind}`))];
  return count ? h(`a.tile.${tone(kind)}`, { href: linkTo(place) }, content) : h("div.tile.zero", content);
}

/** Without a baseline, "0 new" would be a guess. */
function tiles() {
  const known = (kind) => run.baseline || ["flaky", "machine"].includes(kind);
  const kinds = LABELS.filter((kind) => labelled(kind).length || (kind !== "unknown" && known(kind)));
  return h(
    "div.tiles",
    kinds.map((kind) => tile(kind, labelled(kind).length, { view: "failures", label: kind })),
    run.baseline && ["now_skipped", "fixed"].map((kind) => tile(kind, changed(kind).length, { view: "changes" })),
  );
}

function gridCell(cell) {
  if (!cell) return h("td");
  if (!cell.tests) {
    const awaited = cell.awaited.map(([kind, name]) => t(`awaited_${kind}`, name)).join(t("awaited_or"));
    const why = awaited ? t("awaited", awaited) : cell.why || t(cell.unaffected ? "unaffected" : "not_selected");
    const word = t(awaited ? "waits" : "left_out");
    return h("td", h("div.box.left-out", h("span.state", shape("skipped"), word), h("small", why)));
  }
  const fresh = cell.tests.filter((test) => test.blocks && test.label?.kind === "new").length;
  const view = cell.tests.some(counts) ? "failures" : "tests";
  return h(
    "td",
    h(
      `a.box.${tone(cell.verdict)}`,
      { href: linkTo({ view, cell: cell.name }) },
      h("span.box-head", state(cell.verdict), fresh > 0 && h("span.fresh", t("count_new", fresh))),
      meter(cell.counts),
      h("small", countsInWords(cell.counts)),
    ),
  );
}

function grid() {
  const cells = [...run.cells, ...run.leftOut];
  const columns = [...new Set(cells.map((cell) => cell.column))];
  const rows = [...groupBy(cells, (cell) => cell.row)];
  const first = 12;
  const passed = ([, row]) => Number(!row.some((cell) => cell.tests && cell.verdict !== "passed"));
  if (rows.length > first) rows.sort((one, other) => passed(one) - passed(other));
  const holder = h("tbody");
  const head = h(
    "tr",
    h("td"),
    columns.map((column) => h("th", { scope: "col" }, column || t("imported"))),
  );
  const draw = ([name, row]) =>
    h(
      "tr",
      h("th", { scope: "row" }, name),
      columns.map((column) => gridCell(row.find((cell) => cell.column === column))),
    );
  const frame = h("div.scroll", h("table.grid", h("thead", head), holder));
  const made = section(t("grid"), paged(rows, draw, { first, holder, frame }));
  made.classList.toggle("wide", columns.length > 3);
  return made;
}

const LEADING = 4;

/** A few failures are named one by one, and many by their causes. */
function failureList(found, labelToo) {
  const causes = causesOf(found);
  const draw = ([test, ...same]) => {
    const note = [h("span.cause-line", test.message), test.label.kind !== "machine" && h("span", evidence(test.label))];
    const badges = [
      same.length > 0 && h("span.chip.grey", t("same_cause", same.length)),
      labelToo && labelChip(test.label),
    ];
    return testRow(test, note, badges);
  };
  return paged(found.length <= LEADING ? causes.flat().map((test) => [test]) : causes, draw, { first: LEADING });
}

const leadingLabel = () => LABELS.find((each) => labelled(each).some(counts));

function culprits() {
  const kind = leadingLabel();
  const cleared =
    run.baseline && run.verdict !== "cancelled" && run.cells.length > 0 && !["new", "unknown"].includes(kind);
  return h(
    "div.stack",
    cleared && section(t("title_new"), nothing(t("no_new"), run.verdict === "inconclusive" ? "skipped" : "passed")),
    kind && section(t(`title_${kind}`), failureList(labelled(kind).filter(counts), false)),
  );
}

function runnersUp() {
  const kind = leadingLabel();
  const others = run.failures.filter((test) => !(counts(test) && test.label.kind === kind));
  const skips = changed("now_skipped").map((change) => change.test);
  const warned = run.testWarnings.filter((group) => group.newIn.length);
  const sections = [
    skips.length > 0 &&
      section(
        t("title_now_skipped"),
        paged(skips, (test) => testRow(test), { first: LEADING }),
      ),
    warned.length > 0 &&
      section(
        t("title_new_warnings"),
        paged(warned, (group) => warningCard(group, 1), { first: LEADING, holder: h("div.causes") }),
      ),
    others.length > 0 && section(t(kind ? "title_others" : "title_harmless"), failureList(others, true)),
  ].filter(Boolean);
  return (
    sections.length > 0 &&
    h(
      "div.split",
      sections.map((each) => h("div.stack", each)),
    )
  );
}

function selectionNotices({ cell, applied, whyWhole, leftOut, tests, ms, missed, score }) {
  const said = whyWhole
    ? t("selection_whole", cell, whyWhole[preferences.language])
    : t(applied ? "selection_applied" : "selection_shadow", cell, leftOut, tests, duration(ms));
  return [
    ["grey", "info", said],
    missed.length > 0 && ["amber", "alert", t("selection_missed", cell, missed.length, missed.slice(0, 5).join(", "))],
    score.runs > 0 && ["grey", "info", t("selection_score", cell, score.missed, score.failures, score.runs)],
  ];
}

function notices() {
  const carried = groupBy(
    run.tests.filter((test) => test.carriedFrom),
    (test) => test.carriedFrom,
  );
  const leaks = run.tests.filter((test) => test.detail?.leaks.length);
  const shares = cardShares();
  const to = (view, words) => h("a", { href: linkTo({ view }) }, words);
  const all = [
    ...run.quarantines.map(([card, reason]) => ["violet", "chip", to("timeline", t("quarantine", card, reason))]),
    ...run.warnings.map((warning) => ["amber", "alert", warning[preferences.language]]),
    run.versionChanges.length > 0 && [
      "amber",
      "alert",
      to("versions", t("versions_differ", run.versionChanges.length)),
    ],
    ...run.selections.flatMap(selectionNotices),
    ...run.flags.map((flag) => [flag === "mixed" ? "amber" : "grey", "info", t(`flag_${flag}`)]),
    ...[...carried].map(([earlier, tests]) => ["grey", "info", t("carried", tests.length, earlier)]),
    shares?.inTests > 0 && ["grey", "clock", to("timeline", t("card_share", percent(shares.inTests)))],
  ].filter(Boolean);
  const draw = ([colour, symbol, words]) => h("div.row", h(`span.state.${colour}`, icon(symbol)), h("div.what", words));
  const leakRow = (test) => testRow(test, test.detail.leaks.join("; "), chip("error", t("leak")));
  return [
    all.length > 0 && section(t("notices"), paged(all, draw, { first: 8 })),
    leaks.length > 0 && section(t("leaks"), paged(leaks, leakRow, { first: 3 })),
  ];
}

export const overview = {
  draw: () => [
    hero(),
    run.cells.length > 0 && tiles(),
    h("div.split", run.cells.length + run.leftOut.length > 0 && grid(), culprits()),
    runnersUp(),
    notices(),
  ],
};
