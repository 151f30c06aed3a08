"""Variables from outside the workflow that make a tool run a part of a suite."""

import pytest

from accelci.model import Selection
from accelci.plan.load import load_plan
from accelci.suites.narrowing import altering_addopts, narrowing_variable
from accelci.suites.registry import kind_of


@pytest.mark.parametrize(
    "options",
    [
        *("-k fast", "-kfast", "-qk fast", "-m 'not slow'", "--deselect=a.py::t", "--lf", "--sw", "--co"),
        *("--ignore tests/a", "--ignore-glob=*_npu.py", "tests/a.py", "-q tests", "--tb short tests", "@options.txt"),
        *("-c other.ini", "-o python_files=a*.py", "-p no:unittest", "--splits 2 --group 1", "--cov=src tests", "'"),
    ],
)
def test_pytest_options_that_select(options):
    assert narrowing_variable({"PYTEST_ADDOPTS": options}) == "PYTEST_ADDOPTS"


@pytest.mark.parametrize(
    "options",
    [
        *("", " ", "-q", "-xvs", "-ra", "-r fE", "-vrs", "--color=yes", "--color yes", "-p no:cacheprovider"),
        *("-pno:randomly", "--tb=short --durations 10", "-W error::UserWarning", "-Wignore", "-n auto", "-n4"),
        *("-o cache_dir=/tmp/c", "--cov src --cov-report=", "--junitxml out.xml --strict-markers", "--maxfail=3"),
    ],
)
def test_pytest_options_that_select_nothing(options):
    assert narrowing_variable({"PYTEST_ADDOPTS": options}) == ""


@pytest.mark.parametrize(
    "option",
    [
        *("--tol=1", "-W ignore", "--reruns=5", "--runxfail", "--no-cov", "--cov-fail-under=0", "--timeout=0"),
        *("-o xfail_strict=false", "-o addopts=", "-p no:warnings", "-p my_plugin", "-c other.ini", "@options.txt"),
    ],
)
@pytest.mark.parametrize("before", ["", "-q -k fast", "--lf", "tests/a.py", "--cov src", "--cov-report="])
def test_pytest_options_that_can_turn_red_to_green(before, option):
    assert altering_addopts({"PYTEST_ADDOPTS": f"{before} {option}"}) == (option,)


@pytest.mark.parametrize(
    "options",
    [
        *("", "-xvs -ra --color yes", "-p no:cacheprovider -n auto", "-o cache_dir=/tmp/c", "--cov src --tb=short"),
        *("-k fast -m 'not slow'", "--deselect a.py::t --ignore=b", "--lf tests"),
    ],
)
def test_pytest_options_that_only_select_or_change_the_output(options):
    assert altering_addopts({"PYTEST_ADDOPTS": options}) == ()


@pytest.mark.parametrize(
    ("name", "selecting", "harmless"),
    [("GTEST_FILTER", "Ops.*", "*"), ("GTEST_TOTAL_SHARDS", "4", "1"), ("ARGS", "-j4 -R ops", "-j4 -V")],
)
def test_variables_of_googletest_and_ctest(name, selecting, harmless):
    assert narrowing_variable({name: selecting}) == name
    assert narrowing_variable({name: harmless, "GTEST_COLOR": "1", "CTEST_PARALLEL_LEVEL": "4"}) == ""


@pytest.mark.parametrize(
    ("runner", "suite", "expected"),
    [
        ("{}", "", "PYTEST_ADDOPTS"),
        ("{}", "env: {PYTEST_ADDOPTS: -k own}", ""),
        ("{env: {PYTEST_ADDOPTS: -k own}}", "", ""),
        ("{backend: docker, image: i}", "", ""),
        ("{backend: docker, image: i, secrets: [PYTEST_ADDOPTS]}", "", "PYTEST_ADDOPTS"),
    ],
)
def test_only_what_the_tests_inherit_narrows_a_listing(project, monkeypatch, runner, suite, expected):
    monkeypatch.setenv("PYTEST_ADDOPTS", "-k fast")
    file = project.write("a.yaml", f"runners: {{r: {runner}}}\nsuites: {{s: {{kind: command, command: x, {suite}}}}}")
    [cell] = load_plan(file, Selection()).cells
    assert kind_of("s", cell.suite, "cpu", (), cell.inherited).known().narrowed_by == expected
