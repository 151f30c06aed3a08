import json
import re
import runpy
import subprocess

import pytest
import yaml

from support.actions.act import ACTION, TOOLS, tool
from support.project import REPOSITORY

PIN = "0123456789abcdef0123456789abcdef01234567"


def lint(root, *paths):
    for command in ([tool("actionlint")], [tool("zizmor"), "--offline", "--quiet", *paths]):
        done = subprocess.run(command, cwd=root, env={"PATH": TOOLS}, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr


def written(project):
    return yaml.safe_load((project.root / "accelci.yaml").read_text())


def hosted_cells(project):
    [job] = json.loads(project.accelci("plan", "--hosted-only", "--github-matrix").expect(0).output)["include"]
    return job["cells"]


def test_what_it_writes_runs_and_nothing_is_overwritten(project):
    project.write("tests/test_it.py", "def test_it(): assert 1 + 1 == 2")
    project.commit()
    project.git("branch", "-m", "develop")
    assert "Wrote no workflow for GitHub" in project.accelci("init").expect(0).output
    assert project.accelci("run").expect(0).outcomes() == {"test_it": "passed"}
    workflows = project.root / ".github/workflows"
    assert not workflows.exists()
    assert "Require the status accelci/ci" in project.accelci("init", "--action", ACTION).expect(0).output
    assert 'branches: ["develop"]' in (workflows / "accelci.yml").read_text()

    project.write("accelci.yaml", "{name: mine, suites: {unit: {kind: pytest}}}")
    project.write(".github/workflows/accelci.yml", "edited")
    (workflows / "accelci-publish.yml").rename(workflows / "accelci-rerun.yml")
    said = project.accelci("init", "--action", ACTION).expect(0).output
    assert (said.count("Kept"), "Remove .github/workflows/accelci-rerun.yml" in said) == (2, True)
    assert (written(project)["name"], (workflows / "accelci.yml").read_text()) == ("mine", "edited")
    assert 'name: "mine"' in (workflows / "accelci-publish.yml").read_text()


@pytest.mark.parametrize(
    ("remote", "is_copy"),
    [
        (None, "github.event.repository.fork == true"),
        ("https://me:pw@github.com/o/r.git", "github.repository != 'o/r'"),
    ],
)
def test_its_workflows_are_short_have_one_pin_and_pass_the_linters(project, remote, is_copy):
    project.commit()
    if remote:
        project.git("remote", "add", "origin", remote)
    assert "No tests were found" in project.accelci("init", "--action", ACTION).expect(0).output
    text = "".join(path.read_text() for path in project.root.glob(".github/workflows/*"))
    assert len(text.splitlines()) <= 100
    assert set(re.findall(r" uses: (\S+)", text)) == {ACTION}
    assert f"hosted-only: ${{{{ {is_copy} && " in text
    lint(project.root, ".")


def test_our_own_workflows_are_the_templates_and_pass_the_linters():
    for path, text in runpy.run_path(str(REPOSITORY / ".github/render.py"))["WORKFLOWS"].items():
        assert (REPOSITORY / path).read_text() == text, "run .github/render.py"
    lint(REPOSITORY, "action.yml", ".github/workflows")
    scripts = [*REPOSITORY.glob(".github/action/*.sh"), *REPOSITORY.glob("runners/hooks/*.sh")]
    subprocess.run([tool("shellcheck"), *scripts], check=True)


@pytest.mark.parametrize(
    ("files", "cells"),
    [
        (["deepspeed/__init__.py", "tests/unit/test_a.py"], ["tests/cpu deepspeed on cpu, docker"]),
        (["checkpoint_engine/ps.py", "tests/test_a.py"], ["tests/cpu checkpoint-engine on cpu, docker"]),
        (
            ["backends/npu/CMakeLists.txt", "backends/npu/tools/disable_ut_npu", "backends/mlu/CMakeLists.txt"],
            ["ops_npu/ascend paddle on ascend, docker", "ops_mlu/mlu paddle on mlu, docker"],
        ),
    ],
)
def test_it_recognises_the_presets(project, files, cells):
    for file in files:
        project.write(file, "")
    project.accelci("init", "--image", "mine:1").expect(0)
    rows = project.accelci("plan").expect(0).output.splitlines()[1:]
    assert [" ".join(row.split()[1:]) for row in rows] == cells


def test_checkpoint_engine_works_without_cards_and_submodules_are_checked_out(project):
    project.write("checkpoint_engine/__init__.py", "")
    project.write("tests/test_a.py", "import pytest\ndef test_a(): pass\n@pytest.mark.gpu\ndef test_b(): assert False")
    project.write(".gitmodules", '[submodule "kernels"]\npath = kernels\nurl = ../kernels')
    project.commit()
    assert "No dependency is installed" in project.accelci("init", "--action", ACTION).expect(0).output
    assert project.accelci("run").expect(0).outcomes() == {"test_a": "passed"}
    jobs = yaml.safe_load((project.root / ".github/workflows/accelci.yml").read_text())["jobs"]
    assert [jobs[name]["steps"][0]["with"]["checkout"] for name in ("plan", "stage4")] == ["recursive"] * 2


@pytest.mark.engine
@pytest.mark.extended
def test_it_finds_the_hosts_cards(project, rig):
    project.prefix = rig.prefix
    sees_cards = "(os.environ['ASCEND_RT_VISIBLE_DEVICES'] != '')"
    project.write(
        "test_it.py", f"import os\ndef test_it(): assert {sees_cards} == (os.getenv('ACCELCI_VENDOR') != 'cpu')"
    )
    assert "accelci setup-host" in project.accelci("init").expect(0).output
    assert written(project)["runners"]["ascend"]["labels"] == ["self-hosted", "ascend"]
    run = project.accelci("run", env={"ASCEND_RT_VISIBLE_DEVICES": "0,1"}).expect(0)
    assert run.outcomes("tests/ascend") == run.outcomes("tests/cpu") == {"test_it": "passed"}
    assert hosted_cells(project) == ["tests/cpu"]

    (project.root / "accelci.yaml").unlink()
    for file in ("checkpoint_engine/ps.py", "tests/test_a.py"):
        project.write(file, "")
    project.accelci("init").expect(0)
    assert hosted_cells(project) == ["tests_without_gpu/cpu"]
    assert [suite.get("args") for suite in written(project)["suites"].values()] == [None, ["-m", "not gpu"]]


def test_the_action_comes_from_where_pip_found_accelci(project, tmp_path):
    assert "is not an action" in project.accelci("init", "--action", "owner/accelci").expect(2).output
    assert list(project.root.iterdir()) == []
    record = tmp_path / "site/accelci-1.dist-info"
    record.mkdir(parents=True)
    origin = {"url": "ssh://git@github.com/owner/accelci.git", "vcs_info": {"vcs": "git", "commit_id": PIN}}
    (record / "direct_url.json").write_text(json.dumps(origin))
    (record / "METADATA").write_text("Name: accelci\nVersion: 1\n")
    project.accelci("init", env={"PYTHONPATH": str(record.parent)}).expect(0)
    assert f"uses: owner/accelci@{PIN}\n" in (project.root / ".github/workflows/accelci.yml").read_text()
