// What each card did, and when.

import { linkToTest } from "./address.js";
import { groupBy, h, icon } from "./dom.js";
import { nothing, picker, searchBox, section } from "./parts.js";
import { filterOf, run } from "./run.js";
import { duration, percent, t } from "./words.js";

const IN_TESTS = ["test", "failed", "retry"];
const USES = [...IN_TESTS, "spoiled", "setup", "waiting", "quarantined", "withheld", "idle"];
const BAR_MARKS = { failed: "✕", retry: "↻", spoiled: "?" };
const ZOOMS = ["", "4", "16"];

/** The share of the cards' time for each use, and for tests in all. */
export function cardShares(cards = run.timeline?.cards) {
  if (!cards) return null;
  const sum = (values) => values.reduce((total, value) => total + value, 0);
  const seconds = USES.map((use) => sum(cards.map((card) => card.seconds[use] ?? 0)));
  const total = sum(seconds) || 1;
  const shares = Object.fromEntries(USES.map((use, at) => [use, seconds[at] / total]));
  return { ...shares, inTests: sum(IN_TESTS.map((use) => shares[use])), total };
}

function usage() {
  const shares = cardShares();
  const uses = USES.filter((use) => shares[use] > 0);
  const key = (use) =>
    h(
      "li",
      { title: t(`about_${use}`) },
      h(`i.bar.use-${use}`, BAR_MARKS[use]),
      t(`use_${use}`),
      h("b", percent(shares[use])),
    );
  return h(
    "div.panel.usage",
    h("p", h("strong", percent(shares.inTests)), t("usage", run.timeline.cards.length, duration(shares.total * 1000))),
    h(
      "div.usage-bar",
      uses.map((use) => h(`i.bar.use-${use}`, { style: { flexGrow: shares[use] * 1000 } })),
    ),
    h("ul.legend", uses.map(key)),
  );
}

const along = (ms) => `${(100 * ms) / (run.timeline.ms || 1)}%`;

function bar([start, ms, use, number, count], matches, zoom) {
  const test = run.tests[number];
  const style = { left: along(start), width: along(ms) };
  const when = `${duration(start)} + ${duration(ms)}`;
  if (!test) return h(`i.bar.use-${use}`, { style, title: `${t(`use_${use}`)}: ${t(`about_${use}`)}\n${when}` });
  const name = count > 1 ? t("and_more", test.name, count - 1) : test.name;
  const title = `${name}\n${test.cell.name} · ${t(`use_${use}`)} · ${when}`;
  const roomy = (innerWidth * zoom * ms) / run.timeline.ms > 45;
  // The tab key stops at what went wrong. The list of tests reaches the rest.
  const attributes = { style, title, "aria-label": title, href: linkToTest(test), tabindex: use === "test" ? -1 : 0 };
  return h(
    `a.bar.use-${use}${matches(test) ? "" : ".dim"}`,
    attributes,
    h(
      "span",
      BAR_MARKS[use],
      roomy &&
        ` ${test.name
          .split("::")
          .at(-1)
          .replace(/^test_/, "")}`,
    ),
  );
}

function axis(zoom) {
  const steps = [1, 2, 5, 10, 20, 50, 100, 200, 500].concat(
    [1, 2, 5, 10, 30, 60, 120, 300, 600, 1800].map((s) => s * 1000),
  );
  const least = run.timeline.ms / ((Math.min(innerWidth, 1280) / 130) * zoom);
  const step = steps.find((each) => each >= least) ?? Math.ceil(least / 3_600_000) * 3_600_000;
  const ticks = Array.from({ length: Math.ceil((run.timeline.ms * (1 - 0.08 / zoom)) / step) }, (_, at) => at * step);
  const drawn = ticks.map((ms) => h("span", { style: { left: along(ms) } }, ms ? duration(ms) : "0"));
  return h("div.lane.axis", h("div.lane-name"), h("div.track", drawn));
}

function lanes(cards, place) {
  const zoom = ZOOMS.includes(place.zoom) ? Number(place.zoom) || 1 : 1;
  const matches = filterOf({ q: place.q });
  const lane = (card) =>
    h(
      "div.lane",
      h(
        "div.lane-name",
        t(card.vendor === "cpu" ? "slot" : "card", card.device),
        h("b", percent(cardShares([card]).inTests)),
      ),
      h(
        "div.track",
        card.bars.map((each) => bar(each, matches, zoom)),
      ),
    );
  const width = `${zoom * 100}%`;
  return h("div.panel.scroll", { tabindex: 0 }, h("div.lanes", { style: { width } }, axis(zoom), cards.map(lane)));
}

function quarantines() {
  const row = ([card, why, advice]) =>
    h(
      "div.row",
      h("span.state.violet", icon("chip")),
      h("div.what", [t("quarantine", card, why), advice].filter(Boolean).join(". ")),
    );
  return run.quarantines.length > 0 && h("section", h("div.rows", run.quarantines.map(row)));
}

export const timeline = {
  tools: () =>
    run.timeline && [
      searchBox(),
      picker(
        "zoom",
        t("zoom", "…"),
        ZOOMS.map((zoom) => [zoom, t("zoom", zoom || "1")]),
      ),
    ],
  draw(place) {
    if (!run.timeline) return [nothing(t("no_timeline")), quarantines()];
    const hosts = groupBy(run.timeline.cards, (card) => `${card.host} · ${card.vendor}`);
    return [usage(), quarantines(), [...hosts].map(([host, cards]) => section(host, lanes(cards, place)))];
  },
};
