"""What is refused before anything starts."""

import pytest

TWO = {"backend": "docker", "image": "any", "network": "host", "hosts": ["ssh://a.invalid", "ssh://b.invalid"]}
PODS = {"backend": "kubernetes", "image": "any"}


@pytest.mark.parametrize(
    ("runner", "suite", "words"),
    [
        ({}, {}, "needs 2 hosts, and runner box has 1. Add to its `hosts`"),
        (TWO, {"nodes": 3}, "needs 3 hosts, and runner box has 2"),
        (TWO | {"network": "bridge"}, {}, "cannot meet on the network `bridge`"),
        (TWO | {"network": "default"}, {}, "cannot meet on the network `default`"),
        (TWO | {"network": "none"}, {}, "Give that runner `network: host`"),
        (PODS | {"max_pods": 2}, {}, "Raise its `max_pods`"),
        (TWO | {"interface": "eth0,eth1"}, {}, "cannot name an interface"),
        (TWO, {"workers": 2}, "cannot have 'workers'"),
        (TWO, {"nodes": 0}, "nodes"),
    ],
)
def test_a_runner_that_cannot_hold_the_nodes_is_refused(project, runner, suite, words):
    project.pytest_suite("def test_it(): pass", runner, **{"nodes": 2, **suite})
    assert words in project.accelci("plan").expect(2).output


@pytest.mark.parametrize("runner", [TWO, TWO | {"network": "overlay"}, PODS])
def test_a_runner_that_can_is_planned(project, runner):
    project.pytest_suite("def test_it(): pass", runner, nodes=2)
    assert "unit/box" in project.accelci("plan").expect(0).output
