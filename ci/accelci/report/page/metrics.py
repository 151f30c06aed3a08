"""What `static/metrics.js` draws: each metric with its value, its pairs and its trend."""

import json
from collections.abc import Callable
from typing import Any

from accelci.causes import Cause
from accelci.model import MetricComparison, MetricTrend, Run
from accelci.report.metrics import base_of, worst_first
from accelci.report.text import one_line, place, shortened, spelled
from accelci.results.metrics.evidence import metrics_of
from accelci.results.metrics.paired import LOOKS

_MOST_METRICS = 1_000

Json = dict[str, Any]


def metrics_data(run: Run, in_chinese: Callable[[str, Cause], str]) -> Json:
    found: dict[tuple[str, str, str], Json] = {
        (each.cell, each.test, each.metric): {"compared": _compared(each, in_chinese)} for each in worst_first(run)
    }
    for cell in run.cells if any(cell.metrics for cell in run.info.cells) else ():
        for test, metric in ((each.id, metric) for each in cell.tests for metric in metrics_of(each)):
            found.setdefault((cell.name, test, metric.name), {}).update(value=metric.value, model=spelled(metric.model))
    for trend in run.comparison.trends:
        found.setdefault((trend.cell, trend.test, trend.metric), {}).setdefault("trends", []).append(_trend(trend))
    metrics = [
        {"cell": spelled(cell), "test": shortened(spelled(test), 2_000), "name": one_line(name), **drawn}
        for (cell, test, name), drawn in [*found.items()][:_MOST_METRICS]
    ]
    return {
        "metrics": json.loads(json.dumps(metrics), parse_constant=lambda _: 0),  # a stored number may be infinite
        "moreMetrics": len(found) - len(metrics),
        "against": spelled(base_of(run)),
        "mostPairs": LOOKS[-1],
    }


def _compared(each: MetricComparison, in_chinese: Callable[[str, Cause], str]) -> Json:
    names = ("verdict", "change", "low", "high", "better", "tolerance", "pairs", "values", "more_pairs", "more_seconds")
    english = str(each.cause)
    why = each.cause and {"en": one_line(english, 1000), "zh": one_line(in_chinese(english, each.cause), 1000)}
    return {name: getattr(each, name) for name in names} | {"why": why, "place": place(each.host, each.devices)}


def _trend(trend: MetricTrend) -> Json:
    return {
        "model": spelled(trend.model),
        "points": [(spelled(commit[:8]), value) for commit, value in trend.points],
        "steps": [
            (step.at, spelled(step.after[:8]), spelled(step.until[:8]), step.change, step.verdict)
            for step in trend.steps
        ],
    }
