"""Suites that wait for a trigger, through `run`, `rerun` and `merge`."""

import json

import pytest


def command(script, **keys):
    return {"kind": "command", "command": script, **keys}


def test_a_waiting_suite_neither_runs_nor_counts_as_removed(project, tmp_path):
    wide = command("true", trigger={"events": ["schedule"], "labels": ["wide"]})
    project.workflow({"quick": command(f"test -e {tmp_path}/mended"), "wide": wide})
    project.commit()
    night = project.accelci("run", "--event=schedule", "--out", tmp_path / "night").expect(1)
    assert night.outcomes() == {"quick": "failed", "wide": "passed"}
    push = project.accelci("run", "--event=push", "--baseline", night.folder).expect(1)
    assert (push.outcomes(), push.results["comparison"]["changes"]) == ({"quick": "failed"}, [])
    assert "wide/box   waits   it waits for the event schedule or the label 'wide'" in push.output

    (tmp_path / "mended").touch()
    assert project.accelci("rerun", push.folder).expect(0).outcomes() == {"quick": "passed"}
    project.write("edit.py", "")
    assert project.accelci("rerun", push.folder).expect(0).outcomes() == {"quick": "passed"}


def test_a_run_in_which_every_suite_waits_says_so(project):
    project.workflow({"long": command("false", trigger={"events": ["schedule"]})})
    job = {"GITHUB_ACTIONS": "true", "GITHUB_EVENT_NAME": "push"}
    for args in (["run"], ["merge", "reports/latest", "--out", "gate"]):
        finished = project.accelci(*args, env=job).expect(0)
        assert finished.results["cells"] == []
        assert "nothing to run: every suite waits for a trigger" in finished.output


@pytest.mark.extended
def test_the_jobs_of_a_label_run_what_it_needs_in_shards(project, tmp_path):
    suites = {
        "build": command("touch lib", artifacts=["lib"], runners=["box"], trigger={"events": ["release"]}),
        "wide": command("test -e lib", needs=["build"], runners=["npu"], trigger={"labels": ["wide"]}),
        "long": command("false", trigger={"events": ["schedule"]}),
    }
    project.workflow(suites, runners={"box": {}, "npu": {"shards": 2}})
    project.write("README", "")
    project.commit()
    matrix = project.accelci("plan", "--github-matrix", "--event=pull_request", "--label=wide").expect(0).output
    runs = tmp_path / "runs"
    for at, job in enumerate(json.loads(matrix)["include"]):
        args = [f"--event={job['event']}", *(f"--label={label}" for label in job["event_labels"])]
        args += [f"--runner={job['runner']}", *(f"--cell={cell}" for cell in job["cells"])]
        args += ["--with", runs, "--shard", job["shard"]] if job["stage"] > 1 else []
        project.accelci("run", *args, "--out", runs / str(at)).expect(0)
        (project.root / "lib").unlink(missing_ok=True)
    gate = project.accelci("merge", runs, "--out", tmp_path / "gate").expect(0)
    assert gate.outcomes() == {"build": "passed", "wide": "passed"}
    assert "1 suite waits for a trigger" in gate.output
    assert project.accelci("merge", runs / "0", "--out", tmp_path / "lost").expect(3).outcomes()["wide"] == "not_run"
