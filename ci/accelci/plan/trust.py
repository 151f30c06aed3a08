"""The workflow of a fork's base branch, read from git: its runners, and what decides when each of its cells runs."""

import contextlib
import os
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from accelci.ci_job import ci_job
from accelci.config.document import (
    MAX_LIST_BYTES,
    Node,
    Place,
    check_inside,
    decode,
    parse_document,
    read_document,
    read_text,
    shown,
)
from accelci.config.expressions import Definitions, holds_expression
from accelci.config.settings import Mount, NameList, Runner, Suite
from accelci.config.suite import ListFiles, names_in, read_suite, runners_named, split_tests_for, suite_section
from accelci.config.workflow import Workflow, load_runner, read_runner, runner_section, workflow_from
from accelci.errors import UsageError
from accelci.git import GitError, file_at, git_or_none, top_level
from accelci.model import CellInfo
from accelci.names import NamePatterns
from accelci.plan.cells import Cell, trigger_labels
from accelci.plan.matrix import Combination, expand
from accelci.suites import PRESET_KINDS
from accelci.vendors import VENDORS

# The keys of a suite that say whether a cell runs, and whether on a card.
_DECIDING = ("when", "tests_for", "trigger", "needs", "devices", "widths")
_LISTS: tuple[str, ...] = ("disable", "mute")
_STRICTNESS = ("fail_on_flaky", "fail_on_new_skips")
_OF_METRICS = ("metrics", "metrics_budget", "exclusive")


def checkout_of(file: Path) -> Path:
    """Found without git, and from where accelci was started if it can be: the folders below are the fork's."""
    file = Path(os.path.abspath(file))
    for start in (Path.cwd(), file.parent):
        top = next((folder for folder in (start, *start.parents) if (folder / ".git").exists()), None)
        if top and file.is_relative_to(top):
            return top
    raise UsageError(f"--untrusted reads the runners from git, but {shown(file)} is in no repository.")


def _as_written(path: str, place: Place) -> Path:
    """No link is followed, since the fork chooses where those lead."""
    return Path(os.path.normpath(place.file.parent / os.path.expanduser(path)))


class TrustedBase:
    """The workflow as the base branch has it."""

    def __init__(self, file: Path, ref: str) -> None:
        top = checkout_of(file)
        self.top = top.resolve()
        self.ref = ref
        file = self.top / Path(os.path.abspath(file)).relative_to(top)
        for path in (file, file.parent):
            check_inside(path, self.top, UsageError)
        if top_level(file.parent) != self.top and file.parent.is_dir():
            raise UsageError(f"{shown(file)} is not in the repository {self.top} itself, so its base is not known.")
        self.commit = self._resolve(ref)
        self._documents: dict[Path, Node] = {}
        self._definitions = Definitions()
        self._runners: dict[tuple[str, int], Runner] = {}  # by name and expansion
        self._suites: dict[tuple[str, int], tuple[Suite, set[Path]]] = {}  # likewise
        self._lists: dict[Path, NamePatterns] = {}
        self._workflow = workflow_from(self._document(file, None), file)
        self.name = self._workflow.name
        self.runner_names = self._workflow.runners.keys()
        self._matrix = expand(self._workflow, self._runners_of)
        self._by_name = {combination.name: combination for combination in self._matrix.combinations}

    @cached_property
    def cells(self) -> list[Cell]:
        """They cannot be run: each suite has only the keys that say whether it runs, and whether on a card."""
        return [
            Cell(
                info=CellInfo(name=name, suite=each.suite, runner=each.runner),
                suite=self._suite(each)[0],
                runner=self.runner(each),
            )
            for name, each in self._by_name.items()
        ]

    @cached_property
    def own_files(self) -> dict[str, set[Path]]:
        """By cell, the files that define it."""
        return {
            name: {self._workflow.file, self._written(each).place.file, *self._suite(each)[1]}
            for name, each in self._by_name.items()
        }

    @property
    def trigger_labels(self) -> frozenset[str]:
        return trigger_labels(self.cells)

    def over(self, workflow: Workflow) -> Workflow:
        """The fork's suites and matrix. The name is the base's too, since it decides which status is posted."""
        used = {combination.runner for combination in self._matrix.combinations}
        runners = {name: node for name, node in self._workflow.runners.items() if name in used}
        return replace(workflow, name=self._workflow.name, timeout=self._workflow.timeout, runners=runners)

    def runner(self, combination: Combination) -> Runner:
        name, lender = combination.runner, self._counterpart(combination)
        node = self._definitions.expand(self._written(lender), self._matrix.blanks | lender.values)
        if (key := (name, id(node))) not in self._runners:
            section = runner_section(name, node)
            mounts = tuple(self._mount(mount, node) for mount in read_runner(section, VENDORS, self._named).mounts)
            runner = load_runner(name, node, VENDORS, self._named)
            self._runners[key] = runner.model_copy(update={"mounts": mounts, "secrets": ()})
        return self._runners[key]

    def excusing(self, cell: str) -> Suite:
        """Its suite, with only the keys that let a test off. A file that the commit lacks is the checkout's."""
        combination = self._by_name[cell]
        name, values = combination.suite, self._matrix.blanks | combination.values
        node = self._written_suite(name, values)
        node = node if node.value else self._definitions.written(self._workflow.suites[name], values, self.top)
        written = suite_section(name, self._definitions.expand(node, values)).keys
        strictness = self._read(name, {key: written[key] for key in _STRICTNESS if key in written}, node.place)
        lists = {key: tuple(self._name_lists(key, each)) for key, each in written.items() if key in _LISTS}
        return strictness.model_copy(update=lists)

    def _name_lists(self, key: str, node: Node) -> Iterator[NameList]:
        entries = node.value if isinstance(node.value, list) else [] if node.null else [node]
        for entry in entries:
            if entry is node or isinstance(entry.value, dict):
                keys = entry.value if isinstance(entry.value, dict) else {"file": entry}
                model = keys["model"].text("model") if "model" in keys else None
                yield NameList(origin=key, patterns=self._names_in(keys.get("file", entry)), model=model or None)
        inline = (each.value.strip() for each in entries if each is not node and isinstance(each.value, str))
        yield NameList(origin=key, patterns=NamePatterns(inline))

    def _names_in(self, named: Node) -> NamePatterns:
        if (file := _as_written(named.text("a file's path"), named.place)) not in self._lists:
            try:
                text = decode(file_at(self.top, self.commit, os.path.relpath(file, self.top)), file)
            except GitError:  # as in a submodule, which a fork cannot move
                check_inside(file, self.top, named.place.error)
                text = read_text(file, MAX_LIST_BYTES, named.place)
            self._lists[file] = names_in(text, file)
        return self._lists[file]

    def with_metrics(self, combination: Combination, suite: Suite) -> Suite:
        """The base's, so that a fork loosens no limit, and no pattern of its own runs outside a container."""
        own = self._by_name.get(combination.name)
        fields = Suite.model_fields
        update = {key: getattr(self._suite(own)[0], key) if own else fields[key].default for key in _OF_METRICS}
        return suite.model_copy(update=update)

    def _resolve(self, ref: str) -> str:
        # A fork's branch can be named `origin/main`, and git would prefer it.
        for name in (f"refs/remotes/{ref}", ref):
            if commit := git_or_none(self.top, "rev-parse", "--verify", "-q", "--end-of-options", f"{name}^{{commit}}"):
                return commit
        advice = ci_job().fetch_advice
        raise UsageError(f"the base {ref!r} is not in this repository. Check it out with {advice}, or give --base.")

    def _document(self, file: Path, named_at: Place | None) -> Node:
        if file not in self._documents:
            refuse = named_at.error if named_at else UsageError
            try:
                data = file_at(self.top, self.commit, os.path.relpath(file, self.top))
            except GitError as error:
                raise refuse(f"cannot read {shown(file)} from the base {self.ref}: {error}.") from None
            self._documents[file] = parse_document(decode(data, file), file)
        return self._documents[file]

    def _named(self, written: str, place: Place) -> Node:
        """A file of the repository is the base's. Any other is the host's own."""
        file = _as_written(written, place)
        return self._document(file, place) if self._in_checkout(file) else read_document(file, named_at=place)

    def _in_checkout(self, path: Path) -> bool:
        return any(Path(os.path.realpath(folder)) == self.top for folder in (path, *path.parents))

    def _written(self, combination: Combination) -> Node:
        node = self._workflow.runners[combination.runner]
        if not isinstance(node.value, str) or node.null:
            return node
        path = self._definitions.expand(node, self._matrix.blanks | combination.values).text("a file's path")
        return self._named(path, node.place)

    def _written_suite(self, name: str, values: Mapping[str, Node]) -> Node:
        """A file that the commit itself lacks, as in a submodule, sets no condition. Its cells are then always owed."""
        node = self._workflow.suites[name]
        if not isinstance(node.value, str) or node.null:
            return node
        with contextlib.suppress(UsageError):
            return self._named(self._definitions.expand(node, values).text("a file's path"), node.place)
        return Node({}, node.place)

    def _runners_of(self, suite: str, values: Mapping[str, Node]) -> list[str]:
        node = self._written_suite(suite, values).mapping(f"suite '{suite}'").get("runners")
        return runners_named(suite, self._definitions.expand(node, values), self.runner_names) if node else []

    def _suite(self, combination: Combination) -> tuple[Suite, set[Path]]:
        name, values = combination.suite, self._matrix.blanks | combination.values
        node = self._definitions.expand(self._written_suite(name, values), values)
        if (key := (name, id(node))) not in self._suites:
            written = suite_section(name, node).keys
            files = {_as_written(str(each.value), node.place) for each in _files_named(written)}
            self._suites[key] = self._deciding(name, written, node.place), {node.place.file, *files}
        return self._suites[key]

    def _deciding(self, name: str, written: Mapping[str, Node], place: Place) -> Suite:
        """No file of the checkout is read. A map of tests that the commit lacks leaves no test out."""
        keys = {key: written[key] for key in (*_DECIDING, *_OF_METRICS) if key in written}
        if "tests_for" in keys and split_tests_for(keys["tests_for"])[0]:
            del keys["tests_for"]  # its cells are owed whatever the rules say, and their jobs choose the tests
        if "tests_for" in keys and isinstance(path := keys["tests_for"].value, str):
            del keys["tests_for"]
            with contextlib.suppress(UsageError):
                keys["tests_for"] = self._named(path, place)
        source = _as_written(written["source"].text("source"), place) if "source" in written else self.top
        # The change to this repository says nothing of a source that is another one.
        inside = f"{self.commit}:{os.path.relpath(source, self.top)}"
        if source != self.top and git_or_none(self.top, "cat-file", "-t", inside) != "tree":
            keys.pop("when", None)
            keys.pop("tests_for", None)
        return self._read(name, keys, place)

    def _read(self, name: str, keys: dict[str, Node], place: Place) -> Suite:
        return read_suite(suite_section(name, Node(keys, place)), PRESET_KINDS, self.top, None, ListFiles())[0]

    def _counterpart(self, combination: Combination) -> Combination:
        """The base's cell that lends its runner. The fork's own matrix values never reach a runner."""
        if combination.name in self._by_name:
            return self._by_name[combination.name]
        peers = [other for other in self._matrix.combinations if other.runner == combination.runner]
        without_suite = combination.name.partition("/")[2]
        alike = [other for other in peers if other.name.partition("/")[2] == without_suite]
        if alike:
            return alike[0]
        if any(map(holds_expression, (self._workflow.runners[combination.runner], self._written(peers[0])))):
            raise combination.values["runner"].place.error(
                f"the runner '{combination.runner}' depends on the matrix, and the base {self.ref} has no cell like "
                f"{combination.name}. An untrusted run cannot add one."
            )
        return peers[0]

    def _mount(self, mount: Mount, node: Node) -> Mount:
        """What is mounted from the checkout is the fork's: it may be a link, and git on the host reads it later."""
        source = _as_written(mount.source, node.place)
        if in_checkout := self._in_checkout(source):
            check_inside(source, self.top, node.at("mounts").place.error)
        return mount.model_copy(update={"source": str(source), "read_only": mount.read_only or in_checkout})


def _files_named(suite: Mapping[str, Node]) -> list[Node]:
    """Its lists and its requirements."""
    named = [suite[key] for key in ("disable", "mute") if key in suite]
    named += filter(None, split_tests_for(suite["tests_for"])[1:]) if "tests_for" in suite else ()
    for key in suite.keys() & {"disable", "mute"}:
        entries = [suite[key]] if isinstance(suite[key].value, dict) else suite[key].sequence(key)
        named += [entry.at("file") for entry in entries if isinstance(entry.value, dict)]
    named += suite["requirements"].sequence("requirements") if "requirements" in suite else []
    return [node for node in named if isinstance(node.value, str)]
