// Failures, one entry for each cause.

import { groupBy, h } from "./dom.js";
import { output } from "./output.js";
import { cellPicker, chip, evidence, nothing, paged, picker, searchBox, testRow, tone } from "./parts.js";
import { counts, filterOf, LABELS, run } from "./run.js";
import { figure, preferences, t } from "./words.js";

const GLIMPSE_LINES = 6;
const MAIN_THREAD = /^((?:node \d+ \(.*?\), )?(?:rank \d+, )?pid \d+: .*)\n {2}Main thread .*\n( {4}.*(?:\n {4}.*)*)/m;
const CRASH = /^(Fatal Python error: .*)\n[\s\S]*?^Current thread .*\n((?: {2}.*\n?)+)/m;
const OF_PYTEST = /\/(_pytest|pluggy|pytest|accelci_agent)\/|runpy/;

/** What makes the run red comes first, and of that what is new. */
function urgency(test) {
  return LABELS.indexOf(test.label.kind) + (counts(test) ? 0 : LABELS.length);
}

export function causesOf(tests) {
  const sorted = tests.toSorted((one, other) => urgency(one) - urgency(other));
  const groups = [...groupBy(sorted, (test) => (test.kind === "not_run" ? test.message : test.detail.cause)).values()];
  return groups.sort(
    (one, other) => urgency(one[0]) - urgency(other[0]) || other[0].isStep - one[0].isStep || other.length - one.length,
  );
}

/** The lines around pytest's mark, or where a crash or a hang's odd rank stands, or else the end of what there is. */
function glimpse(test) {
  const attempt = test.detail?.attempts.findLast((each) => ["failed", "error"].includes(each.outcome));
  const text = attempt && (run.excerpts[attempt.details] || run.excerpts[attempt.tail]);
  if (!text || text.trim() === test.message) return null;
  const [, crash, stack] = text.match(CRASH) ?? [];
  const own = stack?.split("\n").filter((frame) => frame && !OF_PYTEST.test(frame));
  if (own?.length) return output([crash, ...own.slice(0, GLIMPSE_LINES - 1)].join("\n"));
  const lines = text.split("\n").filter((line) => line.trim());
  const error = lines.findIndex((line) => line.startsWith("E  "));
  const [, process, frames] = (error < 0 && text.match(MAIN_THREAD)) || [];
  if (process) return output([process, ...frames.split("\n").slice(1 - GLIMPSE_LINES)].join("\n"));
  const from = error < 0 ? Math.max(0, lines.length - GLIMPSE_LINES) : Math.max(0, error - 3);
  return output(lines.slice(from, from + GLIMPSE_LINES).join("\n"));
}

function cause(tests) {
  const [first] = tests;
  const labels = [...groupBy(tests, (test) => test.label.kind)];
  const name = ([kind, some]) =>
    chip(kind, some[0].label[preferences.language][0], labels.length > 1 && ` ${figure(some.length)}`);
  const row = (test) => {
    const note = [
      test.label.kind !== "machine" && h("span", evidence(test.label)),
      test.message !== first.message && h("span.cause-line", test.message),
    ];
    return labels.length > 1 ? testRow(test, note) : testRow(test, note, null);
  };
  return h(
    `article.cause.${tone(first.label.kind)}`,
    h(
      "header",
      labels.map(name),
      tests.every((test) => test.kind === "muted") && chip("muted"),
      h("span.faint", t("tests_count", tests.length)),
      h("h3", first.message || t(first.kind)),
    ),
    glimpse(first),
    paged(tests, row, { first: 3 }),
  );
}

export const failures = {
  count: () => run.failures.length,
  tools() {
    const kinds = LABELS.filter((kind) => run.failures.some((test) => test.label.kind === kind));
    const choices = kinds.map((kind) => [kind, t(`tile_${kind}`)]);
    return [searchBox(), picker("label", t("label"), [["", t("all_labels")], ...choices]), cellPicker()];
  },
  draw(place) {
    if (!run.failures.length) return nothing(t("no_failures"), run.verdict === "passed" ? "passed" : "skipped");
    const tests = run.failures.filter(filterOf(place));
    if (!tests.length) return nothing(t("no_match"));
    const causes = causesOf(tests);
    return [
      h("p.summary", { role: "status" }, t("causes_count", tests.length, causes.length)),
      paged(causes, cause, { first: 25, holder: h("div.causes") }),
    ];
  },
};
