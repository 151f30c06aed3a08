"""`tests_for`, from the change to the tests that run."""

import re

import pytest

from support.selection import open_pull_request, small_project


@pytest.mark.slow
@pytest.mark.extended
def test_a_change_runs_its_tests_or_all_where_the_map_cannot_vouch_for_it(project):
    tests_for = {"a.c": ["test_a"], "b.c": ["test_gone"], "d.c": ["test_disabled"]}
    source = "import time\ndef test_a(): pass\ndef test_b(): time.sleep(1)\ndef test_disabled(): pass"
    project.pytest_suite(source, tests_for=tests_for, disable=["test_disabled"])
    project.commit()

    def after_changing(*files, command="run"):
        for file in files:
            project.write(file, "")
        finished = project.accelci(command, "--changed-since", "HEAD").expect(0)
        for file in files:
            (project.root / file).unlink()
        return finished

    assert after_changing("a.c").outcomes() == {"test_a": "passed"}
    for files, why in (
        (["a.c", "b.c"], "'test_gone', which matches no test"),
        (["d.c"], "only tests that are disabled"),
    ):
        run = after_changing(*files)
        assert run.outcomes() == {"test_a": "passed", "test_b": "passed", "test_disabled": "skipped"}
        assert why in run.output

    project.accelci("run").expect(0)
    whole, narrowed = (
        float(re.search(r"about ([\d.]+)s on free", plan.output)[1])
        for plan in (project.accelci("plan"), after_changing("a.c", command="plan"))
    )
    assert narrowed < 1 <= whole


@pytest.mark.extended
@pytest.mark.everywhere
def test_every_backend_records_what_a_rank_uses(backend):
    project = backend.project
    small_project(project)
    rank = "assert subprocess.call([sys.executable, '-c', 'import ops; exit(ops.b())']) == 2"
    project.write("test_rank.py", f"import subprocess, sys\ndef test_rank(): {rank}")
    project.commit()
    project.accelci("run", timeout=400).expect(0)
    open_pull_request(project, "ops.py", "return 2", "return 0")
    assert project.accelci("run", "--changed-since", "main", timeout=400).expect(1).outcomes().keys() == {
        "test_b",
        "test_rank",
    }
