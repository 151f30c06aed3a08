"""What a fork's checkout can and cannot change about a plan."""

import shutil

import pytest

from accelci.errors import UsageError
from accelci.model import Selection
from accelci.plan.load import load_plan

WORKFLOW = """
    name: pr
    runners: {box: runners/box.yaml}
    suites: {unit: suite.yaml}
    matrix:
      torch: [2.9]
      include: [{image: "good:1"}]
"""
RUNNER = """
    backend: docker
    image: ${{ matrix.image }}
    network: none
    mounts: ["../data:/data", "/srv/models:/models"]
    secrets: [HF_TOKEN]
"""


@pytest.fixture
def fork(project):
    project.write("ci/pr.yaml", WORKFLOW)
    project.write("ci/runners/box.yaml", RUNNER)
    project.write("ci/suite.yaml", "kind: pytest")
    project.git("update-ref", "refs/remotes/origin/main", project.commit())
    (project.root.parent / "private").mkdir()
    (project.root.parent / "private/key").write_text("hush: hush")
    return project


def untrusted(project, ref="origin/main", file="ci/pr.yaml"):
    return load_plan(project.root / file, Selection(), trusted_ref=ref)


def refusal(project, **given):
    with pytest.raises(UsageError) as refused:
        untrusted(project, **given)
    assert "hush" not in str(refused.value)
    return str(refused.value)


def test_the_runners_and_the_name_are_the_bases_and_the_suites_the_forks(fork):
    before = untrusted(fork)
    runner = before.cells[0].runner
    assert (runner.image, runner.network, runner.secrets) == ("good:1", "none", ())
    assert [(mount.source, mount.read_only) for mount in runner.mounts] == [
        (str(fork.root / "ci/data"), True),
        ("/srv/models", False),
    ]

    fork.write("ci/runners/box.yaml", "{backend: docker, image: other, privileged: true, python: ./mine}")
    edited = WORKFLOW.replace("good:1", "other").replace("name: pr", "name: release")
    edited = edited.replace("box.yaml}", "box.yaml, mine: {}}").replace("suite.yaml}", "suite.yaml, new: suite.yaml}")
    fork.write("ci/pr.yaml", edited)
    fork.write("ci/suite.yaml", "{kind: pytest, retries: 2}")
    fork.git("switch", "-qc", "origin/main")  # a branch that has the name of the base
    fork.commit()
    after = untrusted(fork)
    assert (after.name, after.trusted_ref) == ("pr", before.trusted_ref)
    assert [(cell.name, cell.runner, cell.suite.retries) for cell in after.cells] == [
        ("unit/box/2.9", runner, 2),
        ("new/box/2.9", runner, 2),
    ]

    fork.write("ci/pr.yaml", WORKFLOW.replace("2.9", "3.0"))
    assert "has no cell like unit/box/3.0" in refusal(fork)


@pytest.mark.parametrize(
    "key",
    [
        "root: OUT",
        "source: OUT",
        "paths: [OUT/key]",
        "requirements: OUT/key",
        "disable: OUT/key",
        "mute: [{file: OUT/key}]",
        "tests_for: OUT/key",
    ],
)
def test_no_path_or_link_leaves_the_source(fork, key):
    (fork.root / "ci/link").symlink_to(fork.root.parent / "private")
    for way_out in ("../../private", str(fork.root.parent / "private"), "link", "../.git"):
        fork.write("ci/suite.yaml", f"kind: pytest\nbuild: make\n{key.replace('OUT', way_out)}")
        assert "leads outside the source" in refusal(fork), way_out


@pytest.mark.parametrize("link", ["ci/suite.yaml", "ci/pr.yaml", "ci/data", "ci"])
def test_no_file_or_mount_is_reached_through_a_link(fork, link):
    path = fork.root / link
    shutil.rmtree(path) if path.is_dir() else path.unlink(missing_ok=True)
    path.symlink_to(fork.root.parent / ("private/key" if path.suffix else "private"))
    assert "leads outside the source" in refusal(fork)


def test_git_is_never_started_in_a_repository_that_the_fork_brings(fork):
    fork.git("init", "-q", "--bare", "ci/inner")
    fork.write("ci/suite.yaml", "{kind: pytest, source: inner/refs}")
    assert "is a bare git repository" in refusal(fork)
    fork.write("ci/suite.yaml", "kind: pytest")
    fork.git("init", "-q", "--bare", "ci")
    assert "is a bare git repository" in refusal(fork)


def test_the_files_that_a_runner_names_are_the_bases_or_the_hosts(fork):
    on_host = fork.root.parent / "box.yaml"
    on_host.write_text(f"{{backend: docker, image: mine, vendor: ascend, hami_config: {fork.root}/hami.yaml}}")
    fork.write("ci/pr.yaml", WORKFLOW.replace("runners/box.yaml", str(on_host)))
    fork.write("hami.yaml", "vnpus: []")
    base = fork.commit()
    fork.write("hami.yaml", "not: [valid")
    assert untrusted(fork, base).cells[0].runner.image == "mine"


def test_a_base_that_cannot_be_read_is_named(fork):
    assert "the base 'origin/next' is not in this repository" in refusal(fork, ref="origin/next")
    assert "is not in this repository" in refusal(fork, ref="--all")
    fork.write("ci/new.yaml", WORKFLOW)
    assert "new.yaml from the base origin/main: it has no such file" in refusal(fork, file="ci/new.yaml")
    shutil.rmtree(fork.root / ".git")
    assert "is in no repository" in refusal(fork)


def test_nodes_do_not_open_the_network_that_the_base_has_closed(fork):
    runner = RUNNER + '    hosts: ["ssh://a.invalid", "ssh://b.invalid"]\n'
    fork.write("ci/runners/box.yaml", runner)
    fork.git("update-ref", "refs/remotes/origin/main", fork.commit())
    fork.write("ci/runners/box.yaml", runner.replace("network: none", "network: host"))
    fork.write("ci/suite.yaml", "{kind: pytest, nodes: 2}")
    assert "cannot meet on the network `none`" in refusal(fork)
