"""The metrics of an attempt: from its properties, its output, and what it wrote to the file `ACCELCI_METRICS`."""

import json
import math
import os
import re
import statistics
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from accelci.agent.matches import plain_text
from accelci.agent.wire import METRICS_BYTES, METRICS_VARIABLE
from accelci.config.metrics import MetricRule
from accelci.model import Attempt, Metric
from accelci.names import NamePatterns
from accelci.suites.base import LeaseContext

_FILE = "metrics"
_THOUSANDS = re.compile(r"[-+]?[1-9][0-9]{0,2}(,[0-9]{3})+(\.[0-9]*)?")
_BETWEEN_DOCUMENTS = re.compile(r"[\s\ufeff]*")
_SECONDS = {"ns": 1e-9, "us": 1e-6, "ms": 1e-3, "s": 1.0}
_GOOGLES_OWN = ("family_index", "per_family_instance_index", "repetitions", "repetition_index", "threads", "iterations")


class _Value(NamedTuple):
    """One value as a test gave it, declared or not."""

    name: str
    value: object
    field: str = ""  # where `name` is a benchmark's: which of its figures this is
    is_time: bool = False  # the figure that the benchmark's name alone stands for


def variables_for(context: LeaseContext) -> dict[str, str]:
    """A CTest entry's command is not the user's to add a flag to, but Google Benchmark reads each from a variable."""
    names = (METRICS_VARIABLE, "BENCHMARK_OUT") if context.suite.kind == "ctest" else (METRICS_VARIABLE,)
    return dict.fromkeys(names, f"{context.agent.folder}/{_FILE}") if context.suite.metrics else {}


def take_written(context: LeaseContext) -> bytes:
    """Empties the file for the next test. A pytest process does that itself, and sends the text as a property."""
    agent, folder = context.agent, Path(context.agent.folder)
    if context.suite.kind == "pytest" or not (found := agent.list_files(folder, [_FILE]).get(_FILE)):
        return b""
    with tempfile.TemporaryDirectory(prefix="accelci-") as scratch:
        copy = Path(scratch, _FILE)
        try:
            if found[1] <= METRICS_BYTES:
                agent.get(folder / _FILE, copy)
            agent.put(Path(os.devnull), folder / _FILE)
            return copy.read_bytes()
        except OSError:
            return f"a file that cannot be read, or has more than {METRICS_BYTES >> 20} MiB".encode()


def with_metrics(
    attempt: Attempt,
    rules: Mapping[str, MetricRule],
    test: str,
    *,
    written: bytes = b"",
    outputs: Sequence[bytes] = (),
    model: str = "",
    gates: bool = True,
) -> Attempt:
    """A pass ends where a value is no finite number. With `gates`, also where one is beyond its limit."""
    sent = [each.value for each in attempt.properties if each.name == METRICS_VARIABLE]
    attempt = replace(attempt, properties=tuple(each for each in attempt.properties if each.name != METRICS_VARIABLE))
    if attempt.outcome != "passed":
        return attempt
    errors, failures, metrics = list[str](), list[str](), dict[str, Metric]()
    values = [_Value(each.name, each.value) for each in attempt.properties]
    try:
        for text in (*sent, written.decode(json.detect_encoding(written), errors="replace")):
            values += _values_in(text)
    except ValueError as error:
        errors.append(f"{METRICS_VARIABLE} holds {error}")
    for declared, rule in rules.items():
        if rule.tests and not NamePatterns(rule.tests).matching(test):
            continue
        found = _printed(declared, rule.pattern, outputs) if rule.pattern else _named(declared, values)
        for name, given in found.items():
            if wrong := [each for each in given if not math.isfinite(_number(each))]:
                errors.append(f"the metric {name} is {str(wrong[0])[:200]!r}, which is not a finite number")
                continue
            value = median_of(map(_number, given))
            metric = metrics.get(name) or Metric(
                name=name, value=value, declared=(), model=model, better=rule.direction, tolerance=rule.tolerance
            )
            metrics[name] = replace(metric, declared=(*metric.declared, declared))
            failures += _beyond_limits(name, value, rule) if gates else ()
    attempt = replace(attempt, metrics=tuple(metrics.values()))
    if errors or failures:
        return replace(attempt, outcome="error" if errors else "failed", message="; ".join([*errors, *failures][:10]))
    return attempt


def owing_metrics(attempt: Attempt, rules: Mapping[str, MetricRule], test: str) -> Attempt:
    """A pass ends where a rule names the test, and it gave no such metric. On several hosts, any node may give it."""
    given = {name for metric in attempt.metrics for name in metric.declared}
    missing = [name for name, rule in rules.items() if name not in given and NamePatterns(rule.tests).matching(test)]
    if attempt.outcome != "passed" or not missing:
        return attempt
    return replace(attempt, outcome="error", message="; ".join(f"it gave no metric {name}" for name in missing[:10]))


def median_of(values: Iterable[float]) -> float:
    return statistics.median(value / 2 for value in values) * 2  # no sum may overflow


def _beyond_limits(name: str, value: float, rule: MetricRule) -> Iterator[str]:
    if rule.min is not None and value < rule.min:
        yield f"the metric {name} is {value:.10g}, below its min of {rule.min:.10g}"
    if rule.max is not None and value > rule.max:
        yield f"the metric {name} is {value:.10g}, above its max of {rule.max:.10g}"


def _number(value: object) -> float:
    """NaN for all that is none."""
    text = str(value).strip()
    try:
        return float(text.replace(",", "") if _THOUSANDS.fullmatch(text) else text)
    except ValueError:
        return math.nan


def _printed(name: str, pattern: str, outputs: Sequence[bytes]) -> dict[str, list[object]]:
    """The last match in each, since a test often prints its progress first."""
    matches = [match for each in outputs for match in re.findall(pattern, plain_text(each), re.MULTILINE)[-1:]]
    return {name: matches} if matches else {}


def _named(declared: str, values: list[_Value]) -> dict[str, list[object]]:
    """By the name under which each is kept. A benchmark's figure goes by `BENCHMARK.FIELD`, or by the field alone."""
    glob = re.compile(".*".join(map(re.escape, re.split(r"\*+", declared))), re.DOTALL)
    found: dict[str, list[object]] = {}
    for each in values:
        whole = f"{each.name}.{each.field}" if each.field else each.name
        by_field = each.field and (
            declared == each.field or (declared.endswith(f".{each.field}") and glob.fullmatch(whole))
        )
        if by_field or ((each.is_time or not each.field) and glob.fullmatch(each.name)):
            name = (whole if by_field else each.name).encode(errors="backslashreplace").decode()
            found.setdefault(name, []).append(each.value)
    return found


def _values_in(text: str) -> Iterator[_Value]:
    """Of JSON documents, one after the other. Raises ValueError."""
    decoder, place = json.JSONDecoder(), 0
    while (gap := _BETWEEN_DOCUMENTS.match(text, place)) and (start := gap.end()) < len(text):
        try:
            document, place = decoder.raw_decode(text, start)
            yield from _values_of(document)
        except (ValueError, RecursionError, KeyError, TypeError, AttributeError, OverflowError):
            line = text[start : start + 100].splitlines()[0]
            raise ValueError(f'{line!r}. Write JSON lines such as {{"name": "loss", "value": 0.25}}') from None


def _values_of(document: Any) -> Iterator[_Value]:
    if isinstance(document, list):
        yield from (value for each in document for value in _values_of(each))
    elif isinstance(document.get("benchmarks"), list):
        yield from _of_benchmarks(document["benchmarks"])
    elif "value" in document and isinstance(name := document.get("name", document.get("metric")), str):
        yield _Value(name, document["value"])
    else:
        yield from (_Value(name, value) for name, value in document.items())


def _of_benchmarks(benchmarks: list[Any]) -> Iterator[_Value]:
    """pytest-benchmark's or Google Benchmark's. Times are in seconds."""
    with_samples = {each.get("run_name") for each in benchmarks if each.get("run_type") != "aggregate"}
    for each in benchmarks:
        name = str(each.get("run_name") or each["name"])
        if "stats" in each:
            figures = {**(each.get("extra_info") or {}), **each["stats"]}.items()
            yield from (_Value(name, value, field, field == "median") for field, value in figures if field != "data")
        elif each.get("error_occurred"):
            message = each.get("error_message") or "an error"
            yield from (_Value(name, message, field, field == "real_time") for field in ("real_time", "cpu_time"))
        elif each.get("skipped") or (each.get("run_type") == "aggregate" and name in with_samples):
            continue
        elif each.get("aggregate_name", "median") == "median":
            unit = _SECONDS[each.get("time_unit", "ns")]
            for field, value in each.items():
                if isinstance(value, int | float) and field not in _GOOGLES_OWN:
                    scale = unit if field in ("real_time", "cpu_time") else 1
                    yield _Value(name, value * scale, field, field == "real_time")
