"""`run --publish`, and what a run shows in its Actions job."""

import re
import signal

import pytest

from support.github import HANG, TOKEN, Reply
from support.project import wait_until
from support.runs import RunBuilder, attempt

WAIT = "touch started; until [ -e go ]; do sleep 0.05; done"
OVERALL, QUICK, SLOW = "accelci/ci", "accelci/ci/quick/box", "accelci/ci/slow/box"


def command(text):
    return {"kind": "command", "command": text, "devices": 0}


@pytest.fixture
def commit(project, github):
    project.workflow({"quick": command("true"), "slow": command(WAIT)})
    project.env |= github.env | {"GITHUB_REPOSITORY": "o/r"}
    return project.commit()


@pytest.fixture
def halfway(project, github, commit):
    running = project.start("run", "--publish", "--report-url", "https://reports.example/1")
    wait_until(lambda: github.states(commit) == {OVERALL: "pending", QUICK: "success", SLOW: "pending"})
    wait_until((project.root / "started").exists)
    return running


def test_statuses_follow_the_run(project, github, commit, halfway):
    project.write("go", "")
    project.finish(halfway).expect(0)
    assert github.states(commit) == {OVERALL: "success", QUICK: "success", SLOW: "success"}
    assert github.writes()[0].body["context"] == OVERALL
    assert {request.body["target_url"] for request in github.writes()} == {"https://reports.example/1"}


def test_a_cancel_leaves_nothing_pending(project, github, commit, halfway):
    halfway.send_signal(signal.SIGINT)
    project.finish(halfway).expect(130)
    wait_until(lambda: github.states(commit) == {OVERALL: "error", QUICK: "success", SLOW: "error"})
    assert github.statuses["o/r", commit][OVERALL]["description"].startswith("Cancelled")


def test_a_silent_github_does_not_hold_up_a_cancel(project, github, commit, halfway):
    github.faults.append(HANG)
    halfway.send_signal(signal.SIGTERM)
    assert "in the background" in project.finish(halfway, timeout=15).expect(143).output  # a request may take 20 s
    wait_until(lambda: github.states(commit) == {OVERALL: "error", QUICK: "success", SLOW: "error"})


def test_a_kill_leaves_nothing_pending(github, commit, halfway):
    halfway.kill()
    wait_until(lambda: github.states(commit) == {OVERALL: "error", QUICK: "success", SLOW: "error"})


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_a_run_that_is_ended_leaves_the_result_of_another_run(project, github, commit, halfway, number):
    github.statuses["o/r", commit][OVERALL] = {"context": OVERALL, "state": "success"}
    halfway.send_signal(number)
    wait_until(lambda: github.states(commit)[SLOW] == "error")  # the overall one would come before it
    assert github.states(commit)[OVERALL] == "success"


def test_a_live_run_hides_no_result_and_yields_to_a_later_run(project, github, job, commit):
    older, newer = (github.add_run(commit, event="push") for _ in range(2))
    github.add_artifact(newer, "accelci-run-1", b"")
    github.statuses["o/r", commit] = {OVERALL: {"context": OVERALL, "state": "failure"}}
    project.write("go", "")
    project.accelci("run", "--publish", env=job("push", {}, commit) | {"GITHUB_RUN_ID": str(older)}).expect(0)
    assert github.states(commit) == {OVERALL: "failure", QUICK: "success", SLOW: "success"}


@pytest.mark.extended
def test_with_1000_cells_a_live_run_and_its_publish_spend_a_handful_of_requests(project, github, commit):
    suites = {f"s{n}": command("true") | {"when": [f"part{n % 10}/**"]} for n in range(1000)}
    project.workflow(suites)
    base = project.commit()
    project.write("part0/new.py", "")
    head = project.commit()
    assert (
        len(project.accelci("run", "--publish", "--changed-since", base, timeout=190).expect(0).results["cells"]) == 100
    )
    project.accelci("publish").expect(0)
    assert github.states(head) == {OVERALL: "success"}
    assert [request.body["state"] for request in github.writes()] == ["pending", "success", "success"]


def test_a_failure_to_publish_changes_no_verdict(project, github, commit):
    project.workflow({"quick": command("false")})
    assert "uncommitted edits" in project.accelci("run", "--publish").expect(2).output
    assert not (project.root / "reports").exists()
    commit = project.commit()
    github.withheld.add("statuses")
    done = project.accelci("run", "--publish").expect(1)
    assert "`statuses: write`" in done.output
    assert done.results["verdict"] == "failed"

    github.withheld.clear()
    github.faults_of["repos/create-commit-status"].append(Reply(404))
    project.accelci("rerun", "--publish").expect(1)
    assert github.states(commit) == {OVERALL: "failure", QUICK: "failure"}


@pytest.mark.slow
def test_a_cell_that_the_comparison_turns_red_is_never_green(project, github, commit):
    source = "import os, pytest\ndef test_a(): pass\n@pytest.mark.skipif('SKIP' in os.environ, reason='')\n"
    project.pytest_suite(f"{source}def test_b(): pass", fail_on_new_skips=True)
    project.commit()
    project.accelci("run", "--out", "reports/before").expect(0)
    project.accelci("run", "--publish", "--baseline", "reports/before", env={"SKIP": "1"}).expect(1)
    assert {request.body["state"] for request in github.writes()} == {"pending", "failure"}


def workflow_commands(output):
    """The lines that the Actions runner would take for commands."""
    return [line for line in re.split(r"[\r\n]", output) if line.lstrip().startswith("::") or "##[" in line]


def test_a_job_gets_its_summary_annotations_groups_and_outputs(project, job, tmp_path):
    project.pytest_suite(
        f"""
        import pytest

        def test_good(): pass

        @pytest.mark.parametrize("name", ["a,b:c%"])
        def test_bad(name):
            print("::add-mask::x\\n ##[warning]y")
            pytest.fail("first {TOKEN}\\n::stop-commands::z")
        """
    )
    summary, outputs = tmp_path / "summary.md", tmp_path / "outputs"
    env = job("push", {}) | {"GITHUB_STEP_SUMMARY": str(summary), "GITHUB_OUTPUT": str(outputs)}
    done = project.accelci("run", env=env).expect(1)
    group, end, error = workflow_commands(done.output)
    assert group.startswith("::group::")
    assert end == "::endgroup::"
    assert error.startswith("::error file=test_it.py,line=8,title=unit/box%3A test_it.py%3A%3Atest_bad[a%2Cb%3Ac%25]::")
    said = dict(line.split("=", 1) for line in outputs.read_text().splitlines())
    counts = {"tests": "2", "passed": "1", "failed": "1", "flaky": "0", "error": "0", "skipped": "0", "not_run": "0"}
    assert said == {"verdict": "failed", "folder": str(done.folder), **counts}
    assert "first ***" in summary.read_text()
    assert TOKEN not in done.output + summary.read_text()


def test_a_merge_keeps_the_jobs_limits_and_its_verdict(project, job, tmp_path):
    tests = {f"t{n}": attempt("failed", f"cause {n} " + "测" * 3000) for n in range(30)}
    RunBuilder().tests(tests).end().save(project.root / "run")
    summary = tmp_path / "summary.md"
    summary.write_text("x" * (2**20 - 30_000))
    env = job("push", {}) | {"GITHUB_STEP_SUMMARY": str(summary), "GITHUB_OUTPUT": str(tmp_path / "absent/outputs")}
    output = project.accelci("merge", "run", "--out", "merged", env=env).expect(1).output
    assert [line.partition(" ")[0] for line in workflow_commands(output)] == ["::error"] * 10 + ["::notice::The"]
    assert "leave out 20 failures" in output
    assert "cannot write to GITHUB_OUTPUT" in output
    assert "30 failures" in summary.read_text()
    assert summary.stat().st_size <= 2**20
