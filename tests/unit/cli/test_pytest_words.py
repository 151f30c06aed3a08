"""The words that users of pytest type."""

import pytest

from accelci.cli import completion
from accelci.plan.arguments import names_among, with_paths_moved
from support.runs import RunBuilder


@pytest.fixture
def suite(project):
    project.write("tests/slow/test_a.py", "")
    project.workflow({"unit": {"kind": "pytest"}})
    return project


@pytest.mark.parametrize(
    ("typed", "names"),
    [
        ("tests/slow/test_a.py::test_ok", ["tests/slow/test_a.py::test_ok"]),
        ("-v test_ok --tb=short tests", ["test_ok", "tests"]),
        ("--ignore tests/slow --deselect tests/slow/test_a.py::t -k tests --sizes 1 2", []),
    ],
)
def test_names_are_told_from_values(suite, typed, names):
    assert names_among(typed.split(), suite.root) == (names, [word for word in typed.split() if word not in names])


def test_only_paths_move(suite):
    typed = "--ignore slow --junitxml=out.xml -k slow --speed slow --data=slow/test_a.py --rate 0.5"
    meant = "--ignore tests/slow --junitxml=tests/out.xml -k slow --speed slow --data=tests/slow/test_a.py --rate 0.5"
    assert " ".join(with_paths_moved(typed.split(), suite.root / "tests", suite.root)) == meant


@pytest.mark.parametrize(
    ("typed", "hint"),
    [
        ("run -- --co", "accelci plan --tests"),
        ("run --collect-only", "accelci plan --tests"),
        ("run -q", "accelci run -- -q"),
        ("run -- --runslow tests/slow/test_a.py", "Put a test before --"),
        ("plan tests --github-matrix", "give no TEST"),
        ("plan -k x --github-matrix", "give no TEST"),
    ],
)
def test_a_refusal_says_what_to_type(suite, typed, hint):
    assert hint in suite.accelci(*typed.split()).expect(2).output


def test_usage_and_completion(suite, monkeypatch):
    assert "[[" not in suite.accelci("run", "--help").expect(0).output
    RunBuilder().end().save(suite.root / "reports/20260101-000000-aaaaaa")
    monkeypatch.chdir(suite.root)
    assert completion.test_paths("te") == ["tests/slow/test_a.py"]
    assert (completion.runs("20"), completion.runs("re")) == (["20260101-000000-aaaaaa"], ["reports/"])
