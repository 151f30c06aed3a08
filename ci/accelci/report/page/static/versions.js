// What each cell ran on, and how that differs from the baseline.

import { h, icon } from "./dom.js";
import { plainText } from "./output.js";
import { nothing, paged } from "./parts.js";
import { run } from "./run.js";
import { t } from "./words.js";

function changesOf({ cell, host }) {
  return run.versionChanges.filter((change) => change.cell === cell.name && change.host === host);
}

function versionCard({ cell, host, recorded }) {
  const changed = changesOf({ cell, host });
  const entry = ([name, value]) => {
    const before = changed.find((change) => change.name === name)?.before;
    const was = before !== undefined && h("div.was", t("was", plainText(before)));
    return h(was ? "div.differs" : "div", h("dt", plainText(name)), h("dd", plainText(value), was));
  };
  return h(
    "article.panel.version",
    h(
      "header",
      h("h3", cell.name),
      h("span.faint", plainText(host)),
      changed.length > 0 && h("span.chip.amber", icon("alert"), t("differs")),
    ),
    h("dl", Object.entries(recorded).map(entry)),
  );
}

export const versions = {
  count: () => run.versionChanges.length,
  draw() {
    const all = run.cells.flatMap((cell) =>
      Object.entries(cell.versions).map(([host, recorded]) => ({ cell, host, recorded })),
    );
    if (!all.length) return nothing(t("no_versions"));
    all.sort((one, other) => changesOf(other).length - changesOf(one).length);
    const differing = run.versionChanges.length;
    return [
      run.baseline && h("p.summary", differing ? t("versions_differ", differing) : t("versions_same")),
      paged(all, versionCard, { holder: h("div.versions") }),
    ];
  },
};
