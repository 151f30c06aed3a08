import json

import pytest

from accelci.config.settings import Runner


def test_each_group_gets_its_own_job_and_runs_on_names_it(project):
    project.write(
        "accelci.yaml",
        """
        runners: {npu: {labels: [self-hosted, 910b], group: "${{ matrix.site }} lab"}}
        suites: {unit: {kind: pytest}}
        matrix: {site: [east, west]}
        """,
    )
    jobs = json.loads(project.accelci("plan", "--github-matrix").expect(0).output)["include"]
    labels = ["self-hosted", "910b"]
    assert [(job["labels"], job["runs_on"]) for job in jobs] == [
        (labels, {"group": "east lab", "labels": labels}),
        (labels, {"group": "west lab", "labels": labels}),
    ]


@pytest.mark.parametrize(
    ("keys", "self_hosted"),
    [
        ({"labels": ["ubuntu-latest"]}, False),
        ({"labels": ["Self-Hosted"]}, True),
        ({"labels": "a", "group": "g"}, True),
    ],
)
def test_a_group_or_the_label_makes_a_runner_self_hosted(keys, self_hosted):
    assert Runner(**keys).self_hosted == self_hosted
