import io
import json
import shutil
import stat
import zipfile
from pathlib import Path

import pytest

from accelci.app.rerun import on_recorded_image
from accelci.app.workspace import Workspace
from accelci.errors import UsageError
from accelci.github import pulls
from accelci.model import CellResult
from support.github import Reply

DIGEST = "sha256:" + "0" * 64


def zipped(files):
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w", zipfile.ZIP_DEFLATED) as packed:
        for name, content in files.items():
            packed.writestr(name, content)
    return data.getvalue()


def files_of(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


class PullRequest:
    """#7, whose test merge has run and failed. The project is then a clone that has only the base branch."""

    def __init__(self, project, github, fork=None, adds=None):
        self.marks = project.root.parent / "marks"
        script = f'echo "$0 $(cat version)" >> {self.marks}; [ $0 = good ] || ./healed'
        suites = {name: {"kind": "command", "command": ["sh", "-c", script, name]} for name in ("good", "a", "b")}
        made = """printf '#!/bin/sh\\ntest -n "$HEALED"' > healed && chmod +x healed"""
        suites = {name: suite | {"needs": ["build"]} for name, suite in suites.items()}
        project.workflow({"build": {"kind": "command", "command": made, "artifacts": ["healed"]}, **suites})
        project.write("version", "base")
        project.commit()
        project.git("switch", "-qc", "topic")
        project.write("version", "topic")
        if adds:
            project.write(adds, "")
        self.head = project.commit()
        project.git("switch", "-q", "--detach", "main")
        project.git("merge", "-q", "--no-ff", "-m", "test merge", "topic")
        project.git("update-ref", "refs/pull/7/merge", "HEAD")
        self.merge = project.git("rev-parse", "HEAD")
        project.write("downloaded", "no part of the commit")
        self.files = files_of(project.accelci("run").expect(1).folder)
        self.marks.unlink()

        server = project.root.parent / "server"
        shutil.move(project.root, server)
        project.root.mkdir()
        project.git("clone", "-q", "--no-local", "--single-branch", "-b", "main", str(server), ".")
        project.env |= github.env
        github.add_pull(7, self.head, fork=fork, clone_url=str(server))
        self.run = github.add_run(self.head, fork or "o/r")
        github.add_artifact(self.run, "accelci-run-10", zipped(self.files))
        github.add_artifact(self.run, "accelci-run-9", b"an earlier attempt")

    def ran(self):
        lines = sorted(self.marks.read_text().splitlines()) if self.marks.exists() else []
        self.marks.unlink(missing_ok=True)
        return lines

    def forged(self, image=None, **info):
        first, _, rest = self.files["events.jsonl"].partition(b"\n")
        started = json.loads(first)
        started["info"] |= info
        if image:
            recorded = {"event": "versions_recorded", "cell": "a/box", "host": "npu-01", "versions": {"image": image}}
            rest += json.dumps(recorded).encode() + b"\n"
        return zipped(self.files | {"events.jsonl": json.dumps(started).encode() + b"\n" + rest})


@pytest.mark.slow
def test_a_pull_requests_failures_are_repeated_on_its_tree_and_turn_it_green(project, github):
    pull = PullRequest(project, github)
    project.write("version", "the user's own edit")
    github.faults_of["actions/download-artifact"].append(Reply(502, headers={"Retry-After": 0}))
    flags = ["--pr", 7, "--repo", "o/r", "--publish"]

    one = project.accelci("rerun", *flags, "--cell", "a/box", env={"HEALED": "1"}).expect(1)
    assert pull.ran() == ["a topic"]
    assert one.outcomes() == {"build": "passed", "good": "passed", "a": "passed", "b": "failed"}
    assert github.states(pull.head)["accelci/ci"] == "failure"
    github.add_commit(pull.merge, [project.git("rev-parse", "main"), pull.head])
    project.accelci("publish", "--repo", "o/r", "--pr", 7).expect(0)

    both = project.accelci("rerun", *flags, env={"HEALED": "1"}).expect(0)
    assert pull.ran() == ["a topic", "b topic"]
    assert "untracked" not in both.output
    assert both.results["info"]["commit"] == pull.merge
    assert set(github.states(pull.head).values()) == {"success"}
    assert [comment["body"].splitlines()[1] for comment in github.comments] == ["## ✅ accelci `ci`: passed"]
    assert len(project.git("worktree", "list").splitlines()) == 1
    assert (project.root / "version").read_text() == "the user's own edit"


def test_a_forks_run_stays_untrusted_whatever_it_says(project, github):
    pull = PullRequest(project, github, fork="fork/r")
    project.git("remote", "add", "upstream", "git@git.example:o/r.git")
    project.git("config", f"url.{github.pulls[7]['base']['repo']['clone_url']}.insteadOf", "git@git.example:o/r.git")
    for attempt, (info, words) in enumerate(
        [
            ({"untrusted": False, "trusted_ref": pull.head}, "choose other cells with --cell"),
            ({"commit": project.git("rev-parse", "main")}, "neither its head nor a merge"),
            ({"workflow_file": str(project.workflow({}, file="outside.yaml"))}, "does not hold its workflow"),
        ],
        11,
    ):
        github.add_artifact(pull.run, f"accelci-run-{attempt}", pull.forged(**info))
        assert words in project.accelci("rerun", "--pr", 7).expect(2).output
    assert pull.ran() == []
    assert len(project.git("worktree", "list").splitlines()) == 1


def test_a_fork_with_other_submodules_is_not_run_without_them(project, github):
    pull = PullRequest(project, github, fork="fork/r", adds=".gitmodules")
    assert "changes .gitmodules" in project.accelci("rerun", "--pr", 7, "--repo", "o/r").expect(2).output
    assert pull.ran() == []
    assert len(project.git("worktree", "list").splitlines()) == 1


@pytest.mark.engine
def test_a_forks_run_is_repeated_in_the_containers_of_the_base(project, github, rig):
    pull = PullRequest(project, github, fork="fork/r")
    project.prefix, project.env["DOCKER_HOST"] = rig.prefix, rig.docker_host
    runner = {"backend": "docker", "image": rig.image, "pull": "never", "network": "none", "env": {"HEALED": "1"}}
    project.workflow({"a": {"kind": "command", "command": "false"}}, runner)
    base = project.commit()
    project.git("push", "-q", "origin", "main")
    github.add_artifact(pull.run, "accelci-run-11", pull.forged(untrusted=False, trusted_ref=pull.head))
    publish = ["rerun", "--pr", 7, "--repo", "o/r", "--publish"]
    assert "no maintainer has approved" in project.accelci(*publish).expect(2).output
    github.add_role("keeper", "write")
    github.add_review("keeper", pull.head, body=f"/accelci approve {pull.head}")
    assert "no successful job" in project.accelci(*publish).expect(2).output  # so who made the passes that it holds?
    assert github.writes() == []
    github.add_job(pull.run, "box", "failure", ["self-hosted", "box"])
    info = project.accelci(*publish).expect(0).results["info"]
    assert (info["untrusted"], info["trusted_ref"]) == (True, base)
    assert pull.ran() == []  # its marks stayed in the containers
    assert github.states(pull.head)["accelci/ci"] == "success"

    absent = f"{rig.image.partition(':')[0]}@{DIGEST}"
    github.add_artifact(pull.run, "accelci-run-12", pull.forged(image=absent))
    done = project.accelci("rerun", "--pr", 7, "--repo", "o/r")
    assert done.status != 0
    assert f"the image {absent} is missing" in done.output


def test_a_cell_is_rerun_with_what_it_needs(project):
    flaky = {"kind": "command", "command": '[ -n "$HEALED" ]'}
    project.workflow({"lint": flaky, "unit": flaky | {"needs": ["lint"]}, "other": flaky})
    project.accelci("run").expect(1)
    assert "Did you mean 'unit/box'?" in project.accelci("rerun", "--cell", "unit/bx").expect(2).output
    done = project.accelci("rerun", "--cell", "unit/box", env={"HEALED": "1"}).expect(1)
    assert done.outcomes() == {"lint": "passed", "unit": "passed", "other": "failed"}


@pytest.mark.parametrize(
    ("recorded", "untrusted", "image", "pull"),
    [
        (f"reg.example:5000/ci@{DIGEST}", True, f"reg.example:5000/ci@{DIGEST}", "missing"),
        (f"reg.example:5000/other@{DIGEST}", True, "reg.example:5000/ci:8", "always"),
        (DIGEST, True, "reg.example:5000/ci:8", "always"),
        (DIGEST, False, DIGEST, "never"),
        ("ci:latest", False, "reg.example:5000/ci:8", "always"),
    ],
)
def test_the_recorded_image_is_used_but_a_fork_cannot_choose_another(project, recorded, untrusted, image, pull):
    runner = {"backend": "docker", "image": "reg.example:5000/ci:8", "pull": "always"}
    [cell] = Workspace(project.workflow({"unit": {"kind": "command", "command": "true"}}, runner)).plan().cells
    result, warnings = CellResult(name=cell.name, verdict="failed", tests=(), versions={"h": {"image": recorded}}), []
    runner = on_recorded_image(cell, result, untrusted, warnings).runner
    assert (runner.image, runner.pull, bool(warnings)) == (image, pull, image != recorded)


def test_a_packed_run_gets_its_names_and_modes_back(tmp_path):
    manifest = {"renamed": ["artifacts/c/a:b"], "modes": {"artifacts/c/a:b": 0o755}, "links": {}}
    data = zipped({"packed.json": json.dumps(manifest), "packed/0": "", "artifacts/c/data": ""})
    pulls.unpack(io.BytesIO(data), tmp_path, "the artifact")
    assert {path.name: path.stat().st_mode & 0o100 for path in tmp_path.glob("*/c/*")} == {"a:b": 0o100, "data": 0}


def link():
    member = zipfile.ZipInfo("logs")
    member.external_attr = (stat.S_IFLNK | 0o777) << 16
    return member


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (zipped({"../out": "x"}), "leaves its folder"),
        (zipped({"/out": "x"}), "leaves its folder"),
        (zipped({link(): ".."}), "a link"),
        (zipped({"a": "x", "a/b": "y"}), "one name twice"),
        (zipped({"bomb": bytes(2000)}), "unpacks to more than"),
        (zipped({"a": "x"})[:-5], "not a sound zip"),
    ],
    ids=["parent", "absolute", "link", "twice", "bomb", "cut"],
)
def test_a_bad_archive_is_refused(tmp_path, monkeypatch, data, words):
    monkeypatch.setattr(pulls, "_MOST_BYTES", 1000)
    with pytest.raises(UsageError, match=words):
        pulls.unpack(io.BytesIO(data), tmp_path / "run", "the artifact")
    assert set(tmp_path.iterdir()) <= {Path(tmp_path, "run")}
