"""`accelci bisect --over` and `--order`."""

import shlex

import pytest

from support.bisecting import bisect


def test_over_finds_the_first_bad_value_in_the_order_written(project):
    suite = {"kind": "command", "command": "touch made; case ${{ matrix.torch }} in 2.1?) exit 1; esac"}
    project.workflow({"check": suite}, {"devices": 3}, matrix={"torch": ["2.7", "2.8", "2.9", "2.10", "2.11"]})
    assert bisect(project, "check", "--over", "torch").expect(0)["culprit"] == "2.10"
    assert not (project.root / "made").exists()
    assert "Did you mean 'torch'?" in project.accelci("bisect", "check", "--over", "torh").expect(2).output


def polluted(project, tests, needed):
    source = "".join(f"def test_{name}(): SEEN.add({name!r})\n" for name in tests)
    victim = f"def test_victim(): assert not SEEN >= {set(needed)}\n"
    project.pytest_suite(f"SEEN = set()\n{source}{victim}", {"devices": 1}, retries=1)
    run = project.accelci("run").expect(0)
    assert "Order is the suspect" in run.output
    [hint] = [line for line in run.output.splitlines() if "accelci bisect" in line]
    answer = bisect(project, *shlex.split(hint)[2:]).expect(0)
    assert answer["polluters"] == [f"test_it.py::test_{name}" for name in needed]
    assert answer["culprit"] == answer["polluters"][0]
    return answer


@pytest.mark.extended
def test_the_hint_leads_to_a_pair_of_polluters(project):
    answer = polluted(project, "abcdefg", "be")
    assert (
        project.accelci(*shlex.split(answer["command"])[1:]).test("test_victim")["attempts"][0]["outcome"] == "failed"
    )


@pytest.mark.extended
def test_the_hint_leads_to_the_polluter(project):
    polluted(project, "ab", "b")


def test_in_order_runs_the_named_tests_in_one_process(project):
    project.pytest_suite("SEEN = []\ndef test_victim(): assert not SEEN\ndef test_polluter(): SEEN.append(1)")
    run = project.accelci("run", "--in-order", "test_polluter", "test_it.py::test_victim").expect(1)
    assert run.outcomes() == {"test_polluter": "passed", "test_victim": "failed"}
