// What else differs from the baseline: tests that now skip or cannot run, or were fixed, slowed, added or removed.

import { h } from "./dom.js";
import { baselineInWords } from "./overview.js";
import { cellPicker, nothing, paged, searchBox, section, shape, tally, testRow, tone } from "./parts.js";
import { filterOf, run } from "./run.js";
import { duration, preferences, t } from "./words.js";

const CHANGES = ["now_skipped", "now_blocked", "slower", "fixed", "added", "removed"];

function changeRow({ kind, test, before, now, excuse }) {
  if (kind === "slower") return testRow(test, `${duration(before)} → ${duration(now)}`);
  return testRow(test, [test.message, excuse?.[preferences.language]].filter(Boolean).join(" · "));
}

export const changes = {
  count: () => run.changes.length,
  tools: () => run.changes.length > 0 && [searchBox(), cellPicker()],
  draw(place) {
    if (!run.baseline) return nothing(baselineInWords());
    const matches = filterOf(place);
    const sections = CHANGES.map((kind) => {
      const found = run.changes.filter((change) => change.kind === kind && matches(change.test));
      const title = [h(`span.state.${tone(kind)}`, shape(kind)), tally(t(`title_${kind}`), found.length)];
      return found.length > 0 && section(title, paged(found, changeRow, { first: 10 }));
    });
    const none = nothing(t(run.changes.length ? "no_match" : "no_changes"));
    return [h("p.summary", baselineInWords()), sections.some(Boolean) ? sections : none];
  },
};
