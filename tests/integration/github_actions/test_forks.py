"""A fork's pull request under `act`, from its first run to the status that the publisher posts."""

import shutil

import pytest

from support.actions.scenario import BUILD, GREEN, OVERALL, UNIT, WORKFLOW, approve, card_time, in_container, push_pull
from support.runs import RunBuilder

pytestmark = [pytest.mark.root, pytest.mark.slow]

HOSTED = {"RUNNER_ENVIRONMENT": "github-hosted"}


def forge(act, run, head):
    folder = act.store / f"{run.id}/accelci-run-{run.attempt}"
    shutil.rmtree(folder, ignore_errors=True)
    passed = RunBuilder("build/hosted", "unit/npu", commit=head).tests({"build": "passed"}, "build/hosted")
    passed.tests({"unit": "passed"}, "unit/npu").end().save(folder)
    (folder / "index.html").write_text("the fork's own page")


def test_before_approval_a_fork_queues_no_hardware_job_and_a_forged_artifact_earns_nothing(act, project):
    project.write("new.py", "")
    head, event = push_pull(act, "stranger/r")
    done = act.run("pull_request", event, **HOSTED)
    assert done.jobs == {"plan": "failure", "hosted": "success", "gate": "failure"}
    assert (card_time(project), act.states(head)) == (0, {})

    forge(act, done, head)
    published = act.publish(done)
    assert act.states(head) == {OVERALL: "error"}
    assert f"no maintainer has approved {head[:12]}" in act.statuses(head)[OVERALL]["description"]
    assert f"/accelci approve {head}" in act.ask("/_state")["comments"][0]["body"]
    page = act.store / f"{published.id}/accelci-report-1.html/accelci-report-1.html"
    assert page.read_text().startswith("<!DOCTYPE html>")

    approve(act, head)
    published = act.publish(done)
    assert act.states(head) == {OVERALL: "error", BUILD: "success"}
    assert "no successful job" in act.statuses(head)[OVERALL]["description"]


@pytest.mark.extended
def test_a_self_hosted_runner_with_a_hosted_label_takes_no_unapproved_job(act, project):
    project.write("new.py", "")
    head, event = push_pull(act, "stranger/r")
    done = act.run("pull_request", event, RUNNER_ENVIRONMENT="self-hosted")
    assert done.jobs["hosted"] == "failure"
    assert not (act.store / str(done.id)).exists()
    act.publish(done)
    assert act.states(head) == {OVERALL: "error"}


@pytest.mark.engine
@pytest.mark.extended
def test_an_approved_fork_passes_in_the_bases_container_until_it_pushes_again(act, project, rig):
    project.write("accelci.yaml", in_container(rig))
    project.commit()
    project.write("accelci.yaml", WORKFLOW)
    project.write("check.sh", "#!/bin/sh\ntest -e /.dockerenv && touch $ACCELCI_SOURCE/../outside\n")
    head, event = push_pull(act, "stranger/r")
    machine = HOSTED | {"DOCKER_HOST": rig.docker_host}
    done = act.run("pull_request", event, **machine)
    approve(act, head)
    done = act.run_again(done, **machine)
    assert done.jobs == dict.fromkeys(["plan", "hosted", "npu", "gate"], "success")
    assert not list(act.base.rglob("outside"))
    act.comment_rerun()
    assert act.states(head) == GREEN

    project.git("switch", "-q", "main")
    project.write("check.sh", "#!/bin/sh\necho something else\n")
    pushed, event = push_pull(act, "stranger/r")
    act.ask("/_add/review", login="keeper", commit=pushed, body=f"/accelci approve {head}")  # GitHub has moved it
    done = act.run("pull_request", event | {"action": "synchronize"}, **machine)
    assert "npu" not in done.jobs
    act.publish(done)
    assert act.states(pushed) == {OVERALL: "error", UNIT: "error"}


@pytest.mark.extended
def test_a_fork_that_drops_the_hardware_cell_is_refused(act, project):
    project.write("accelci.yaml", WORKFLOW.partition("      unit:")[0])
    head, event = push_pull(act, "stranger/r")
    approve(act, head)
    done = act.run("pull_request", event, **HOSTED)
    assert "asks for the cell unit/npu" in done.log
    act.publish(done)
    assert act.states(head) == {OVERALL: "error"}


@pytest.mark.extended
def test_the_comment_waits_for_a_forks_re_run_and_believes_its_jobs(act, project):
    """Such a re-run raises no event. The first one names a false commit. The second one's comment is refused."""
    base = project.git("rev-parse", "HEAD")
    project.write("new.py", "")
    head, event = push_pull(act, "stranger/r")
    done = act.run("pull_request", event, **HOSTED)
    approve(act, head)
    for name, labels in [("npu", ["self-hosted", "cards"]), ("gate", None)]:
        act.ask("/_add/attempt", run=done.id, run_attempt=2)
        act.ask("/_add/job", run=done.id, name=name, conclusion="success", labels=labels)
    for done.attempt, claimed, conclusion, overall in [(3, base, "failure", "error"), (4, head, "success", "success")]:
        forge(act, done, claimed)
        act.ask("/_add/ending", run=done.id, conclusion=conclusion)
        if claimed == head:
            act.ask("/_add/refusal", operation="issues/create-comment")
        answered = act.comment_rerun()
        assert (act.states(head)[OVERALL], act.states(base)) == (overall, {})
        assert ("nor a merge of it" in answered.log) == (claimed == base)
    assert "cannot publish the comment" in answered.log
