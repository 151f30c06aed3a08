"""Pods of a user other than root: git in their copy, and a namespace that allows no others."""

import pytest
import yaml

from rig.needs import require
from support.backends import ON_CLUSTER
from support.project import REPOSITORY

pytestmark = ON_CLUSTER

OLD_GIT = REPOSITORY / ".cache/oldest"


def each_on_its_own_runner(project, runners, suites):
    workflow = {
        "runners": {name: project.runner | keys for name, keys in runners.items()},
        "suites": {name: {"kind": "command", "command": "true"} | suites.get(name, {}) for name in runners},
        "matrix": {"include": [{"suite": name, "runner": name} for name in runners]},
    }
    project.write("accelci.yaml", yaml.safe_dump(workflow))


@pytest.mark.extended
def test_an_old_git_trusts_the_copy_of_a_worktree_and_keeps_the_users_settings(ascend):
    require(OLD_GIT.exists(), "needs the git that .ci/set-up installs")
    ascend.commit()
    ascend.git("worktree", "add", "--detach", '../work "tree" 树')
    ascend.root = ascend.root.with_name('work "tree" 树')
    home = ascend.write("../home/.config/git/config", "[user]\nname = Li\n").parents[2]
    ascend.write("../home/.config/tool/settings", "kept")
    old = {"mounts": [f"{OLD_GIT}:/old:ro", f"{home}:/mounted:ro"], "env": {"PATH": "/old/bin:/usr/bin:/bin"}}
    works = "git status --short && git log -1 --format=%s | grep change"
    kept = "git config user.name | grep Li && grep kept $XDG_CONFIG_HOME/tool/settings"
    runners = {"homeless": old | {"user": "4321"}, "mounted": old | {"user": "1500"}, "new": {"user": "1500"}}
    suites = {
        "homeless": {"command": f"git --version | grep 2.37.3 && {works}"},
        "mounted": {"command": f"{works} && {kept}", "env": {"HOME": "/mounted"}},
        "new": {"command": f'{works} && test -z "$XDG_CONFIG_HOME"'},
    }
    each_on_its_own_runner(ascend, runners, suites)
    assert ascend.accelci("run").expect(0).outcomes() == dict.fromkeys(runners, "passed")


def test_a_restricted_namespace_gets_pods_that_it_allows_or_the_user_a_remedy(ascend, cluster):
    runners = {"user": {"user": "1500"}, "root": {}, "mounts": {"user": "1500", "mounts": ["/etc:/host"]}}
    confined = "grep -E 'NoNewPrivs:.1' /proc/self/status && grep -E 'Seccomp:.2' /proc/self/status"
    each_on_its_own_runner(ascend, runners, {"user": {"command": confined, "locks": ["port"]}})
    with cluster.enforcing("restricted"):
        run = ascend.accelci("run").expect(3)
    assert run.outcomes() == {"user": "passed", "root": "not_run", "mounts": "not_run"}
    assert "Set the runner's `user`" in run.test("root")["message"]
    assert "This namespace allows no `mounts`" in run.test("mounts")["message"]
