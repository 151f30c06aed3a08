"""This repository's own workflows and action, under `act`, on a small project."""

import contextlib
import json
import shutil

import pytest

from support.actions.act import Act
from support.project import REPOSITORY
from support.runs import RunBuilder

pytestmark = [pytest.mark.root, pytest.mark.slow]

WORKFLOW = """
    name: pr
    runners:
      hosted: {labels: [ubuntu-latest]}
      npu: {labels: [self-hosted, cards]}
    suites:
      build:
        kind: command
        command: mkdir -p out && cp ../check.sh out/check && chmod +x out/check
        artifacts: [out/*]
        when: ["**", "!**.md"]
      unit: {kind: command, command: out/check, needs: [build], when: ["**", "!**.md"]}
    matrix:
      include: [{suite: build, runner: hosted}, {suite: unit, runner: npu}]
"""
WITH_CARDS = ["ACCELCI_SELF_HOSTED=true"]
OVERALL, BUILD, UNIT = "accelci/pr", "accelci/pr/build/hosted", "accelci/pr/unit/npu"


@pytest.fixture
def act(project):
    for name in (".github", "runners/hooks"):
        shutil.copytree(REPOSITORY / name, project.root / name)
    shutil.copy(REPOSITORY / "action.yml", project.root)
    job = project.root / ".github/workflows/accelci-job.yml"
    job.write_text(job.read_text().replace("runner.environment", "env.RUNNER_ENVIRONMENT"))  # act lacks the first
    project.write("workflows/pr.yaml", WORKFLOW)
    set_check(project, "true")
    project.commit()
    with contextlib.closing(Act(project)) as made:
        yield made


def set_check(project, command):
    project.write("check.sh", f"#!/bin/sh\necho ran >> {project.root.parent}/card-time\n{command}\n")


def card_time(project):
    log = project.root.parent / "card-time"
    return log.read_text().count("ran") if log.exists() else 0


def open_pull(act, repository="o/r"):
    """Commits the project's edits to a branch, and checks the test merge out. Returns the head and the event."""
    project = act.project
    base = project.git("rev-parse", "HEAD")
    project.git("switch", "-qc", "topic")
    head = project.commit()
    project.git("switch", "-qc", "test-merge", "main")
    project.git("merge", "-q", "--no-ff", "-m", "merge", head)
    act.ask("/_add/commit", sha=project.git("rev-parse", "HEAD"), parents=[base, head])
    act.ask("/_add/pull", number=7, head=head, fork=repository)
    pull = {
        "number": 7,
        "head": {"sha": head, "ref": "topic", "repo": {"full_name": repository}},
        "base": {"sha": base, "ref": "main", "repo": {"full_name": "o/r"}},
    }
    return head, {"number": 7, "action": "opened", "pull_request": pull}


def rerun_comment(act):
    comment = act.ask("/_add/comment", number=7, login="keeper", body="/accelci rerun")["id"]
    comment["created_at"] = "2026-01-02T00:00:00Z"
    return {"action": "created", "issue": {"number": 7, "pull_request": {"url": "-"}}, "comment": comment}


@pytest.mark.extended
def test_a_lost_cell_is_red_and_a_re_run_turns_it_green_without_card_time(act, project):
    project.write("new.py", "")
    head, event = open_pull(act)
    done = act.run("pull_request", event, run_id=1, variables=WITH_CARDS, ACT_TEST_LOSE="accelci-job-npu-*")
    assert done.returncode == 1, done.stdout
    assert act.states(head) == {OVERALL: "error", BUILD: "success", UNIT: "error"}, done.stdout
    assert "results did not arrive" in act.statuses(head)[UNIT]["description"]
    assert card_time(project) == 1

    done = act.run("pull_request", event, run_id=1, attempt=2, variables=WITH_CARDS, without=["stage1"])
    assert done.returncode == 0, done.stdout
    assert act.states(head) == dict.fromkeys([OVERALL, BUILD, UNIT], "success"), done.stdout
    assert card_time(project) == 1
    assert act.statuses(head)[OVERALL]["target_url"].endswith("/accelci-report-2.html")
    assert len(act.ask("/_state")["comments"]) == 1


@pytest.mark.extended
def test_a_green_push_is_the_baseline_of_a_red_pull_request(act, project):
    base = project.git("rev-parse", "HEAD")
    push = act.ask("/_add/run", head=base, event="push", head_branch="main", conclusion="success")["id"]
    done = act.run("push", {"ref": "refs/heads/main", "after": base}, run_id=push, variables=WITH_CARDS)
    assert done.returncode == 0, done.stdout
    assert act.states(base) == dict.fromkeys([OVERALL, BUILD, UNIT], "success")

    set_check(project, "echo the kernel is wrong; exit 1")
    head, event = open_pull(act)
    done = act.run("pull_request", event, run_id=2, variables=WITH_CARDS)
    assert done.returncode == 1, done.stdout
    assert act.states(head) == {OVERALL: "failure", BUILD: "success", UNIT: "failure"}, done.stdout
    merged, baseline = act.store / "2/accelci-run-1", act.store / f"{push}/accelci-run-1"
    assert any("the kernel is wrong" in log.read_text() for log in merged.glob("logs/*/*"))
    assert json.loads((baseline / "results.json").read_text())["info"]["id"] in (merged / "results.json").read_text()


def test_the_schedule_runs_the_nightly_workflow_at_low_priority(act, project):
    project.write(
        "workflows/nightly.yaml",
        f"""
        name: nightly
        runners: {{npu: {{labels: [self-hosted, cards]}}}}
        suites: {{long: {{kind: command, command: sh ../ancestors.sh $$ > {act.base}/ancestors}}}}
        """,
    )
    project.write(
        "ancestors.sh",
        """
        xargs -0 < /proc/$1/cmdline
        parent=$(sed -n 's/^PPid:\\s*//p' /proc/$1/status)
        [ "$parent" = 0 ] || exec sh "$0" "$parent"
        """,
    )
    tip = project.commit()
    done = act.run("schedule", {"schedule": "23 18 * * *"}, run_id=1, variables=WITH_CARDS)
    assert done.returncode == 0, done.stdout
    assert act.states(tip) == {"accelci/nightly": "success", "accelci/nightly/long/npu": "success"}
    state = act.ask("/_state")
    assert ({status["sha"] for status in state["statuses"]}, state["comments"]) == ({tip}, [])
    [command] = [line for line in (act.base / "ancestors").read_text().splitlines() if "/accelci run " in line]
    assert " --low-priority " in command
    assert command.endswith(" workflows/nightly.yaml")


@pytest.mark.extended
def test_the_merge_queue_runs_shards_and_the_cell_that_needs_them(act, project):
    project.write(
        "workflows/pr.yaml",
        """
        name: pr
        runners:
          hosted: {labels: [ubuntu-latest]}
          npu: {labels: [self-hosted, cards], shards: 2}
        suites:
          unit: {kind: pytest, artifacts: [made-*]}
          summary: {kind: command, command: cat made-0 made-1 made-2 made-3, needs: [unit]}
        matrix:
          include: [{suite: unit, runner: npu}, {suite: summary, runner: hosted}]
        """,
    )
    project.write(
        "workflows/test_it.py",
        """
        import pathlib, pytest
        @pytest.mark.parametrize("n", range(4))
        def test_it(n): pathlib.Path(f"made-{n}").touch()
        """,
    )
    project.write(".gitignore", "made-*\n__pycache__/\n.pytest_cache/\n")
    base = project.commit()
    push = act.ask("/_add/run", head=base, event="push", head_branch="main", conclusion="success")["id"]
    on_main = RunBuilder("unit/npu", id="on-main").tests({"test_it": "passed"}, "unit/npu")
    on_main.end().save(act.store / f"{push}/accelci-run-1")
    project.git("switch", "-qc", "gh-readonly-queue/main/pr-7")
    queued = project.commit()
    group = {"head_sha": queued, "base_sha": base, "base_ref": "refs/heads/main"}
    done = act.run("merge_group", {"merge_group": group}, run_id=2, variables=WITH_CARDS)
    assert done.returncode == 0, done.stdout
    assert act.states(queued) == dict.fromkeys([OVERALL, UNIT, "accelci/pr/summary/hosted"], "success")
    assert act.statuses(queued)[OVERALL]["description"] == "Passed: 5 passed"
    shards = [json.loads(file.read_text()) for file in act.store.glob("2/accelci-job-npu-*/*/results.json")]
    assert [len(shard["cells"][0]["tests"]) for shard in shards] == [2, 2]
    merged = json.loads((act.store / "2/accelci-run-1/results.json").read_text())
    assert merged["comparison"]["baseline"]["run"] == "on-main"


@pytest.mark.extended
def test_a_failed_stage_holds_up_the_cells_that_need_it(act, project):
    (project.root / "check.sh").unlink()
    head, event = open_pull(act)
    act.run("pull_request", event, run_id=1, variables=WITH_CARDS, without=["stage2", "gate"])
    done = act.run("pull_request", event, run_id=1, variables=WITH_CARDS, without=["stage1"])
    assert act.states(head) == {OVERALL: "failure", BUILD: "failure", UNIT: "error"}, done.stdout
    assert "needed suite" in act.statuses(head)[UNIT]["description"]


def test_a_repository_without_cards_runs_the_hosted_cells(act, project):
    project.write("new.py", "")
    head, event = open_pull(act)
    done = act.run("pull_request", event, run_id=1)
    assert done.returncode == 0, done.stdout
    assert act.states(head) == dict.fromkeys([OVERALL, BUILD, UNIT], "success")
    assert "no self-hosted runner" in act.statuses(head)[UNIT]["description"]
    assert card_time(project) == 0


def test_a_change_that_affects_no_cell_passes(act, project):
    project.write("README.md", "words")
    head, event = open_pull(act)
    done = act.run("pull_request", event, run_id=1, variables=WITH_CARDS)
    assert done.returncode == 0, done.stdout
    assert act.states(head)[OVERALL] == "success"
    assert card_time(project) == 0


def test_a_broken_workflow_is_red(act, project):
    project.write("workflows/pr.yaml", "suites: [")
    head, event = open_pull(act)
    done = act.run("pull_request", event, run_id=1, variables=WITH_CARDS)
    assert "not valid YAML" in done.stdout
    assert act.states(head) == {OVERALL: "error"}, done.stdout


def test_a_fork_gets_no_card_unapproved_and_another_workflow_publishes_for_it(act, project):
    project.write("action.yml", "not: an action")  # the base's is used
    head, event = open_pull(act, "stranger/r")
    # A self-hosted runner can have a label like those of GitHub's.
    later = ["stage2", "stage3", "stage4", "gate"]
    done = act.run("pull_request", event, run_id=8, without=later, RUNNER_ENVIRONMENT="self-hosted")
    assert f"no maintainer has approved {head[:12]}" in done.stdout
    assert not (act.store / "8").exists()

    run = act.ask("/_add/run", head=head, repository="stranger/r")["id"]
    done = act.run("pull_request", event, run_id=run, RUNNER_ENVIRONMENT="github-hosted")
    assert f"no maintainer has approved {head[:12]}" in done.stdout
    assert (done.returncode, card_time(project), act.states(head)) == (1, 0, {})
    assert json.loads((act.store / f"{run}/accelci-run-1/results.json").read_text())["info"]["untrusted"]

    project.git("switch", "-q", "main")
    (act.store / f"{run}/accelci-run-1/index.html").write_text("the fork's own page")
    finished = {
        "id": run,
        "run_attempt": 1,
        "event": "pull_request",
        "html_url": f"https://github.invalid/runs/{run}",
        "head_sha": head,
        "head_branch": "topic",
        "head_repository": {"full_name": "stranger/r"},
    }
    done = act.run("workflow_run", {"workflow_run": finished}, run_id=9, file="accelci-publish.yml")
    assert done.returncode == 0, done.stdout
    assert act.states(head) == {OVERALL: "error", BUILD: "success", UNIT: "error"}
    assert act.statuses(head)[OVERALL]["target_url"].endswith("/accelci-report-1.html"), done.stdout
    page = (act.store / "9/accelci-report-1.html/accelci-report-1.html").read_text()
    assert page.startswith("<!DOCTYPE html>")

    # A comment's re-run raises no event, so the comment's workflow publishes it. The first one names a false commit.
    # The second one's comment is refused, which must not undo its statuses.
    base = project.git("rev-parse", "HEAD")
    act.ask("/_add/role", login="keeper", role="write")
    for attempt, claimed, conclusion, overall in [(2, base, "failure", "error"), (3, head, "success", "success")]:
        passed = RunBuilder("unit/npu", workflow="pr", commit=claimed).tests({"unit": "passed"}, "unit/npu").end()
        passed.save(act.store / f"{run}/accelci-run-{attempt}")
        act.ask("/_add/ending", run=run, conclusion=conclusion)
        if claimed == head:
            act.ask("/_add/refusal", operation="issues/update-comment")
        done = act.run("issue_comment", rerun_comment(act), run_id=10 + attempt, file="accelci-rerun.yml")
        assert (act.states(head)[OVERALL], act.states(base)) == (overall, {}), done.stdout
        assert ("nor a merge of it" in done.stdout) == (claimed == base)
    assert "cannot publish the comment" in done.stdout


@pytest.mark.engine
def test_an_approved_fork_runs_in_the_bases_container(act, project, rig):
    container = f"npu: {{backend: docker, image: '{rig.image}', network: none, "
    project.write("workflows/pr.yaml", WORKFLOW.replace("npu: {", container))
    project.commit()
    project.write("workflows/pr.yaml", WORKFLOW)
    project.write("check.sh", "#!/bin/sh\ntest -e /.dockerenv && touch $ACCELCI_SOURCE/../outside\n")
    head, event = open_pull(act, "stranger/r")
    act.ask("/_add/role", login="keeper", role="write")
    act.ask("/_add/review", login="keeper", commit=head)
    machine = {"RUNNER_ENVIRONMENT": "github-hosted", "DOCKER_HOST": rig.docker_host}
    done = act.run("pull_request", event, run_id=1, **machine)
    assert done.returncode == 0, done.stdout
    assert "keeper has approved" in done.stdout
    assert not list(act.base.rglob("outside"))


def test_what_init_writes_passes_and_answers_a_comment(act, project):
    action = shutil.copytree(project.root, act.base / "action", ignore=shutil.ignore_patterns(".git"))
    project.git("rm", "-qr", ".github", "action.yml", "runners", "workflows")
    project.write("tests/test_it.py", "def test_it(): assert 1 + 1 == 2")
    project.accelci("init", "--action", "owner/accelci@v1").expect(0)
    project.commit()
    project.write("new.py", "")
    head, event = open_pull(act)
    done = act.run("pull_request", event, run_id=1, actions={"owner/accelci@v1": action})
    assert act.states(head) == {"accelci/ci": "success", "accelci/ci/tests/cpu": "success"}, done.stdout

    run = act.ask("/_add/run", head=head, jobs={"cpu / approval": "skipped", "cpu / run": "failure"})["id"]
    act.ask("/_add/role", login="keeper", role="write")
    event = rerun_comment(act)
    done = act.run("issue_comment", event, run_id=2, file="accelci-rerun.yml", actions={"owner/accelci@v1": action})
    assert act.ask("/_state")["reruns"] == [[run, "failed jobs"]], done.stdout


def test_the_action_alone_runs_uploads_and_publishes(act, project):
    steps = [
        {"run": 'git clone -q "$ACT_TEST_ORIGIN" .'},
        {"id": "it", "uses": "./", "with": {"workflow": "workflows/pr.yaml", "checks": True}},
        {"run": "test -f ${{ steps.it.outputs.folder }}/junit.xml && test ${{ steps.it.outputs.verdict }} = passed"},
    ]
    alone = {"on": "push", "jobs": {"all": {"runs-on": "self-hosted", "steps": steps}}}
    project.write(".github/workflows/alone.yml", json.dumps(alone))
    commit = project.commit()
    done = act.run("push", {"ref": "refs/heads/main", "after": commit}, run_id=1, file="alone.yml")
    assert done.returncode == 0, done.stdout
    assert act.states(commit) == dict.fromkeys([OVERALL, BUILD, UNIT], "success")
    assert act.ask("/_state")["checks"]
    assert (act.store / "1/accelci-run-1/results.json").is_file()
