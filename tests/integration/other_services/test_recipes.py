"""The manual's recipes, with each service's variables and a checkout as that service makes it."""

import json
import shutil
import subprocess

import pytest

from support.chat import TOKEN, Chat
from support.forges import GitCode, GitLab, GitLabMergedResults, Jenkins


@pytest.fixture
def chat(project):
    with Chat() as server:
        project.env |= {"ACCELCI_NOTIFY": server.address("wecom"), "no_proxy": "127.0.0.1"}
        yield server


def follow_recipe(forge, env):
    """The exit status of each command, and the run's results."""
    project = forge.project
    done = [subprocess.run(["sh", "-ec", line], cwd=project.root, env=project.env | env) for line in forge.commands()]
    [results] = project.root.glob("reports/*/results.json")
    return [each.returncode for each in done], json.loads(results.read_text())


@pytest.mark.parametrize(
    "service",
    [GitLabMergedResults, *(pytest.param(each, marks=pytest.mark.extended) for each in (GitLab, Jenkins, GitCode))],
)
def test_a_request_is_compared_with_its_base_and_stays_out_of_its_record(project, chat, service):
    forge = service(project)
    statuses, run = follow_recipe(forge, forge.push())
    assert (statuses, len(run["cells"])) == ([0, 0], 2)
    assert run["info"]["lineage"] == {"project": "team/kernels", "base_branch": "main", "branch": "main"}
    assert chat.texts["wecom"][0].startswith(f"✅ accelci ci: passed\nteam/kernels · main · {forge.main[:8]} · ")

    statuses, run = follow_recipe(forge, forge.request())
    assert (statuses, [cell["name"] for cell in run["cells"]]) == ([1, 0], ["ops/box"])
    assert run["comparison"]["baseline"]["commit"] == forge.main
    assert run["info"]["lineage"]["branch"] is None
    shown = run["info"]["commit"] if service is Jenkins else forge.head  # Jenkins names only its own merge
    parts = (f"team/kernels · #7 · ann/kernels:main · {shown[:8]}", f"\n{forge.link}\n", "New failures (1)")
    assert all(part in chat.texts["wecom"][1] for part in parts), chat.texts


@pytest.mark.parametrize(
    ("service", "remedy"),
    [
        (GitLab, "GIT_DEPTH: 0"),
        pytest.param(Jenkins, "merged with its target", marks=pytest.mark.extended),
        pytest.param(GitCode, "fetch-depth: 0", marks=pytest.mark.extended),
    ],
)
def test_a_base_that_was_not_fetched_is_an_error_with_the_remedy(project, service, remedy):
    env = service(project).request("--depth=1")
    output = project.accelci("plan", "--changed-since", "auto", env=env).expect(2).output
    assert "is not in this repository" in output
    assert remedy in output
    assert remedy in project.accelci("plan", "--untrusted", env=env).expect(2).output


@pytest.mark.extended
def test_a_jenkins_plugin_cannot_pass_a_request_off_as_the_branch(project):
    forge = Jenkins(project)
    for checkout, branch in ((forge.push, "main"), (forge.request, None)):
        env = {name: value for name, value in checkout().items() if not name.startswith(("CHANGE_", "BRANCH_"))}
        done = project.accelci("run", "--suite", "docs", env=env | {"GIT_BRANCH": "origin/main"}).expect(0)
        assert done.results["info"]["lineage"]["branch"] == branch


@pytest.mark.extended
def test_without_git_the_variables_give_the_commit_and_the_project(project):
    forge = GitLab(project)
    env = forge.push()
    shutil.rmtree(project.root / ".git")
    for _ in range(2):
        run = project.accelci("run", env=env).expect(0).results
    assert run["comparison"]["baseline"]["commit"] == run["info"]["commit"] == forge.main
    assert run["info"]["lineage"]["project"] == "team/kernels"


@pytest.mark.extended
def test_shards_their_merge_and_a_rerun_are_told_as_they_are(project, chat):
    def title(run):
        project.accelci("notify", run).expect(0)
        return chat.texts["wecom"][-1].splitlines()[0]

    project.pytest_suite("def test_a(): pass\ndef test_b(): pass\n")
    project.commit()
    project.accelci("run", "--shard", "1/2", "--out", "reports/1").expect(0)
    assert title("reports/1") == "⚪ accelci ci: no failure so far, in a partial run (shard 1 of 2)"
    project.accelci("run", "-k", "test_a", "--out", "reports/k").expect(0)
    assert title("reports/k") == "⚪ accelci ci: no failure so far, in a partial run (only some tests)"
    project.accelci("merge", "reports/1", "--out", "reports/half").expect(3)
    assert title("reports/half") == "⚠️ accelci ci: inconclusive, in a partial run (only some tests)"
    project.accelci("rerun", "reports/half", "--out", "reports/again").expect(0)
    project.accelci("run", "--shard", "2/2", "--out", "reports/2").expect(0)
    project.accelci("merge", "reports/1", "reports/2", "--out", "reports/all").expect(0)
    assert title("reports/again") == title("reports/all") == "✅ accelci ci: passed"


def test_an_address_reaches_no_test_no_file_and_no_usage_error(project, chat):
    project.workflow({"env": {"kind": "command", "command": 'echo "[$ACCELCI_NOTIFY] $PART"; false'}})
    done = project.accelci("run", env={"PART": TOKEN}).expect(1)
    assert "[] ***" in done.output
    assert not [path for path in done.folder.rglob("*") if path.is_file() and TOKEN.encode() in path.read_bytes()]
    mistyped = project.accelci("notify", "run", chat.address("slack"), env={"ACCELCI_NOTIFY": ""}).expect(2)
    assert "***" in mistyped.output
    assert TOKEN not in mistyped.output
