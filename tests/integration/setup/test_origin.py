import contextlib

import pytest

from support.github import GitHub


@pytest.mark.extended
def test_after_init_one_command_requires_the_status_of_origins_repository(project):
    project.commit()
    project.git("remote", "add", "origin", "git@git.invalid:team/port.git")
    project.accelci("init", "--action", f"tools/accelci@{'0' * 40}").expect(0)
    assert "is not on github.com" in project.accelci("setup-repo").expect(2).output  # it has no token, so sends nothing
    with contextlib.closing(GitHub()) as github:
        github.settings.policies[""]["allowed_actions"] = "local_only"
        said = project.accelci("setup-repo", "--apply", env=github.env).expect(0).output
    assert said.startswith("team/port\n")
    assert [ruleset["name"] for ruleset in github.settings.rulesets] == ["accelci/ci"]
    assert any(
        each.startswith("tools/accelci") for each in github.settings.policies["/selected-actions"]["patterns_allowed"]
    )
    assert github.violations == []
