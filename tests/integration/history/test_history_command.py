import json

from accelci.model import Lineage, RunInfo
from accelci.results.history import database
from accelci.results.history.lineage import lineage_of
from support.runs import attempt


def words(output):
    return [" ".join(line.split()) for line in output.splitlines()]


def test_the_command_shows_the_history_and_rebuilds_it_from_runs_added_at_once(runs, project):
    assert "No run of o/r is recorded" in project.accelci("history").expect(0).output
    bad_card = attempt("failed", "boom", devices=(7,))
    runs({"t.py::shaky": [bad_card, "passed"], "t.py::slow": attempt("passed", seconds=60)})
    runs({"t.py::shaky": bad_card, "t.py::slow": attempt("passed", seconds=120)})
    runs({"t.py::shaky": "passed"}, commit="c2")
    runs({"t.py::shaky": bad_card}, untrusted=True)
    shown = project.accelci("history").expect(0).output
    assert {
        "o/r: 3 runs",
        "2 of 3 ci unit/box t.py::shaky",
        "2m 00s ci unit/box t.py::slow",
        "npu-01 [7] 2 of 2 (100%) 0",
        "npu-01 [4] 0 of 4 (0%) 0",
    } <= set(words(shown))
    record = project.accelci("history", "shaky").expect(0).output
    assert [line.split()[2] for line in record.splitlines()[-3:]] == ["passed", "failed", "flaky"]
    assert "no test that matches 'nope'" in project.accelci("history", "nope").expect(2).output

    database.history_file().unlink()
    adders = [project.start("history", "--add", "reports") for _ in range(3)]
    assert all("it is untrusted" in project.finish(adder).expect(0).output for adder in adders)
    assert project.accelci("history").output == shown
    assert "nowhere holds no run" in project.accelci("history", "--add", "nowhere").expect(2).output


def test_a_pull_request_is_never_taken_for_the_base_branch(project):
    commit = project.commit()
    info = RunInfo(
        id="r", workflow="ci", workflow_file="a.yaml", folder=str(project.root), started=0, commit=commit, branch="main"
    )
    assert lineage_of(info, {}) == Lineage(project=str(project.root), base_branch="main", branch="main")
    on_main = {"GITHUB_REF": "refs/heads/main", "GITHUB_SHA": commit}
    for event in ("pull_request", "pull_request_target", "issue_comment", "workflow_run", "merge_group"):
        assert lineage_of(info, on_main | {"GITHUB_EVENT_NAME": event}).branch is None
    push = on_main | {"GITHUB_EVENT_NAME": "push"}
    assert lineage_of(info, push).branch == "main"
    assert lineage_of(info, push | {"GITHUB_SHA": "another"}).branch is None
    assert lineage_of(info, push | {"GITHUB_REF": "refs/tags/main"}).branch is None
    assert lineage_of(info, {"GITHUB_BASE_REF": "v2"}) == Lineage(project=str(project.root), base_branch="v2")
    payload = project.write("event.json", json.dumps({"repository": {"default_branch": "develop"}}))
    assert lineage_of(info, {"GITHUB_EVENT_PATH": str(payload)}).base_branch == "develop"
    for remote in ("git@example.invalid:O/R.git", "https://user:token@example.invalid/o/r/"):
        project.git("config", "remote.origin.url", remote)
        assert lineage_of(info, {}).project == "o/r"
