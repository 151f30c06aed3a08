"""The action compares a pull request's metrics with its merge base, in the workflows that `init` writes."""

import json

import pytest

from support.actions.scenario import OVERALL, WORKFLOW, push_pull

pytestmark = [pytest.mark.root, pytest.mark.slow, pytest.mark.extended]


def test_a_slower_pull_request_is_red_and_its_comment_has_the_table(act, project):
    metrics = {"cost": {"better": "lower", "tolerance": "3%", "pattern": "cost (.+)"}}
    suite = {"kind": "command", "runners": ["npu"], "command": "cat figure", "metrics": metrics}
    project.write("accelci.yaml", f"{WORKFLOW}      bench: {json.dumps(suite)}\n")
    project.write("figure", "cost 100")
    project.git("update-ref", "refs/remotes/origin/main", base := project.commit())
    project.write("figure", "cost 107")
    head, event = push_pull(act)
    act.run("pull_request", event)
    assert act.states(head)[OVERALL] == "failure"
    [comment] = (each["body"] for each in act.ask("/_state")["comments"])
    assert f"### Metrics, against `{base[:8]}`" in comment
    assert "| **worse** | +7.0% |" in comment
