"""Finds the project above the folder in which a command is typed, as pytest finds its root."""

import os
from pathlib import Path

from accelci.names import DEFAULT_WORKFLOW, TYPED_IN, path_in, storable

_YAML = (".yaml", ".yml")


def _has_project(folder: Path) -> bool:
    return (folder / DEFAULT_WORKFLOW).is_file() or (folder / "reports/latest/events.jsonl").is_file()


def project_folder() -> Path:
    """The nearest with a workflow or with runs. The search ends at the top of the repository, which is the default."""
    here = Path.cwd()
    top = next((folder for folder in (here, *here.parents) if (folder / ".git").exists()), None)
    # Outside a repository, a file above may be anybody's, as in /tmp.
    above = [each for each in here.parents if (each.is_relative_to(top) if top else each.stat().st_uid == os.getuid())]
    with_workflow = (folder for folder in (here, *above) if (folder / DEFAULT_WORKFLOW).is_file())
    return next(with_workflow, None) or next(filter(_has_project, (here, *above)), top or here)


class Project:
    """Owns the move to the project's folder, and turns what was typed into paths and names from there."""

    def __init__(self, *, stay: bool = False) -> None:
        self._typed_in, self.folder = Path.cwd(), Path.cwd() if stay else project_folder()
        os.chdir(self.folder)
        TYPED_IN.set(self._typed_in)

    @classmethod
    def with_runs(cls) -> "Project":
        return cls(stay=Path("reports/latest/events.jsonl").is_file())

    @classmethod
    def of(cls, first: Path, names: list[str]) -> tuple["Project", Path, tuple[str, ...]]:
        """Also its workflow and the tests' names. `accelci run tests/test_comm.py` leaves the workflow out."""
        if first.suffix == ".py" or "::" in str(first) or not (first.suffix in _YAML or os.path.isfile(first)):
            first, names = DEFAULT_WORKFLOW, [str(first), *names]
        project = cls(stay=first != DEFAULT_WORKFLOW)
        return project, first, tuple(map(project.name, names))

    def path(self, typed: Path | None) -> Path | None:
        if typed is None or typed.is_absolute() or self._typed_in == self.folder:
            return typed
        return Path(os.path.relpath(self._typed_in / typed))

    def run(self, typed: Path | None) -> Path | None:
        """It may be an id, which is no path."""
        return self.path(typed) if typed and os.path.exists(self._typed_in / typed) else typed

    def name(self, typed: str) -> str:
        path = path_in(typed)
        if path and os.path.exists(whole := self._typed_in / path):
            typed = os.path.relpath(whole.parent.resolve() / whole.name) + typed.removeprefix(path)
        return storable(typed)  # as in an id
