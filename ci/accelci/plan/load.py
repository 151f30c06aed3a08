"""From a workflow file to a plan. For a fork's checkout the runners are the base branch's, read from git."""

import graphlib
import os
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path

from accelci.config.document import Node, Place, parse_document
from accelci.config.expressions import Definitions, holds_expression
from accelci.config.settings import Runner, Suite
from accelci.config.suite import ListFiles, load_suite, read_suite, runners_named, suite_section
from accelci.config.workflow import Workflow, load_runner, read_runner, read_workflow, runner_section, workflow_from
from accelci.git import git_or_none, top_level
from accelci.masking.mask import MASK
from accelci.model import CellInfo, Selection
from accelci.names import did_you_mean
from accelci.plan.cells import Cell, Plan, select, trigger_labels
from accelci.plan.matrix import Combination, expand
from accelci.plan.nodes import check_nodes
from accelci.plan.owed import check_defined, check_hosted, check_strict, owed_by_checkout
from accelci.plan.trust import TrustedBase
from accelci.suites import PRESET_KINDS
from accelci.vendors import VENDORS


def load_plan(
    file: Path, selection: Selection, *, done: Collection[str] = (), trusted_ref: str | None = None, text: str = ""
) -> Plan:
    """`done` names the suites or cells whose results an earlier run holds.

    With `trusted_ref` the checkout is a fork's, and the runners are those of that commit. `text` stands for the file.
    """
    base = None if trusted_ref is None else TrustedBase(file, trusted_ref)
    workflow = workflow_from(parse_document(text, file.absolute()), file.absolute()) if text else read_workflow(file)
    runner_names = {*workflow.runners, *(base.runner_names if base else ())}
    workflow = base.over(workflow) if base else workflow
    loader = _Loader(workflow, runner_names, base)
    matrix = loader.matrix
    loader.check_size()
    cells = [loader.cell(combination) for combination in matrix.combinations]
    loader.check_unused()
    cells = _in_order(cells, loader.needs)
    owed = owed_by_checkout(base, selection) if base else {}
    if base:
        check_defined(cells, owed, base.ref)
        check_strict(cells, owed, base)
    for name in sorted({name for cell in cells for name in cell.runner.secrets}):  # local tests inherit them all
        MASK.add(os.environ.get(name, ""), name)
    MASK.add_logins(settings := git_or_none(file.parent, "config", "--list") or "")  # a local test can print them
    if "\nsubmodule." in settings and trusted_ref is None:
        MASK.add_logins(git_or_none(file.parent, "submodule", "foreach", "--recursive", "git config --list") or "")
    # From here on, a cell has the name under which it is stored.
    cells = [replace(cell, info=replace(cell.info, name=MASK.name(cell.name))) for cell in cells]
    own_files = {MASK.name(name): files for name, files in loader.own_files.items()}
    selection = replace(selection, cells=MASK.record(selection.cells))
    owed = {MASK.name(name): cell for name, cell in owed.items()}
    cells = select(cells, selection, own_files, done, workflow.file, owed)
    check_nodes(cells)
    if base:
        check_hosted(cells, owed, base.ref)
    return Plan(
        name=workflow.name,
        file=workflow.file,
        timeout=workflow.timeout,
        selection=selection,
        cells=tuple(cells),
        excluded=matrix.excluded,
        trusted_ref=base.commit if base else None,
        trigger_labels=trigger_labels([*cells, *(base.cells if base else ())]),
    )


class _Loader:
    """Makes the cells of one workflow, and notes which suites each needs and which files define it."""

    def __init__(self, workflow: Workflow, runner_names: Collection[str], base: TrustedBase | None) -> None:
        self._base = base
        self._within = base.top if base else None
        self._workflow = workflow
        self._runner_names = runner_names  # with those that a fork may name, but gets no cell on
        self._source = top_level(workflow.file.parent) or workflow.file.parent
        self._definitions, self._lists = Definitions(), ListFiles()
        # Each by its name and its expansion, so that cells share them.
        self._suites: dict[tuple[str, int], tuple[Suite, tuple[Path, ...]]] = {}
        self._runners: dict[tuple[str, int], Runner] = {}
        self.needs: dict[str, dict[str, Place]] = {name: {} for name in workflow.suites}
        self.own_files: dict[str, set[Path]] = {}
        self.matrix = expand(workflow, self._runners_of)

    def _runners_of(self, suite: str, values: Mapping[str, Node]) -> list[str]:
        written = self._definitions.written(self._workflow.suites[suite], values, self._within)
        node = written.mapping(f"suite '{suite}'").get("runners")
        return runners_named(suite, self._definitions.expand(node, values), self._runner_names) if node else []

    def check_size(self) -> None:
        """Before anything is expanded, so that the refusal is quick."""
        workflow, definitions = self._workflow, self._definitions
        for combination in self.matrix.combinations:
            values = self.matrix.blanks | combination.values
            if not self._base:
                definitions.reserve(definitions.written(workflow.runners[combination.runner], values), values)
            definitions.reserve(definitions.written(workflow.suites[combination.suite], values, self._within), values)

    def cell(self, combination: Combination) -> Cell:
        values = self.matrix.blanks | combination.values
        runner, runner_file = self._runner(combination, values)
        written = self._definitions.written(self._workflow.suites[combination.suite], values, self._within)
        suite_node = self._definitions.expand(written, values)
        suite, files = self._suite(combination.suite, suite_node)
        suite = self._base.with_metrics(combination, suite) if self._base else suite
        workflow_file = self._workflow.file
        written_in = (workflow_file, workflow_file.resolve(), runner_file, suite_node.place.file)
        self.own_files[combination.name] = {*written_in, *files}
        info = CellInfo(
            name=combination.name,
            suite=combination.suite,
            runner=combination.runner,
            metrics={name: rule.tests for name, rule in suite.metrics.items()},
            fail_on_flaky=suite.fail_on_flaky,
            fail_on_new_skips=suite.fail_on_new_skips,
            files=self._in_repository((*written_in, *set(files).difference(suite.requirements))),
        )
        axes = {
            axis: node.value
            for axis, node in combination.values.items()
            if axis not in ("suite", "runner") and isinstance(node.value, str)
        }
        return Cell(info=info, suite=suite, runner=runner, axes=axes)

    def _in_repository(self, files: Iterable[Path]) -> tuple[str, ...]:
        paths = {os.path.relpath(file, self._source) for file in files}
        return tuple(sorted(path.encode(errors="backslashreplace").decode() for path in paths))

    def _runner(self, combination: Combination, values: Mapping[str, Node]) -> tuple[Runner, Path]:
        """Also the file that a change to it would touch."""
        if self._base:
            return self._base.runner(combination), self._workflow.file
        name, definitions = combination.runner, self._definitions
        node = definitions.expand(definitions.written(self._workflow.runners[name], values), values)
        if (key := (name, id(node))) not in self._runners:
            self._runners[key] = load_runner(name, node, VENDORS, definitions.read)
        return self._runners[key], node.place.file

    def check_unused(self) -> None:
        """With no cell there is nothing to substitute. Where that matters, the other keys are checked one by one."""
        combinations = self.matrix.combinations
        for name, node in self._unused({} if self._base else self._workflow.runners, {c.runner for c in combinations}):
            if holds_expression(node):
                read_runner(runner_section(name, node).without_expressions(), VENDORS, self._definitions.read)
            else:
                load_runner(name, node, VENDORS, self._definitions.read)
        for name, node in self._unused(self._workflow.suites, {c.suite for c in combinations}):
            section = suite_section(name, node).without_expressions()
            if "runners" in section.keys:
                runners_named(name, section.keys["runners"], self._runner_names)
            if holds_expression(node):
                suite, _ = read_suite(section, PRESET_KINDS, self._source, self._within, self._lists)
                self._note_needs(name, node, suite)
            else:
                self._suite(name, node)

    def _unused(self, defined: Mapping[str, Node], used: Collection[str]) -> Iterator[tuple[str, Node]]:
        for name, node in defined.items():
            if name in used:
                continue
            path_varies = isinstance(node.value, str) and holds_expression(node)
            written = node if path_varies else self._definitions.written(node, {}, self._within)
            self._definitions.expand(written, self.matrix.blanks)  # refuses unknown axes
            if not path_varies:
                yield name, written

    def _suite(self, name: str, node: Node) -> tuple[Suite, tuple[Path, ...]]:
        key = name, id(node)
        if key not in self._suites:
            self._suites[key] = load_suite(name, node, PRESET_KINDS, self._source, self._within, self._lists)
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
    of_suite: dict[str, list[Cell]] = {}
    for cell in cells:
        of_suite.setdefault(cell.info.suite, []).append(cell)
    ordered: dict[str, Cell] = {}
    stack = cells[::-1]
    while stack:
        cell = stack[-1]
        first = []
        for suite in () if cell.name in ordered else cell.suite.needs:
            if not (found := of_suite.get(suite)):
                message = f"suite '{cell.info.suite}' needs '{suite}', which has no cell in the matrix."
                raise needs[cell.info.suite][suite].error(message)
            first += [other for other in found if other.name not in ordered]
        if first:
            stack += reversed(first)
        else:
            ordered.setdefault(cell.name, stack.pop())
    return list(ordered.values())
