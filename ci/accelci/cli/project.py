"""Finds the project above the folder in which a command is typed, as pytest finds its root."""

import os
from collections.abc import Iterable
from itertools import chain
from pathlib import Path

from accelci.names import DEFAULT_WORKFLOW, TYPED_IN, path_in, storable

YAML = (".yaml", ".yml")
_PATH_VARIABLES = ("ACCELCI_STATE", "ACCELCI_LOCKS", "DOCKER_CONFIG", "TMPDIR")
_PATH_LIST_VARIABLES = ("PYTHONPATH", "PATH", "KUBECONFIG")


def _has_workflow(folder: Path) -> bool:
    return os.path.isfile(folder / DEFAULT_WORKFLOW)


def _has_runs(folder: Path) -> bool:
    return os.path.isfile(folder / "reports/latest/events.jsonl")


def _upwards(start: Path) -> list[Path]:
    """It ends at the top of the repository. Outside one, a file above may be anybody's, as in /tmp."""
    top = next((folder for folder in (start, *start.parents) if os.path.exists(folder / ".git")), None)
    above = (each for each in start.parents if (each.is_relative_to(top) if top else each.stat().st_uid == os.getuid()))
    return [start, *above]


def project_folder(names: Iterable[str] = ()) -> Path:
    """The nearest with a workflow, above here or else above a named path.

    Failing that, it is the nearest with runs, or the top of the repository.
    """
    here = _upwards(Path.cwd())
    named = (Path(os.path.abspath(path)) for path in map(path_in, names) if os.path.exists(path))
    with_workflow = filter(_has_workflow, chain(here, chain.from_iterable(map(_upwards, named))))
    top = here[-1] if (here[-1] / ".git").exists() else here[0]
    return next(chain(with_workflow, filter(_has_runs, here)), top).resolve()


def _fix_paths_in_environment() -> None:
    """They were meant from this folder."""

    def fixed(path: str) -> str:
        return path if path.startswith(("/", "~")) else os.path.abspath(path)

    for name in filter(os.environ.get, _PATH_VARIABLES):
        os.environ[name] = fixed(os.environ[name])
    for name in filter(os.environ.get, _PATH_LIST_VARIABLES):
        # An empty entry mostly comes from `NAME=$NAME:more`.
        os.environ[name] = os.pathsep.join(path and fixed(path) for path in os.environ[name].split(os.pathsep))


class Project:
    """Owns the move to the project's folder, and turns what was typed into paths and names from there."""

    def __init__(self, *, stay: bool = False, names: Iterable[str] = ()) -> None:
        self.typed_in, self._top = Path.cwd(), project_folder(names)
        self.folder = self.typed_in if stay else self._top
        if self.folder != self.typed_in:
            _fix_paths_in_environment()
        os.chdir(self.folder)
        TYPED_IN.set(self.typed_in)

    @classmethod
    def with_runs(cls, names: Iterable[str] = ()) -> "Project":
        """A folder that has runs of its own keeps them, so that all commands typed there mean the same latest run."""
        return cls(stay=_has_runs(Path.cwd()), names=names)

    @classmethod
    def of(cls, first: Path, names: list[str], args: Iterable[str] = ()) -> tuple["Project", Path, tuple[str, ...]]:
        """Also its workflow and the tests' names. `accelci run tests/test_comm.py` leaves the workflow out."""
        if first.suffix == ".py" or "::" in str(first) or not (first.suffix in YAML or os.path.isfile(first)):
            first, names = DEFAULT_WORKFLOW, [str(first), *names]
        if first != DEFAULT_WORKFLOW:
            project = cls(stay=True, names=[str(first)])
        else:
            project = cls.with_runs([*names, *args])
            if project.folder != project._top:
                _fix_paths_in_environment()  # the tests still run in the workflow's folder
                first = Path(os.path.relpath(project._top / first))
        return project, first, tuple(map(project.name, names))

    def path(self, typed: Path | None) -> Path | None:
        if typed is None or typed.is_absolute() or self.typed_in == self.folder:
            return typed
        return Path(os.path.relpath(self.typed_in / typed))

    def run(self, typed: Path | None) -> Path | None:
        """It may be an id, which is no path."""
        return self.path(typed) if typed and os.path.exists(self.typed_in / typed) else typed

    def name(self, typed: str) -> str:
        path = path_in(typed)
        if path and os.path.exists(whole := self.typed_in / path):
            typed = os.path.relpath(self._within(Path(os.path.abspath(whole)))) + typed.removeprefix(path)
        return storable(typed)  # as in an id

    def _within(self, path: Path) -> Path:
        """A link that leads to the project is followed. One inside it is a part of the tests' ids."""
        for start in (*reversed(path.parents), path):
            if start.resolve().is_relative_to(self._top):
                return start.resolve() / path.relative_to(start)
        return path.parent.resolve() / path.name
