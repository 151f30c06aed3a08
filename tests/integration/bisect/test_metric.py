"""`accelci bisect --metric`."""

import pytest

from support.bisecting import CHECK, bisect, history

METRICS = {"step_ms": {"better": "lower", "tolerance": "5%", "max": 105, "pattern": r"took (\S+)"}}


@pytest.mark.extended
def test_it_finds_where_the_loss_came_in(project):
    project.workflow({"check": CHECK | {"metrics": METRICS}}, {"devices": 3})
    commits = history(project, [f"echo took {ms}" for ms in (100, 101, 102, 130, 131)])
    searched = bisect(project, "check", "--metric", "step_ms", "--good", commits[0])
    print(searched.progress)
    assert searched.expect(0)["culprit"] == commits[3]
    assert (
        "is not measurably worse"
        in bisect(project, "check", "--metric", "step_ms", "--good", commits[3]).expect(3)["summary"]
    )


def test_a_metric_that_the_suite_lacks_is_refused(project):
    project.workflow({"check": CHECK | {"metrics": METRICS}})
    good, _ = history(project, ["true", "true"])
    refused = project.accelci("bisect", "check", "--metric", "step", "--good", good).expect(2)
    assert "Did you mean 'step_ms'?" in refused.output
