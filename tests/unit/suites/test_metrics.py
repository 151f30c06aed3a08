"""Declaring metrics, and reading them from what a test left."""

import json

import pytest

from accelci.agent.matches import MatchKeepingOutput
from accelci.config.metrics import MetricRule
from accelci.model import Attempt
from accelci.suites.metrics import owing_metrics, with_metrics

LINES = '{"name": "loss", "value": 1}\n{"loss": 2, "other": "text"}\n\n{"metric": "loss", "value": "9"}\n'


def read(written=b"", output=b"", name="loss", **rule):
    rules = {name: MetricRule(better="lower", **rule)}
    attempt = with_metrics(Attempt(outcome="passed"), rules, "t.py::test_a", written=written, outputs=[output])
    return owing_metrics(attempt, rules, "t.py::test_a")


def values(attempt):
    assert attempt.outcome == "passed", attempt.message
    return {metric.name: metric.value for metric in attempt.metrics}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-32"])
@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_several_values_give_their_median_however_the_file_is_saved(encoding, end):
    assert values(read(LINES.replace("\n", end).encode(encoding))) == {"loss": 2}


@pytest.mark.parametrize("value", ["NaN", "Infinity", "-1e999", "null", "true", '"fast"', "[1]", '""', '"0,125"'])
def test_what_is_no_finite_number_is_an_error_even_beside_good_values(value):
    attempt = read(f'{LINES}{{"loss": {value}}}'.encode())
    assert (attempt.outcome, attempt.metrics) == ("error", ())
    assert "not a finite number" in attempt.message


@pytest.mark.parametrize("text", ['{"loss": 1', "loss=1", "7", '{"benchmarks": [{}]}', "[" * 100_000])
def test_a_damaged_file_is_an_error(text):
    assert read(text.encode()).message.startswith("ACCELCI_METRICS holds ")


def test_a_pattern_takes_its_last_match_without_colours():
    output = b"rate 1\rrate \x1b[32m12,345.5\x1b[0m\r\n\xff"
    assert values(read(output=output, pattern=r"^rate (\S+)$")) == {"loss": 12345.5}


@pytest.mark.parametrize("pattern", [r"^(\S+) it/s", r"^done\n(\S+) it/s$"])
@pytest.mark.parametrize("place", [0, 256 * 1024 - 8, 256 * 1024 - 2, 700_000, 2_000_000 - 768 * 1024 + 8, 2_000_000])
def test_a_last_match_is_found_wherever_long_output_is_cut(pattern, place):
    def noise(size):
        return (b" " * 99 + b"\n") * (size // 100) + b"\n" * (size % 100)

    printed = b"done\n1 it/s\n" + noise(place) + b"done\r\n\x1b[1m123.5\x1b[0m it/s\n" + noise(2_000_000 - place)
    for size in (4096, len(printed)):
        kept = MatchKeepingOutput([pattern])
        for start in range(0, len(printed), size):
            kept.write(printed[start : start + size])
        output = kept.take()
        assert len(output) < 1_400_000
        assert values(read(output=output, pattern=pattern)) == {"loss": 123.5}
        assert kept.take() == b""


def test_limits_include_their_ends_and_a_named_test_must_give_its_metric():
    assert values(read(b'{"loss": 2}', min=2, max=2)) == {"loss": 2}
    assert read(b'{"loss": 2}', min=2.5).message == "the metric loss is 2, below its min of 2.5"
    assert read(tests="test_a").message == "it gave no metric loss"
    assert values(read(b'{"loss": 9}', tests="test_b", max=1)) == {}


def test_a_value_that_two_rules_match_is_given_for_both_and_held_to_both():
    rules = {"l*": MetricRule(better="lower"), "loss": MetricRule(max=3, tests="t")}
    for value, outcome in ((3, "passed"), (4, "failed")):
        attempt = with_metrics(Attempt(outcome="passed"), rules, "t", written=b'{"loss": %d}' % value)
        assert (owing_metrics(attempt, rules, "t").outcome, attempt.metrics[0].declared) == (outcome, ("l*", "loss"))


def google(*entries):
    usual = {"run_name": "BM_a/8", "run_type": "iteration", "time_unit": "ms", "cpu_time": 500, "iterations": 9}
    return json.dumps({"context": {}, "benchmarks": [usual | each for each in entries]}, indent=2).encode()


def test_google_benchmarks_samples_aggregates_counters_and_errors():
    mean, median = ({"run_type": "aggregate", "aggregate_name": name} for name in ("mean", "median"))
    samples = google(*({"real_time": n, "rate": 7} for n in (1000, 2000, 9000)), mean | {"real_time": 4000})
    assert values(read(samples, name="BM_*")) == values(read(samples, name="*")) == {"BM_a/8": 2}
    assert values(read(samples, name="cpu_time")) == {"BM_a/8.cpu_time": 0.5}
    assert values(read(samples, name="BM_a*.rate")) == {"BM_a/8.rate": 7}
    assert values(read(google(mean | {"real_time": 1}, median | {"real_time": 3000}), name="BM_*")) == {"BM_a/8": 3}
    assert values(read(google({"skipped": True, "real_time": 0}), name="BM_*")) == {}
    for name in ("BM_*", "cpu_time", "BM_*.cpu_time"):
        failed = google({"error_occurred": True, "error_message": "no card", "real_time": 0})
        assert "no card" in read(failed, name=name).message


@pytest.mark.parametrize(
    ("rule", "words"),
    [
        ("{better: lower, tolerance: 3}", "'3' is not a percentage"),
        ("{better: faster}", "cannot be 'faster'"),
        ("{beter: lower}", "Did you mean 'better'?"),
        ("{tolerance: 3%}", "it needs 'better'"),
        ("{min: 2, max: 1}", "no value can pass"),
        ("{min: .nan}", "is not a number"),
        ("{better: higher, tolerance: 100%}", "less than 100%"),
        ("{better: lower, pattern: '('}", "not a regular expression"),
        ("{better: lower, pattern: loss}", "must have one group"),
    ],
)
def test_a_bad_rule_is_refused_with_its_line(project, rule, words):
    suite = f"suites:\n  s:\n    kind: command\n    command: x\n    metrics:\n      loss: {rule}\n"
    project.write("accelci.yaml", f"runners: {{box: {{}}}}\n{suite}")
    output = project.accelci("plan").expect(2).output
    assert "accelci.yaml:7" in output
    assert words in output
