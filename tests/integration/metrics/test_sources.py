"""Each way in which a test gives a metric, and the limits that need no base."""

import json
import shutil
import sqlite3

import pytest

from rig.needs import require

GIVING = """
import json, os
def write(**values):
    with open(os.environ["ACCELCI_METRICS"], "a") as file:
        print(json.dumps(values), file=file)
def test_property(record_property): record_property("loss", 0.25)
def test_lines(): write(name="loss", value=0.5)
def test_other_lines(): write(loss=0.75)
def test_printed(): print("speed: 10 it/s\\nspeed: 12.5 it/s")
def test_silent(): pass
def test_too_high(): write(loss=1.5)
def test_nan(): write(loss=float("nan"))
def test_words(record_property): record_property("loss", "n/a")
"""


def values(run):
    tests = run.tests().items()
    return {
        (name.split("::")[-1], metric["name"]): metric["value"]
        for name, test in tests
        for attempt in test["attempts"][-1:]
        for metric in attempt.get("metrics", ())
    }


@pytest.mark.parametrize("keys", [{}, pytest.param({"workers": 2}, marks=pytest.mark.extended)])
def test_metrics_reach_the_results_junit_and_history_and_a_bad_one_is_red(project, tmp_path, keys):
    metrics = {"loss": {"max": 1}, "speed": {"better": "higher", "pattern": r"speed: (\S+)"}}
    project.pytest_suite(GIVING, {"devices": 1}, metrics=metrics, **keys)
    run = project.accelci("run").expect(1)
    assert values(run) == {
        ("test_property", "loss"): 0.25,
        ("test_lines", "loss"): 0.5,
        ("test_other_lines", "loss"): 0.75,
        ("test_printed", "speed"): 12.5,
        ("test_too_high", "loss"): 1.5,
    }
    red = {name: outcome for name, outcome in run.outcomes().items() if outcome != "passed"}
    assert red == {"test_too_high": "failed", "test_nan": "error", "test_words": "error"}
    assert "the metric loss is 1.5, above its max of 1" in run.output
    junit = (run.folder / "junit.xml").read_text()
    assert 'name="test_it.py::test_printed::speed" value="12.5"' in junit
    assert '::model" value="cpu"' in junit
    database = sqlite3.connect(tmp_path / "state/history.db")
    [(value, model, versions)] = database.execute("SELECT value, model, versions FROM metrics WHERE name = 'speed'")
    database.close()
    assert (value, model, json.loads(versions)["model"]) == (12.5, "cpu", "cpu")


def test_a_metric_that_no_test_gives_is_an_error_of_the_whole_cell_and_not_of_a_shard(project):
    source = "def test_a(record_property): record_property('loss', 1)\ndef test_b(): pass"
    project.pytest_suite(source, metrics={"loss": {"better": "lower"}, "speed": {"better": "higher"}})
    project.commit()
    for shard in (1, 2):
        project.accelci("run", "--shard", f"{shard}/2", "--out", f"reports/{shard}").expect(0)
    merged = project.accelci("merge", "reports/1", "reports/2", "--out", "reports/all").expect(1)
    assert merged.test("missing metrics")["message"] == "the suite declares the metric speed, and no test gave it"
    again = project.accelci("rerun", "reports/all").expect(1)
    assert not again.test("test_b").get("carried_from")


BENCHMARK = """
def test_sum(benchmark):
    benchmark.extra_info["items"] = 100
    benchmark.pedantic(sum, [range(100)], rounds=5)
"""


@pytest.mark.extended
def test_pytest_benchmark_as_a_fixture_and_as_its_json(project):
    project.write("test_it.py", BENCHMARK)
    project.write("requirements.txt", "pytest-benchmark==5.3.1")
    metrics = {"test_*": {"better": "lower"}, "items": {"min": 100}}
    keys = {"metrics": metrics, "requirements": "requirements.txt"}
    command = 'python -m pytest -q --benchmark-json="$ACCELCI_METRICS"'
    project.workflow(
        {
            "fixture": {"kind": "pytest", **keys},
            "json": {"kind": "command", "command": command, **keys},
        }
    )
    found = values(project.accelci("run", timeout=600).expect(0))
    for test in ("test_sum", "json"):
        assert 0 < found[test, "test_sum"] < 0.1
        assert found[test, "test_sum.items"] == 100


@pytest.mark.extended
def test_a_ctest_entry_is_told_where_google_benchmark_must_write(project):
    require(shutil.which("ctest"), "needs ctest")
    entry = {"run_name": "BM_copy/8", "run_type": "iteration", "real_time": 250, "time_unit": "us"}
    project.write("out.json", json.dumps({"benchmarks": [entry]}))
    project.write("copy.sh", 'cp out.json "$BENCHMARK_OUT"')
    project.write("CTestTestfile.cmake", "add_test(copy /bin/sh copy.sh)\nadd_test(other /bin/true)")
    project.workflow({"native": {"kind": "ctest", "metrics": {"BM_*": {"better": "lower"}}}}, {"devices": 1})
    assert values(project.accelci("run").expect(0)) == {("copy", "BM_copy/8"): 0.00025}


@pytest.mark.extended
def test_every_recorded_value_counts_although_only_the_first_are_kept(project):
    source = """
        def test_diverges(record_property):
            for loss in [0.5] * 1100 + [float("nan")]: record_property("loss", loss)
        def test_grows(record_property):
            for loss in [0.5] * 1000 + [2] * 1001: record_property("loss", loss)
    """
    project.pytest_suite(source, {"devices": 1}, metrics={"loss": {"max": 1}})
    run = project.accelci("run").expect(1)
    assert run.outcomes() == {"test_diverges": "error", "test_grows": "failed"}
    assert len(run.test("test_grows")["attempts"][0]["properties"]) == 1001


def test_a_pattern_finds_its_last_match_in_output_that_is_too_long_to_keep(project):
    script = "echo accuracy 0.95; seq 200000; echo accuracy 0.1; seq 300000"
    metrics = {"accuracy": {"min": 0.9, "pattern": r"accuracy (\S+)"}}
    project.workflow({"job": {"kind": "command", "command": script, "metrics": metrics}})
    run = project.accelci("run").expect(1)
    assert values(run) == {("job", "accuracy"): 0.1}
    assert "bytes left out]\naccuracy 0.1\n" in run.log("job")
