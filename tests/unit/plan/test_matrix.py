import pytest

from support.workflows import names, plan, refusal

BASE = """\
runners: {npu: {}, cpu: {}}
suites: {lint: {kind: pytest}, unit: {kind: pytest}}
"""


@pytest.mark.parametrize(
    ("matrix", "cells"),
    [
        ("", "lint/npu lint/cpu unit/npu unit/cpu"),
        ("matrix: {runner: [cpu, npu], suite: [unit, lint]}", "unit/cpu lint/cpu unit/npu lint/npu"),
        ("matrix: {py: [3.10, 3.1], suite: unit, runner: [CPU]}", "unit/cpu/3.10 unit/cpu/3.1"),
        ("matrix: {exclude: [{suite: lint, runner: npu}]}", "lint/cpu unit/npu unit/cpu"),
        ("matrix: {suite: [unit], x: [A, b], exclude: [{x: a}]}", "unit/npu/b unit/cpu/b"),
        ("matrix: {suite: [unit], include: [{suite: lint, runner: cpu}]}", "unit/npu unit/cpu lint/cpu"),
        ("matrix: {include: [{suite: lint, runner: cpu}, {x: 1, runner: npu, suite: unit}]}", "lint/cpu unit/npu/1"),
        ("matrix: {exclude: [{runner: npu}], include: [{suite: unit, runner: npu}]}", "lint/cpu unit/cpu unit/npu"),
        ("matrix: {suite: [unit], runner: [cpu], site: ['a/b:1']}", "unit/cpu/a/b:1"),
    ],
)
def test_cells(project, matrix, cells):
    loaded = plan(project, BASE + matrix)
    assert names(loaded.cells) == cells.split()
    assert not set(loaded.excluded) & set(cells.split())


def test_include_extends_overwrites_and_adds(project):
    text = """
        suites: {u: {kind: pytest}}
        matrix:
          torch: [old, new]
          mode: [eager, graph]
          include:
            - {level: O0}
            - {level: O2, mode: graph}
            - {torch: old, shim: on}
            - {torch: nightly}
            - {torch: nightly, mode: graph}
        """
    assert {cell.name: cell.axes for cell in plan(project, text).cells} == {
        "u/cpu/old/eager": {"torch": "old", "mode": "eager", "level": "O0", "shim": "on"},
        "u/cpu/old/graph": {"torch": "old", "mode": "graph", "level": "O2", "shim": "on"},
        "u/cpu/new/eager": {"torch": "new", "mode": "eager", "level": "O0"},
        "u/cpu/new/graph": {"torch": "new", "mode": "graph", "level": "O2"},
        "u/cpu/nightly": {"torch": "nightly"},
        "u/cpu/nightly/graph": {"torch": "nightly", "mode": "graph"},
    }


@pytest.mark.parametrize(
    ("matrix", "cause"),
    [
        ("", "the matrix is empty"),
        ("{}", "the matrix is empty"),
        ("{suite: []}", "the matrix is empty"),
        ("{include: []}", "the matrix is empty"),
        ("{exclude: [{runner: npu}, {runner: cpu}]}", "the matrix is empty"),
        ("{suite: [unti]}", "unknown suite 'unti'. Did you mean 'unit'?"),
        ("{exclude: [{runner: npus}]}", "Did you mean 'npu'?"),
        ("{exclude: [{runer: npu}]}", "Did you mean 'runner'?"),
        ("{exclude: [{}]}", "is empty"),
        ("{suites: [unit]}", "Did you mean 'suite'?"),
        ("{exlude: [{suite: unit}]}", "Did you mean 'exclude'?"),
        ("{include: [{suite: unit}]}", "must name a runner"),
        ("{x: [a, A]}", "makes the cell 'lint/npu/A' twice"),
        ("{x: [a/b, a], y: [c, b/c]}", "makes the cell 'lint/npu/a/b/c' twice"),
        ("{x: [{a: 1}]}", "must be plain"),
        ('{x: ["a\\nb"]}', "one plain line"),
        (str({f"x{n}": [1, 2, 3] for n in range(40)}), "more than 1024 combinations"),
    ],
    ids=lambda value: value[:40],
)
def test_a_bad_matrix(project, matrix, cause):
    message = refusal(project, f"{BASE}matrix: {matrix}")
    assert message.startswith("accelci.yaml:3: ")
    assert cause in message


def test_values_are_substituted_as_written_anywhere(project):
    project.write("a2.yaml", "vendor: ascend\npython: python${{matrix.py}}\ndevices: ${{ matrix.cards }}")
    text = """
        runners:
          npu: ${{ matrix.chip }}.yaml
        suites:
          unit:
            kind: pytest
            devices: ${{ matrix.width }}
            args: [-q, "${{ matrix.flag }}", ""]
            env: {WHO: "${{ matrix.suite }} on ${{ matrix.runner }}", FLAG: "${{ matrix.flag }}"}
        matrix:
          py: [3.10, 3.9]
          include: [{chip: a2}, {py: 3.10, width: 2, cards: [4, 5], flag: -x}]
        """
    new, old = plan(project, text).cells
    assert (new.runner.python, new.runner.devices, new.suite.devices) == ("python3.10", (4, 5), 2)
    assert (new.suite.args, new.suite.env) == (("-q", "-x", ""), {"WHO": "unit on npu", "FLAG": "-x"})
    assert (old.runner.python, old.runner.devices, old.suite.devices) == ("python3.9", None, 1)
    assert (old.suite.args, old.suite.env["FLAG"]) == (("-q", ""), "")


@pytest.mark.parametrize("suite", ["a", "b"], ids=["unused", "used"])
@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ("args: '${{ matrix.torhc }}'", "no axis 'torhc'. Did you mean 'torch'?"),
        ("args: '${{ secrets.TOKEN }}'", "only ${{ matrix.NAME }} is supported"),
        ("args: '${{ matrix.torch'", "only ${{ matrix.NAME }} is supported"),
        ("env: {'${{ matrix.torch }}': a}", "only values are substituted"),
        ("root: gone", "does not exist"),
        ("args: '${{ matrix.torch }}', retries: x", "whole number"),
        ("args: '${{ matrix.torch }}', needs: c", "unknown suite 'c'"),
        ("retires: '${{ matrix.torch }}'", "Did you mean 'retries'?"),
    ],
)
def test_every_suite_is_checked(project, suite, keys, cause):
    text = f"suites:\n  a: {{kind: pytest}}\n  b: {{kind: pytest, {keys}}}\nmatrix: {{suite: {suite}, torch: [2]}}"
    message = refusal(project, text)
    assert message.startswith("accelci.yaml:3: ")
    assert cause in message


def test_an_unused_runner_is_not_blamed_for_lacking_values(project):
    text = """
        runners:
          cpu: {}
          a: {backend: docker, image: "${{ matrix.x }}", pull: PULL}
          b: "${{ matrix.x }}.yaml"
        suites: {unit: {kind: pytest}}
        matrix: {runner: [cpu], x: [1]}
        """
    assert names(plan(project, text.replace("PULL", "never")).cells) == ["unit/cpu/1"]
    assert "Did you mean 'never'?" in refusal(project, text.replace("PULL", "nevr"))


def test_needed_cells_come_first(project):
    text = """
        runners: {x: {}, y: {}}
        suites:
          docs: {kind: pytest}
          e2e: {kind: pytest, needs: [unit]}
          unit: {kind: pytest, needs: wheel}
          wheel: {kind: pytest, needs: NEEDS}
        matrix: {exclude: [{suite: docs, runner: x}, {suite: GONE, runner: y}, {suite: GONE}]}
        """
    cells = plan(project, text.replace("NEEDS", "[]").replace("GONE", "docs")).cells
    assert names(cells) == ["wheel/x", "wheel/y", "unit/x", "unit/y", "e2e/x", "e2e/y"]
    assert "needs 'wheel', which has no cell" in refusal(project, text.replace("NEEDS", "").replace("GONE", "wheel"))
    cycle = refusal(project, text.replace("NEEDS", "e2e").replace("GONE", "docs"))
    assert cycle == "accelci.yaml:4: 'needs' forms a cycle: e2e -> unit -> wheel -> e2e."
