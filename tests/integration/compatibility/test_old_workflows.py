"""The GitHub workflows that the earlier release's `init` wrote, under `act`, with today's action."""

import contextlib
import copy

import pytest

from support.actions.act import ACTION, Act
from support.actions.scenario import (
    BUILD,
    GREEN,
    OVERALL,
    UNIT,
    WORKFLOW,
    approve,
    card_time,
    in_container,
    push_pull,
    set_check,
)

pytestmark = [pytest.mark.root, pytest.mark.slow, pytest.mark.extended]

WITH_CARDS = {"variables": ["ACCELCI_SELF_HOSTED=true"]}


@pytest.fixture
def act(project, old_program):
    project.workflow({"unit": {"kind": "command", "command": "true"}})
    set_check(project, "true")
    project.commit()
    old = copy.copy(project)
    old.program = old_program
    old.accelci("init", "--action", ACTION).expect(0)
    project.write("accelci.yaml", WORKFLOW)
    project.commit()
    with contextlib.closing(Act(project)) as made:
        yield made


def test_a_forgotten_variable_is_no_pass_and_with_it_all_runs(act, project):
    project.write("new.py", "")
    head, event = push_pull(act)
    act.run("pull_request", event)
    assert act.states(head) == {OVERALL: "error", BUILD: "success", UNIT: "error"}
    assert "variable ACCELCI_SELF_HOSTED to true" in act.statuses(head)[OVERALL]["description"]
    act.run("pull_request", event, **WITH_CARDS)
    assert (act.states(head), card_time(project)) == (GREEN, 1)


def test_the_night_leaves_the_required_status_and_names_what_the_workflows_lack(act, project):
    project.write("accelci.yaml", WORKFLOW.replace("npu: {", "npu: {group: lab, "))
    tip = project.commit()
    done = act.run("schedule", {"schedule": "23 18 * * *"}, **WITH_CARDS)
    assert act.states(tip) == {name.replace("/ci", "/ci (nightly)"): state for name, state in GREEN.items()}
    assert done.jobs["gate"] == "success"
    assert "`issues: write`" in done.log
    assert "use the job's 'runs_on'" in done.log


@pytest.mark.engine
def test_a_fork_passes_only_once_it_is_approved(act, project, rig):
    project.write("accelci.yaml", in_container(rig))
    project.commit()
    project.write("check.sh", "#!/bin/sh\ntest -e /.dockerenv\n")
    head, event = push_pull(act, "stranger/r")
    machine = {"RUNNER_ENVIRONMENT": "github-hosted", "DOCKER_HOST": rig.docker_host}
    act.publish(act.run("pull_request", event, **machine))
    assert act.states(head) == {OVERALL: "error", UNIT: "error"}

    approve(act, head)
    act.run("pull_request", event, **machine)
    act.comment_rerun("accelci-rerun.yml")
    assert act.states(head) == GREEN
