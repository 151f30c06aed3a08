// Each metric: how it differs from the base, pair by pair, and how it has moved on the base branch.

import { h } from "./dom.js";
import { cellPicker, chip, nothing, paged, searchBox, tone } from "./parts.js";
import { run } from "./run.js";
import { duration, preferences, t } from "./words.js";

const PLOT = { width: 440, height: 150, left: 62, right: 10, edge: 12 };

const signed = (share) => (share > 9.99 ? ">+999%" : `${share < 0 ? "" : "+"}${(share * 100).toFixed(1)}%`);
const amount = (value) => String(Number(value.toPrecision(4)));

function svgElement(tag, attributes, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children.flat(Infinity));
  return element;
}

/** `marks` gets the scales, from a place among `count` and from a value. */
function plot(title, count, values, marks, ...legend) {
  const { width, height, left, right, edge } = PLOT;
  const [least, most] = [Math.min(...values), Math.max(...values)];
  const x = (place) => left + ((place + 0.5) / count) * (width - left - right);
  const y = (value) => height - edge - (most > least ? (value - least) / (most - least) : 0.5) * (height - 2 * edge);
  const axis = [...new Set([least, most])].map((value) => [
    svgElement("line", { class: "rule", x1: left, x2: width - right, y1: y(value), y2: y(value) }),
    svgElement("text", { x: left - 6, y: y(value) + 4 }, amount(value)),
  ]);
  const frame = { class: "plot", viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": title };
  return h("figure", h("figcaption", h("b", title), legend), svgElement("svg", frame, axis, marks(x, y)));
}

const dot = (kind, cx, cy, words) => svgElement("circle", { class: kind, cx, cy, r: 3.2 }, svgElement("title", {}, words));

function pairsPlot({ values }) {
  const marks = (x, y) =>
    values.map(([base, change], place) => [
      svgElement("line", { class: "pair", x1: x(place), x2: x(place), y1: y(base), y2: y(change) }),
      dot("base", x(place), y(base), `${t("metric_base")} ${amount(base)}`),
      dot("change", x(place), y(change), `${t("metric_change")} ${amount(change)}`),
    ]);
  const legend = [h("span", `○ ${t("metric_base")}`), h("span.key", `● ${t("metric_change")}`)];
  return plot(t("metric_pairs", values.length), values.length, values.flat(), marks, legend);
}

function trendPlot({ model, points, steps }) {
  const values = points.map(([, value]) => value);
  const marks = (x, y) => [
    steps.map(([at, , , , verdict]) =>
      svgElement("line", { class: `step ${tone(verdict)}`, x1: x(at - 0.5), x2: x(at - 0.5), y1: 0, y2: PLOT.height }),
    ),
    svgElement("polyline", { class: "pair", points: values.map((value, place) => `${x(place)},${y(value)}`).join(" ") }),
    points.map(([commit, value], place) => dot("point", x(place), y(value), `${commit} ${amount(value)}`)),
  ];
  const legend = steps.map(([, after, until, change, verdict]) =>
    h(`span.state.${tone(verdict)}`, t("metric_step", signed(change), `${after}..${until}`)),
  );
  const title = t("metric_trend", points.length, run.baseBranch ?? "");
  return plot(title, points.length, values, marks, h("span", model), legend);
}

function findingInWords({ change, low, high, better, tolerance, place }) {
  if (change === null) return null;
  const interval = low === null ? t("metric_no_interval") : t("metric_interval", signed(low), signed(high));
  const rule = t(`metric_${better}`, `${Number((tolerance * 100).toPrecision(6))}%`);
  return h("p", h("b", signed(change)), ` ${[interval, rule, place].join(" · ")}`);
}

function doubtInWords({ why, pairs, more_pairs: more, more_seconds: seconds }) {
  if (why || !more) return why && h("p", why[preferences.language]);
  return h("p", t(pairs + more > run.mostPairs ? "metric_noisy" : "metric_more", more, duration(seconds * 1000)));
}

function metricCard({ cell, test, name, value, model, compared, trends = [] }) {
  return h(
    `article.panel.metric.${tone(compared?.verdict ?? "added")}`,
    h(
      "header",
      compared && chip(compared.verdict),
      h("h3", value === undefined ? name : `${name} = ${amount(value)}`),
      h("span.faint", [test, cell, model].filter(Boolean).join(" · ")),
    ),
    compared && [findingInWords(compared), doubtInWords(compared)],
    h("div.plots", compared?.values.length > 0 && pairsPlot(compared), trends.map(trendPlot)),
  );
}

export const metrics = {
  hidden: () => !run.metrics.length,
  count: () => run.metrics.length,
  tools: () => run.metrics.length > 0 && [searchBox(), cellPicker()],
  draw({ q = "", cell }) {
    const words = q.toLowerCase().split(/\s+/);
    const has = (each) => words.every((word) => `${each.name} ${each.test}`.toLowerCase().includes(word));
    const found = run.metrics.filter((each) => (!cell || each.cell === cell) && has(each));
    if (!found.length) return nothing(t("no_match"));
    return [
      run.against && h("p.summary", t("metrics_against", run.against)),
      paged(found, metricCard, { first: 25, holder: h("div.causes") }),
      run.moreMetrics > 0 && h("p.faint", t("more_in_results", run.moreMetrics)),
    ];
  },
};
