// What the tests warned of, by text.

import { h } from "./dom.js";
import { cellPicker, chip, nothing, paged, searchBox, testRow, tone } from "./parts.js";
import { filterOf, run } from "./run.js";
import { t } from "./words.js";

export function warningCard(group, first = 3) {
  const kind = group.newIn.length ? "new_warning" : "warning";
  return h(
    `article.cause.${tone(kind)}`,
    h(
      "header",
      chip(kind),
      h("span.faint", [group.category, t("times", group.count), group.where].filter(Boolean).join(" · ")),
      h("h3", group.message),
    ),
    group.collecting.length > 0 && h("div.row.faint", t("while_collecting", group.collecting.join(", "))),
    paged(group.tests, (test) => testRow(test, null, null), { first }),
  );
}

/** With only the tests that the search and the filter leave. */
function narrowed(group, { q = "", cell }) {
  const text = `${group.category} ${group.message} ${group.where}`.toLowerCase();
  const rest = q.split(/\s+/).filter((word) => word && !text.includes(word.toLowerCase()));
  return {
    ...group,
    tests: group.tests.filter(filterOf({ q: rest.join(" "), cell })),
    collecting: group.collecting.filter((name) => !rest.length && (!cell || name === cell)),
  };
}

export const warnings = {
  count: () => run.testWarnings.length,
  tools: () => run.testWarnings.length > 0 && [searchBox(), cellPicker()],
  draw(place) {
    const groups = run.testWarnings.map((group) => narrowed(group, place));
    const found = groups.filter((group) => group.tests.length + group.collecting.length > 0);
    if (!found.length) return nothing(t(groups.length ? "no_match" : "no_warnings"));
    const fresh = found.filter((group) => group.newIn.length).length;
    return [
      h(
        "p.summary",
        { role: "status" },
        t(run.baseline ? "warnings_new_count" : "warnings_count", found.length, fresh),
      ),
      paged(found, (group) => warningCard(group), { first: 25, holder: h("div.causes") }),
      run.moreWarnings > 0 && h("p.faint", t("more_in_results", run.moreWarnings)),
    ];
  },
};
