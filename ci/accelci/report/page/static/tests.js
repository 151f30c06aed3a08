// Every test, and the skipped ones by their reason.

import { groupBy, h } from "./dom.js";
import { cellPicker, chip, nothing, paged, picker, searchBox, testRow, tone } from "./parts.js";
import { filterOf, KINDS, run } from "./run.js";
import { figure, t } from "./words.js";

function ordered(found, order) {
  if (order === "slowest") return found.sort((one, other) => other.ms - one.ms);
  if (order === "listed") return found;
  const byKind = groupBy(found, (test) => test.kind);
  return [].concat(...KINDS.map((kind) => byKind.get(kind) ?? []));
}

export const tests = {
  count: () => run.tests.length,
  tools() {
    const kinds = KINDS.filter((kind) => run.counts[kind]).map((kind) => [
      kind,
      `${t(kind)} (${figure(run.counts[kind])})`,
    ]);
    const orders = ["", "slowest", "listed"].map((order) => [order, t(`order_${order || "worst"}`)]);
    return [
      searchBox(),
      picker("outcome", t("outcome"), [["", t("all_outcomes")], ...kinds]),
      cellPicker(),
      picker("order", t("order"), orders),
    ];
  },
  draw(place) {
    const found = ordered(run.tests.filter(filterOf(place)), place.order);
    if (!found.length) return nothing(t(run.tests.length ? "no_match" : "no_tests_ran"));
    const note = (test) => test.message || (test.kind === "not_run" && t(`why_${test.reason}`));
    return [
      h("p.summary", { role: "status" }, t("tests_count", found.length)),
      paged(found, (test) => testRow(test, note(test))),
    ];
  },
};

const isNewSkip = (test) => test.change === "now_skipped";

function reason(group) {
  const [first] = group;
  const fresh = group.filter(isNewSkip).length;
  return h(
    `article.cause.${tone(fresh ? "now_skipped" : "skipped")}`,
    h(
      "header",
      fresh ? chip("now_skipped", t("count_now_skipped", fresh)) : chip(first.kind),
      h("span.faint", t("tests_count", group.length)),
      h("h3", first.message || t("no_reason")),
    ),
    paged(group, (test) => testRow(test, null, fresh < group.length && isNewSkip(test) && chip("now_skipped")), {
      first: 3,
    }),
  );
}

export const skips = {
  count: () => run.skips.length,
  tools: () => [searchBox(), cellPicker()],
  draw(place) {
    const found = run.skips.filter(filterOf(place)).sort((one, other) => isNewSkip(other) - isNewSkip(one));
    if (!found.length) return nothing(t(run.skips.length ? "no_match" : "no_skips"));
    const groups = [...groupBy(found, (test) => `${test.kind} ${test.message}`).values()];
    groups.sort((one, other) => isNewSkip(other[0]) - isNewSkip(one[0]) || other.length - one.length);
    return [
      h("p.summary", { role: "status" }, t("reasons_count", found.length, groups.length)),
      paged(groups, reason, { first: 25, holder: h("div.causes") }),
    ];
  },
};
