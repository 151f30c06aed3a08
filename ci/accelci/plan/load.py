"""From a workflow file to a plan."""

import graphlib
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path

from accelci.config.document import Node, Place, holds_expression, substitute
from accelci.config.runner import load_runner, read_runner, runner_section
from accelci.config.settings import Runner, Suite
from accelci.config.suite import load_suite, read_suite, suite_section
from accelci.config.workflow import Workflow, definition, read_workflow
from accelci.git import top_level
from accelci.model import CellInfo, Selection
from accelci.names import did_you_mean
from accelci.plan.cells import Cell, Plan
from accelci.plan.matrix import Combination, Matrix, expand
from accelci.plan.selection import select
from accelci.plan.trust import TrustedBase
from accelci.suites import PRESET_KINDS
from accelci.vendors import VENDORS


def load_plan(file: Path, selection: Selection, *, done: Collection[str] = (), trusted_ref: str | None = None) -> Plan:
    """`done` names the suites or cells whose results an earlier run holds.

    With `trusted_ref` the checkout is a fork's, and the runners are those of that commit.
    """
    base = None if trusted_ref is None else TrustedBase(file, trusted_ref)
    workflow = base.over(read_workflow(file)) if base else read_workflow(file)
    matrix = expand(workflow)
    loader = _Loader(workflow, matrix, base)
    cells = [loader.cell(combination) for combination in matrix.combinations]
    loader.check_unused()
    cells = _in_order(cells, loader.needs)
    return Plan(
        name=workflow.name,
        file=workflow.file,
        timeout=workflow.timeout,
        selection=selection,
        cells=tuple(select(cells, selection, loader.own_files, done)),
        excluded=matrix.excluded,
        trusted_ref=base.commit if base else None,
    )


class _Loader:
    """Makes the cells of one workflow, and notes which suites each needs and which files define it."""

    def __init__(self, workflow: Workflow, matrix: Matrix, base: TrustedBase | None) -> None:
        self._base = base
        self._within = base.top if base else None
        self._workflow = workflow
        self._matrix = matrix
        self._source = top_level(workflow.file.parent) or workflow.file.parent
        self._suites: dict[str, tuple[Suite, tuple[Path, ...]]] = {}  # cells share one, and its lists are read once
        self.needs: dict[str, dict[str, Place]] = {name: {} for name in workflow.suites}
        self.own_files: dict[str, set[Path]] = {}

    def cell(self, combination: Combination) -> Cell:
        values = self._matrix.blanks | combination.values
        runner, runner_file = self._runner(combination, values)
        suite_node = substitute(definition(self._workflow.suites[combination.suite], values, self._within), values)
        suite, files = self._suite(combination.suite, suite_node)
        workflow_file = self._workflow.file
        written_in = (workflow_file, workflow_file.resolve(), runner_file, suite_node.place.file)
        self.own_files[combination.name] = {*written_in, *files}
        info = CellInfo(
            name=combination.name,
            suite=combination.suite,
            runner=combination.runner,
            fail_on_flaky=suite.fail_on_flaky,
            fail_on_new_skips=suite.fail_on_new_skips,
        )
        axes = {
            axis: node.value
            for axis, node in combination.values.items()
            if axis not in ("suite", "runner") and isinstance(node.value, str)
        }
        return Cell(info=info, suite=suite, runner=runner, axes=axes)

    def _runner(self, combination: Combination, values: Mapping[str, Node]) -> tuple[Runner, Path]:
        """Also the file that a change to it would touch."""
        if self._base:
            return self._base.runner(combination), self._workflow.file
        node = substitute(definition(self._workflow.runners[combination.runner], values), values)
        return load_runner(combination.runner, node, VENDORS), node.place.file

    def check_unused(self) -> None:
        """With no cell there is nothing to substitute. Where that matters, the other keys are checked one by one."""
        combinations = self._matrix.combinations
        for name, node in self._unused({} if self._base else self._workflow.runners, {c.runner for c in combinations}):
            if holds_expression(node):
                read_runner(runner_section(name, node).without_expressions(), VENDORS)
            else:
                load_runner(name, node, VENDORS)
        for name, node in self._unused(self._workflow.suites, {c.suite for c in combinations}):
            if holds_expression(node):
                section = suite_section(name, node).without_expressions()
                suite, _ = read_suite(section, PRESET_KINDS, self._source, self._within)
                self._note_needs(name, node, suite)
            else:
                self._suite(name, node)

    def _unused(self, defined: Mapping[str, Node], used: Collection[str]) -> Iterator[tuple[str, Node]]:
        for name, node in defined.items():
            if name in used:
                continue
            path_varies = isinstance(node.value, str) and holds_expression(node)
            written = node if path_varies else definition(node, {}, self._within)
            substitute(written, self._matrix.blanks)  # refuses unknown axes
            if not path_varies:
                yield name, written

    def _suite(self, name: str, node: Node) -> tuple[Suite, tuple[Path, ...]]:
        key = repr((name, node))
        if key not in self._suites:
            self._suites[key] = load_suite(name, node, PRESET_KINDS, self._source, self._within)
            self._note_needs(name, node, self._suites[key][0])
        return self._suites[key]

    def _note_needs(self, name: str, node: Node, suite: Suite) -> None:
        for written in node.at("needs").sequence("needs") if suite.needs else ():
            needed = written.text("needs")
            if needed not in self._workflow.suites:
                hint = did_you_mean(needed, self._workflow.suites)
                raise written.place.error(f"suite '{name}' needs an unknown suite {needed!r}. {hint}")
            self.needs[name][needed] = written.place


def _in_order(cells: list[Cell], needs: Mapping[str, Mapping[str, Place]]) -> list[Cell]:
    """The matrix's order, except that a cell comes after every cell that it needs."""
    try:
        graphlib.TopologicalSorter(needs).prepare()
    except graphlib.CycleError as error:
        cycle = error.args[1][::-1]
        raise needs[cycle[0]][cycle[1]].error(f"'needs' forms a cycle: {' -> '.join(cycle)}.") from None
    ordered: dict[str, Cell] = {}
    stack = cells[::-1]
    while stack:
        cell = stack[-1]
        first = []
        for suite in cell.suite.needs:
            if not (found := [other for other in cells if other.info.suite == suite]):
                message = f"suite '{cell.info.suite}' needs '{suite}', which has no cell in the matrix."
                raise needs[cell.info.suite][suite].error(message)
            first += [other for other in found if other.name not in ordered]
        if first:
            stack += reversed(first)
        else:
            ordered.setdefault(cell.name, stack.pop())
    return list(ordered.values())
