"""Selection by change, in real repositories."""

import pytest

from support.workflows import names, plan

WORKFLOW = """\
runners:
  npu: npu.yaml
  mlu: {when: ['**', '!backends/npu/**']}
suites:
  wheel: {kind: pytest, when: [setup.py]}
  ops:
    kind: pytest
    needs: [wheel]
    when: ['backends/**', '!**.md']
    disable: disabled.txt
    tests_for:
      backends/*/gather.cc: [test_gather]
      backends/*/gather*: [test_gather, test_grad]
      backends/npu/算子.cc: test_op
      backends/*/OWNERS: []
matrix:
  exclude: [{suite: wheel, runner: mlu}]
"""
ALL = ["wheel/npu", "ops/npu", "ops/mlu"]


@pytest.fixture
def repo(project, monkeypatch):
    project.write("accelci.yaml", WORKFLOW)
    project.write("npu.yaml", "when: ['**', '!backends/mlu/**']")
    project.write("disabled.txt", "test_a\n")
    project.write("backends/mlu/old.cc", "some content\n")
    project.commit()
    project.git("switch", "-qc", "topic")
    monkeypatch.delenv("GITHUB_ACTIONS", raising=False)
    return project


def chosen(repo, since="main", **selection):
    return {cell.name: cell.only for cell in plan(repo, changed_since=since, **selection).selected}


@pytest.mark.parametrize("committed", [True, False])
@pytest.mark.parametrize(
    ("files", "cells"),
    [
        (["backends/mlu/README.md"], {}),
        (["backends/mlu/OWNERS"], {}),
        (["setup.py"], {"wheel/npu": None}),
        (["backends/mlu/new.cc"], {"wheel/npu": None, "ops/mlu": None}),
        (["backends/mlu/gather.cc"], {"wheel/npu": None, "ops/mlu": ("test_gather", "test_grad")}),
        (["backends/npu/算子.cc", "backends/npu/README.md"], {"wheel/npu": None, "ops/npu": ("test_op",)}),
        (["backends/npu/算子.cc", "setup.py"], {"wheel/npu": None, "ops/npu": ("test_op",), "ops/mlu": None}),
        (
            ["backends/npu/算子.cc", "backends/mlu/new.cc"],
            {"wheel/npu": None, "ops/npu": ("test_op",), "ops/mlu": None},
        ),
        (["backends/npu/gather.cc", "backends/npu/new.cc"], {"wheel/npu": None, "ops/npu": None}),
    ],
)
def test_changed_files_choose_cells_and_tests(repo, files, cells, committed):
    for file in files:
        repo.write(file, "new")
    if committed:
        repo.commit()
    loaded = plan(repo, changed_since="main")
    assert {cell.name: cell.only for cell in loaded.selected} == cells
    for cell in loaded.cells:
        assert cell.changed == tuple(sorted(files))
        assert cell.info.unaffected == (cell.name not in cells)
        assert cell.info.why


def test_what_the_base_gained_meanwhile_is_no_change(repo):
    repo.commit()
    repo.git("switch", "-q", "main")
    repo.write("setup.py", "")
    repo.commit()
    repo.git("switch", "-q", "topic")
    assert chosen(repo) == {}


@pytest.mark.parametrize("committed", [True, False])
def test_a_rename_counts_under_both_names(repo, committed):
    (repo.root / "backends/npu").mkdir()
    repo.git("mv", "backends/mlu/old.cc", "backends/npu/old.cc")
    if committed:
        repo.commit()
    assert list(chosen(repo)) == ALL


@pytest.mark.parametrize(
    ("file", "cells"), [("accelci.yaml", ALL), ("npu.yaml", ["wheel/npu", "ops/npu"]), ("disabled.txt", ALL)]
)
def test_a_change_to_a_cells_own_files_runs_all_of_it(repo, file, cells):
    repo.write(file, (repo.root / file).read_text() + "\n# edited\n")
    assert chosen(repo) == dict.fromkeys(cells)


def test_a_commit_that_is_compared_with_itself_runs_every_cell(repo, monkeypatch):
    assert chosen(repo) == dict.fromkeys(ALL)
    repo.git("switch", "-q", "main")
    repo.commit()
    repo.git("switch", "-q", "topic")
    assert chosen(repo) == dict.fromkeys(ALL)  # the base is ahead of it
    repo.write("backends/mlu/README.md", "")
    assert chosen(repo) == {}
    monkeypatch.setenv("GITHUB_ACTIONS", "true")  # there, a step of the job has left that file
    assert chosen(repo) == dict.fromkeys(ALL)


def test_a_runs_folder_is_no_change(repo):
    repo.commit()
    repo.write("backends/out/events.jsonl", "")
    repo.write("backends/out/logs/a.log", "")
    assert chosen(repo) == {}


def test_a_narrowed_run_still_knows_which_cells_are_owed(repo):
    repo.write("backends/mlu/new.cc", "")
    cells = plan(repo, changed_since="main", runners=("npu",)).cells
    assert [(cell.info.selected, cell.info.unaffected) for cell in cells] == [
        (True, False),
        (False, True),
        (False, False),
    ]


@pytest.mark.parametrize("since", ["origin/gone", "", "--all", "^main"])
def test_a_missing_base_runs_everything(repo, since):
    loaded = plan(repo, changed_since=since)
    assert names(loaded.selected) == ALL
    assert all("is not in this repository" in cell.info.why for cell in loaded.cells)


def test_unrelated_histories_run_everything(repo):
    other = repo.git("commit-tree", "HEAD^{tree}", "-m", "other")
    assert list(chosen(repo, other)) == ALL


def test_a_shallow_clone_that_hides_the_change_runs_everything(repo, tmp_path):
    base = repo.commit()
    repo.commit()
    repo.git("clone", "-q", "--depth=1", repo.root.as_uri(), tmp_path / "shallow")
    repo.root = tmp_path / "shallow"
    repo.git("fetch", "-q", "--depth=1", "origin", f"{base}:refs/remotes/origin/base")
    loaded = plan(repo, changed_since="origin/base")
    assert names(loaded.selected) == ALL
    assert "shallow" in loaded.cells[0].info.why


def test_the_source_is_the_repository(project):
    project.commit()
    top = project.root
    project.root = top / "workflows"
    assert plan(project, "suites: {unit: {kind: pytest}}").cells[0].suite.source == top


def test_no_repository_runs_everything(project):
    assert names(plan(project, "suites: {a: {kind: pytest, when: src/**}}", changed_since="main").selected) == ["a/cpu"]


def test_a_change_that_empties_the_plan_is_no_error(repo):
    repo.write("README.md", "")
    output = repo.accelci("plan", "--changed-since", "main").expect(0).output
    assert "0 of 3 cells to run" in output
    assert output.count("no change since main matches its suite's 'when'") == 3
    assert repo.accelci("plan", "--changed-since", "main", "--github-matrix").expect(0).output == '{"include":[]}\n'
