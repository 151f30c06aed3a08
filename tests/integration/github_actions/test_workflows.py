"""The workflows that `init` writes, and the action, under `act`."""

import json
import shutil

import pytest

from support.actions.act import ACTION, copy_action
from support.actions.scenario import BUILD, GREEN, OVERALL, UNIT, WORKFLOW, card_time, push_pull, set_check
from support.project import REPOSITORY
from support.runs import RunBuilder

pytestmark = [pytest.mark.root, pytest.mark.slow]

WIDE = "accelci/ci/wide/npu"


def with_suite(project, name, **keys):
    suite = {"kind": "command", "runners": ["npu"], "command": "sh check.sh", **keys}
    project.write("accelci.yaml", f"{WORKFLOW}      {name}: {json.dumps(suite)}\n")
    return project.commit()


def labeled(act, event, name, login):
    act.ask("/_add/label", number=7, name=name, login=login)
    event["pull_request"].setdefault("labels", []).append({"name": name})
    return event | {"action": "labeled", "label": {"name": name}, "sender": {"login": login}}


def writes(act):
    return [request for request in act.ask("/_state")["requests"] if request["method"] != "GET"]


def test_a_pull_request_is_green_only_with_its_hardware_and_needs_no_variable(act, project):
    project.write("new.py", "")
    head, event = push_pull(act)
    done = act.run("pull_request", event, as_written=True)
    assert done.jobs == dict.fromkeys(["plan", "hosted", "npu", "gate"], "success")
    assert (act.states(head), card_time(project)) == (GREEN, 1)
    assert act.statuses(head)[OVERALL]["target_url"].endswith("/accelci-report-1.html")


@pytest.mark.extended
def test_a_lost_cell_is_red_and_a_re_run_turns_it_green_without_card_time(act, project):
    project.write("new.py", "")
    head, event = push_pull(act)
    done = act.run("pull_request", event, ACT_TEST_LOSE="accelci-job-npu-*", ACT_TEST_RESET="accelci-*-1-*")
    assert done.jobs == {"plan": "success", "hosted": "success", "npu": "failure", "gate": "failure"}
    assert act.states(head) == {OVERALL: "error", BUILD: "success", UNIT: "error"}
    assert "results did not arrive" in act.statuses(head)[UNIT]["description"]

    act.comment_rerun()
    assert act.ask("/_state")["reruns"] == [[done.id, "failed jobs"]]
    done = act.run_again(done, without=["stage1"])
    assert (act.states(head), card_time(project)) == (GREEN, 1)
    assert act.statuses(head)[OVERALL]["target_url"].endswith("/accelci-report-2.html")
    assert sum("accelci workflow=" in each["body"] for each in act.ask("/_state")["comments"]) == 1


@pytest.mark.extended
def test_a_green_push_is_the_baseline_of_a_red_pull_request(act, project):
    base = project.git("rev-parse", "HEAD")
    push = act.run("push", {"ref": "refs/heads/main", "after": base})
    assert act.states(base) == GREEN

    set_check(project, "echo the kernel is wrong; exit 1")
    head, event = push_pull(act)
    done = act.run("pull_request", event)
    assert act.states(head) == {OVERALL: "failure", BUILD: "success", UNIT: "failure"}
    merged, baseline = (act.store / f"{run.id}/accelci-run-1" for run in (done, push))
    assert any("the kernel is wrong" in log.read_text() for log in merged.glob("logs/*/*"))
    assert json.loads((baseline / "results.json").read_text())["info"]["id"] in (merged / "results.json").read_text()


@pytest.mark.extended
def test_only_a_writers_label_that_a_suite_names_starts_anything(act, project):
    with_suite(project, "wide", trigger={"labels": ["wide"]}, command="false")
    project.write("README.md", "words")
    head, event = push_pull(act)
    quick = act.run("pull_request", event)
    assert quick.jobs == dict.fromkeys(["plan", "no cell", "gate"], "success")
    assert (act.states(head), card_time(project)) == (GREEN, 0)
    assert "wait" in act.ask("/_state")["comments"][0]["body"]

    before = writes(act)
    act.ask("/_add/role", login="tom", role="triage")
    for name, login in [("typo", "keeper"), ("wide", "tom")]:
        done = act.run("pull_request", labeled(act, event, name, login))
        assert (done.jobs, writes(act)) == ({"plan": "success"}, before)

    wide = act.run("pull_request", labeled(act, event, "wide", "keeper"))
    assert act.states(head) == GREEN | {OVERALL: "failure", WIDE: "failure"}
    overall = [each["body"]["state"] for each in writes(act) if each["body"].get("context") == OVERALL]
    assert overall == ["success", "pending", "failure"]
    late = act.run_again(quick, without=["stage1"])
    assert f"Workflow run {wide.id} has tested this commit too" in late.log
    assert act.states(head)[OVERALL] == "failure"


@pytest.mark.extended
def test_the_night_has_its_own_status_and_one_issue_and_yields_the_cards(act, project):
    ancestors = """xargs -0 < /proc/$1/cmdline
        parent=$(sed -n 's/^PPid:\\s*//p' /proc/$1/status)
        [ "$parent" = 0 ] || exec sh "$0" "$parent"
    """
    project.write("ancestors.sh", ancestors)
    command = f"sh ancestors.sh $$ > {act.base}/ancestors; test -e {act.base}/mended"
    tip = with_suite(project, "long", trigger={"events": ["schedule"]}, command=command)
    done = act.run("schedule", {"schedule": "23 18 * * *"}, secret_ACCELCI_NOTIFY="json://127.0.0.1:9/nobody")
    assert {name: state for name, state in act.states(tip).items() if "/npu" not in name} == {
        "accelci/ci (nightly)": "failure",
        "accelci/ci (nightly)/build/hosted": "success",
    }
    assert [issue["state"] for issue in act.ask("/_state")["issues"]] == ["open"]
    [command] = [line for line in (act.base / "ancestors").read_text().splitlines() if "/accelci run " in line]
    assert " --low-priority " in command

    (act.base / "mended").touch()
    done = act.run("schedule", {"schedule": "23 18 * * *"}, secret_ACCELCI_NOTIFY="json://127.0.0.1:9/nobody")
    assert "Failure - Main Notify" in done.log
    assert set(done.jobs.values()) == set(act.states(tip).values()) == {"success"}
    assert [issue["state"] for issue in act.ask("/_state")["issues"]] == ["closed"]
    assert OVERALL not in act.states(tip)


@pytest.mark.extended
def test_the_merge_queue_runs_its_tier_in_shards_and_the_push_leaves_its_status(act, project):
    project.write(
        "accelci.yaml",
        """
        name: ci
        runners:
          hosted: {labels: [ubuntu-latest]}
          npu: {labels: [self-hosted, cards], group: lab, shards: 2}
        suites:
          unit: {kind: pytest, runners: [npu], artifacts: [made-*], trigger: {events: [merge_group]}}
          summary:
            kind: command
            command: cat made-0 made-1 made-2 made-3
            runners: [hosted]
            needs: [unit]
            trigger: {events: [merge_group]}
        """,
    )
    project.write(
        "test_it.py",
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
    done = act.run(
        "merge_group", {"merge_group": {"head_sha": queued, "base_sha": base, "base_ref": "refs/heads/main"}}
    )
    assert act.states(queued) == dict.fromkeys([OVERALL, UNIT, "accelci/ci/summary/hosted"], "success")
    shards = [json.loads(file.read_text()) for file in act.store.glob(f"{done.id}/accelci-job-npu-*/*/results.json")]
    assert [len(shard["cells"][0]["tests"]) for shard in shards] == [2, 2]
    merged = json.loads((act.store / f"{done.id}/accelci-run-1/results.json").read_text())
    assert merged["comparison"]["baseline"]["run"] == "on-main"

    done = act.run("push", {"ref": "refs/heads/main", "after": queued})
    assert "nothing to run" in act.statuses(queued)["accelci/ci (push)"]["description"]
    assert act.statuses(queued)[OVERALL]["description"] == "Passed: 5 passed"


@pytest.mark.extended
def test_a_failed_stage_holds_up_the_cells_that_need_it(act, project):
    (project.root / "check.sh").unlink()
    head, event = push_pull(act)
    act.run("pull_request", event)
    assert act.states(head) == {OVERALL: "failure", BUILD: "failure", UNIT: "error"}
    assert "needed suite" in act.statuses(head)[UNIT]["description"]


@pytest.mark.extended
def test_a_copy_queues_nothing_and_gets_no_pass_until_it_has_runners(act, project):
    file = project.root / ".github/workflows/accelci.yml"
    file.write_text(file.read_text().replace("'o/r'", "'upstream/r'"))
    head, event = push_pull(act)
    done = act.run("pull_request", event)
    assert done.jobs.keys() == {"plan", "hosted", "gate"}
    assert act.states(head) == {OVERALL: "error", BUILD: "success", UNIT: "error"}
    assert "variable ACCELCI_SELF_HOSTED to true" in act.statuses(head)[OVERALL]["description"]
    done = act.run("pull_request", event, variables=["ACCELCI_SELF_HOSTED=true"])
    assert (act.states(head), card_time(project)) == (GREEN, 1)


@pytest.mark.extended
def test_a_broken_workflow_is_red(act, project):
    project.write("accelci.yaml", "suites: [")
    head, event = push_pull(act)
    done = act.run("pull_request", event)
    assert "not valid YAML" in done.log
    assert act.states(head) == {OVERALL: "error"}


@pytest.mark.extended
def test_a_new_repository_with_a_submodule_passes_with_what_init_writes(act, project):
    project.git("clone", "-q", ".", "../kernels")
    project.git("rm", "-qr", ".github", "accelci.yaml")
    project.git("-c", "protocol.file.allow=always", "submodule", "-q", "add", str(act.base / "kernels"), "kernels")
    project.git("remote", "add", "origin", "git@github.com:o/r.git")
    project.write("tests/test_it.py", "import os\ndef test_it(): assert os.path.exists('kernels/check.sh')")
    project.accelci("init", "--action", ACTION).expect(0)
    project.commit()
    project.write("new.py", "")
    head, event = push_pull(act)
    act.run("pull_request", event, as_written=True)
    assert act.states(head) == {OVERALL: "success", "accelci/ci/tests/cpu": "success"}


@pytest.mark.extended
def test_this_repositorys_own_workflows_use_the_bases_action_and_the_nightly_file(act, project):
    shutil.copytree(REPOSITORY / ".github/workflows", project.root / ".github/workflows", dirs_exist_ok=True)
    copy_action(project.root)
    for name in ("pr", "nightly"):
        suites = {name: {"kind": "command", "command": "true"}}
        project.workflow(suites, {"labels": ["ubuntu-latest"]}, file=f"workflows/{name}.yaml", name=name)
    tip = project.commit()
    done = act.run("schedule", {"schedule": "23 18 * * *"})
    assert act.states(tip) == {"accelci/nightly": "success", "accelci/nightly/nightly/box": "success"}

    project.write("action.yml", "not: an action")
    head, event = push_pull(act, "stranger/r")
    act.ask("/_add/review", login="keeper", commit=head, body=f"/accelci approve {head}")
    done = act.run("pull_request", event, RUNNER_ENVIRONMENT="github-hosted")
    act.publish(done)
    assert act.states(head) == {"accelci/pr": "success", "accelci/pr/pr/box": "success"}


def test_the_action_alone_runs_uploads_and_publishes(act, project):
    steps = [
        {"run": 'git clone -q "$ACT_TEST_ORIGIN" .'},
        {"id": "it", "uses": ACTION, "with": {"checks": True}},
        {"run": "test -f ${{ steps.it.outputs.folder }}/junit.xml && test ${{ steps.it.outputs.verdict }} = passed"},
    ]
    permissions = {"actions": "read", "checks": "write", "contents": "read", "statuses": "write"}
    alone = {"on": "push", "jobs": {"all": {"runs-on": "self-hosted", "permissions": permissions, "steps": steps}}}
    project.write(".github/workflows/alone.yml", json.dumps(alone))
    commit = project.commit()
    done = act.run("push", {"ref": "refs/heads/main", "after": commit}, file="alone.yml")
    assert (done.jobs, act.states(commit)) == ({"all": "success"}, GREEN)
    assert act.ask("/_state")["checks"]
    assert (act.store / f"{done.id}/accelci-run-1/results.json").is_file()
