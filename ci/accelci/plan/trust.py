"""Planning for a fork's checkout: its runners are the base branch's, read from git and not from the files."""

import os
from dataclasses import replace
from pathlib import Path

from accelci.config.document import (
    Node,
    Place,
    check_inside,
    decode,
    holds_expression,
    parse_document,
    read_document,
    shown,
    substitute,
)
from accelci.config.runner import load_runner, read_runner, runner_section
from accelci.config.settings import Mount, Runner
from accelci.config.workflow import Workflow, workflow_from
from accelci.errors import UsageError
from accelci.git import GitError, file_at, git_or_none, top_level
from accelci.plan.matrix import Combination, expand
from accelci.vendors import VENDORS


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
        self._ref = ref
        file = self.top / Path(os.path.abspath(file)).relative_to(top)
        for path in (file, file.parent):
            check_inside(path, self.top, UsageError)
        if top_level(file.parent) != self.top and file.parent.is_dir():
            raise UsageError(f"{shown(file)} is not in the repository {self.top} itself, so its base is not known.")
        self.commit = self._resolve(ref)
        self._documents: dict[Path, Node] = {}
        self._workflow = workflow_from(self._document(file, None), file)
        self._matrix = expand(self._workflow)

    def over(self, workflow: Workflow) -> Workflow:
        """The fork's suites and matrix. The name is the base's too, since it decides which status is posted."""
        used = {combination.runner for combination in self._matrix.combinations}
        runners = {name: node for name, node in self._workflow.runners.items() if name in used}
        return replace(workflow, name=self._workflow.name, timeout=self._workflow.timeout, runners=runners)

    def runner(self, combination: Combination) -> Runner:
        name, node = combination.runner, self._definition(self._counterpart(combination))
        section = runner_section(name, node)
        mounts = tuple(self._mount(mount, node) for mount in read_runner(section, VENDORS, self._named).mounts)
        return load_runner(name, node, VENDORS, self._named).model_copy(update={"mounts": mounts, "secrets": ()})

    def _resolve(self, ref: str) -> str:
        # A fork's branch can be named `origin/main`, and git would prefer it.
        for name in (f"refs/remotes/{ref}", ref):
            if commit := git_or_none(self.top, "rev-parse", "--verify", "-q", "--end-of-options", f"{name}^{{commit}}"):
                return commit
        raise UsageError(f"the base {ref!r} is not in this repository. Fetch it (fetch-depth: 0), or give --base.")

    def _document(self, file: Path, named_at: Place | None) -> Node:
        if file not in self._documents:
            refuse = named_at.error if named_at else UsageError
            try:
                data = file_at(self.top, self.commit, os.path.relpath(file, self.top))
            except GitError as error:
                raise refuse(f"cannot read {shown(file)} from the base {self._ref}: {error}.") from None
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
        path = substitute(node, self._matrix.blanks | combination.values).text("a file's path")
        return self._named(path, node.place)

    def _definition(self, combination: Combination) -> Node:
        return substitute(self._written(combination), self._matrix.blanks | combination.values)

    def _counterpart(self, combination: Combination) -> Combination:
        """The base's cell that lends its runner. The fork's own matrix values never reach a runner."""
        peers = [other for other in self._matrix.combinations if other.runner == combination.runner]
        without_suite = combination.name.partition("/")[2]
        alike = [other for other in peers if other.name.partition("/")[2] == without_suite]
        if alike:
            return next((other for other in alike if other.name == combination.name), alike[0])
        if any(map(holds_expression, (self._workflow.runners[combination.runner], self._written(peers[0])))):
            raise combination.values["runner"].place.error(
                f"the runner '{combination.runner}' depends on the matrix, and the base {self._ref} has no cell like "
                f"{combination.name}. An untrusted run cannot add one."
            )
        return peers[0]

    def _mount(self, mount: Mount, node: Node) -> Mount:
        """What is mounted from the checkout is the fork's: it may be a link, and git on the host reads it later."""
        source = _as_written(mount.source, node.place)
        if in_checkout := self._in_checkout(source):
            check_inside(source, self.top, node.at("mounts").place.error)
        return mount.model_copy(update={"source": str(source), "read_only": mount.read_only or in_checkout})
