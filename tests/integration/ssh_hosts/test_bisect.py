"""One search in containers over two hosts."""

import pytest

from support.bisecting import CHECK, FAILS, PASSES, bisect, history

pytestmark = [pytest.mark.engine, pytest.mark.slow, pytest.mark.extended, pytest.mark.xdist_group("ssh")]


def test_the_trials_are_spread_over_the_hosts_each_with_its_own_build(two_hosts):
    project = two_hosts.project
    project.workflow({"check": CHECK | {"build": "git describe --always && cp check.sh built", "command": "sh built"}})
    commits = history(project, [PASSES] * 3 + [FAILS] * 2)
    searched = bisect(project, "check", "--good", commits[0])
    print(searched.progress)
    assert searched.expect(0)["culprit"] == commits[3]
    assert all(f" on {host.name} [" in searched.progress for host in two_hosts.remotes)
