"""A fork cannot drop a cell that its base owes."""

import copy
import json
import random

import pytest
import yaml

from accelci.errors import UsageError
from accelci.model import Selection
from accelci.plan.load import load_plan
from accelci.plan.owed import owed_cells
from accelci.plan.trust import TrustedBase

NPU = {"vendor": "ascend", "backend": "docker", "image": "cann"}
FILES = {
    "accelci.yaml": {
        "runners": {"cpu": {"labels": ["ubuntu-latest"]}, "npu": NPU, "spare": NPU},
        "suites": {
            "lint": {"kind": "command", "command": "ruff", "runners": ["cpu"], "devices": 0},
            "build": {"kind": "command", "command": "make", "runners": ["npu", "spare"], "when": ["csrc/**"]},
            "ops": "ops.yaml",
            "wide": {"kind": "pytest", "runners": ["npu"], "trigger": {"labels": ["wide"]}},
        },
        "matrix": {"runner": ["cpu", "npu"], "v": ["1"]},
    },
    "ops.yaml": {
        "kind": "pytest",
        "runners": ["npu"],
        "needs": ["build"],
        "when": ["ops/**"],
        "tests_for": "map.yaml",
        "disable": [{"file": "skipped.txt"}],
        "mute": ["test_known", {"file": "skipped.txt", "model": "910A"}],
        "fail_on_flaky": True,
        "widths": {"test_host_dist": 2, "test_host*": 0},
    },
    "map.yaml": {"ops/add.py": ["test_add"]},
}
OTHER = {"kind": "pytest", "runners": ["npu"], "when": ["nothing"], "fail_on_flaky": True}


def write(project, files):
    for name, content in files.items():
        (project.root / name).unlink(missing_ok=True)
        project.write(name, yaml.safe_dump(content, sort_keys=False))


@pytest.fixture
def fork(project):
    write(project, FILES | {"other.yaml": OTHER})
    project.write("skipped.txt", "test_old")
    project.git("update-ref", "refs/remotes/origin/main", project.commit())
    project.write("ops/add.py", "")
    project.commit()
    return project


def untrusted(project, **selection):
    asked = Selection(**{"event": "pull_request", "changed_since": "origin/main", **selection})
    return load_plan(project.root / "accelci.yaml", asked, trusted_ref="origin/main")


def edited(project, **suite):
    write(project, FILES | {"ops.yaml": FILES["ops.yaml"] | suite})
    return project


def test_the_publisher_gets_what_the_base_owes(fork):
    (fork.root / "ops.yaml").unlink()  # only the commit is read
    base = TrustedBase(fork.root / "accelci.yaml", "HEAD")

    def owed(changed, *labels):
        return {cell.info.suite: cell.only for cell in owed_cells(base, changed, "pull_request", labels)}

    assert (base.name, base.trigger_labels) == ("accelci", {"wide"})
    assert owed(["README"]) == {"lint": None}
    assert owed(["README"], "wide") == {"lint": None, "wide": None}
    assert owed(["ops/add.py"]) == {"lint": None, "build": None, "ops": ("test_add",)}
    for changed in (None, ["accelci.yaml"], ["ops.yaml"], ["map.yaml"], ["skipped.txt"]):
        assert owed(changed) == dict.fromkeys(["lint", "build", "ops"]), changed
    labels = [cell.runner.labels for cell in owed_cells(base, ["csrc/a.cc"], "push", ())]
    assert labels == [("ubuntu-latest",), ("self-hosted", "npu")]


def test_a_fork_may_add_cells_and_edit_what_they_run(fork):
    assert [(cell.name, cell.only) for cell in untrusted(fork).selected][1:] == [
        ("build/npu/1", None),
        ("ops/npu/1", ("test_add",)),
    ]
    files = copy.deepcopy(FILES)
    files["accelci.yaml"]["suites"] |= {"new": {"kind": "pytest", "devices": 0, "mute": ["*"]}}
    files["accelci.yaml"]["suites"]["build"]["command"] = "ninja"
    files["accelci.yaml"]["matrix"]["v"].append("2")
    files["ops.yaml"] |= {"disable": ["test_old"], "widths": {"test_new": 4} | files["ops.yaml"]["widths"]}
    write(fork, files)
    cells = {cell.name: cell for cell in untrusted(fork).selected}
    assert cells["build/npu/1"].suite.command == "ninja"
    assert {"ops/npu/1", "ops/npu/2", "new/cpu/1", "new/npu/2"} < cells.keys()


def test_a_link_or_another_ref_hides_no_change(fork):
    (fork.root / "ops.yaml").unlink()
    (fork.root / "ops.yaml").symlink_to("other.yaml")
    fork.commit()
    fork.write("README", "")
    for since in ("origin/main", "HEAD"):
        [ops] = [cell for cell in untrusted(fork, changed_since=since).selected if cell.info.suite == "ops"]
        assert (ops.info.why, ops.only) == ("the base branch asks for it", None)


@pytest.mark.parametrize(
    ("suite", "key"),
    [({"devices": 0}, "devices"), ({"widths": {"*": 0}}, "widths"), ({"widths": {"test_host*": 0}}, "widths")],
)
def test_a_fork_cannot_take_the_cards_from_a_cell(fork, suite, key):
    with pytest.raises(UsageError, match=f"the cell ops/npu/1 would run tests with no card.*suite's '{key}'"):
        untrusted(edited(fork, **suite))


@pytest.mark.parametrize(
    ("suite", "said"),
    [
        ({"mute": ["test_known", "*"]}, r"would mute '\*'"),
        ({"mute": "skipped.txt"}, "would mute 'test_old'"),  # on every model
        ({"disable": ["test_known"]}, "would disable 'test_known'"),
        ({"fail_on_flaky": False}, "Restore its suite's 'fail_on_flaky'"),
        ({"fail_on_new_skips": False}, "Restore its suite's 'fail_on_new_skips'"),
    ],
)
def test_a_fork_cannot_let_an_owed_cells_tests_off(fork, suite, said):
    with pytest.raises(UsageError, match=f"the cell ops/npu/1 .*{said}"):
        untrusted(edited(fork, **suite))


def test_a_list_file_is_held_against_the_bases(fork):
    for encoding in ("utf-8-sig", "utf-16"):
        (fork.root / "skipped.txt").write_text("test_old # since May\r\n", encoding)
        fork.git("update-ref", "refs/remotes/origin/main", fork.commit())
        untrusted(fork)
    fork.write("more.txt", "test_old\ntest_add\n")
    (fork.root / "skipped.txt").unlink()
    (fork.root / "skipped.txt").symlink_to("more.txt")
    with pytest.raises(UsageError, match="would mute 'test_add'"):
        untrusted(fork)
    (fork.root / "skipped.txt").unlink()
    [ops] = [cell for cell in untrusted(edited(fork, mute=[], disable=[])).selected if cell.info.suite == "ops"]
    assert ops.suite.disable == ()


def test_the_commands_keep_a_cell_or_name_it(fork):
    asked = ["--untrusted", "--base=origin/main", "--event=pull_request"]
    edited(fork, trigger={"events": ["schedule"]})
    jobs = json.loads(fork.accelci("plan", "--github-matrix", *asked).expect(0).output)["include"]
    assert jobs[1]["cells"] == ["build/npu/1", "ops/npu/1"]
    assert "leaves out the cell build/npu/1" in fork.accelci("plan", "--hosted-only", *asked).expect(2).output
    edited(fork, runners=["cpu"])
    said = fork.accelci("run", *asked).expect(2).output
    assert "asks for the cell ops/npu/1, which this workflow lacks" in said
    assert "Restore it" in said


def edit(files, chance):
    workflow = files["accelci.yaml"]
    suites, matrix = workflow["suites"], workflow["matrix"]
    name = chance.choice(sorted(suites))
    suite = files["ops.yaml"] if isinstance(suites[name], str) else suites[name]
    conditions = [
        lambda: suite.update(when=["nothing"]),
        lambda: suite.update(tests_for={"**": chance.choice([[], ["test_other"]])}),
        lambda: suite.update(trigger=chance.choice([{"events": ["schedule"]}, {"labels": ["never"]}])),
        lambda: suite.update(needs=chance.choice([[], ["lint"], ["wide"]])),
        lambda: suite.update(source="ops"),
        lambda: suites.update({name: "other.yaml"}),
        lambda: files.update({"map.yaml": {"**": []}}),
        lambda: workflow["runners"].update(npu={"labels": ["ubuntu-latest"], "when": ["nothing"]}),
    ]
    removals = [
        lambda: suite.update(runners=[chance.choice(["cpu", "spare"])]),
        lambda: suite.update(devices=0),
        lambda: suites.update({f"{name}2": suites.pop(name)}),
        lambda: matrix.update(exclude=[chance.choice([{"suite": name}, {"runner": "npu"}])]),
        lambda: matrix.update(chance.choice([{"v": ["2"]}, {"runner": ["cpu"]}, {"suite": ["lint"]}])),
    ]
    chance.choice(removals if chance.random() < 0.2 else conditions)()


def test_no_edit_of_the_workflow_drops_an_owed_cell(fork):
    accepted = 0
    for seed in range(40):
        chance, files = random.Random(seed), copy.deepcopy(FILES)
        for _ in range(chance.randint(1, 3)):
            edit(files, chance)
        write(fork, files)
        labels = chance.choice([(), ("wide",)])
        try:
            cells = {cell.name: cell for cell in untrusted(fork, labels=labels).selected}
        except UsageError:
            continue
        accepted += 1
        assert "lint/cpu/1" in cells, seed
        for suite in ("build", "ops", *labels):
            assert f"{suite}/npu/1" in cells, seed
            cell = cells[f"{suite}/npu/1"]
            assert cell.runner.self_hosted, seed
            assert cell.suite.devices != 0, seed
            assert cell.only is None or "test_add" in cell.only, seed
    assert accepted >= 15
