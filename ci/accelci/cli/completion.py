"""What the shell offers for a word that is being typed."""

import contextlib
import glob
import os
from collections.abc import Callable

from accelci.cli.project import Project, project_folder
from accelci.errors import UsageError
from accelci.names import DEFAULT_WORKFLOW


def names_of(role: str) -> Callable[[str], list[str]]:
    """The names that the workflow has for suites, runners or cells."""

    def names(incomplete: str) -> list[str]:
        from accelci.app.workspace import Workspace

        with contextlib.suppress(UsageError):
            cells = Workspace(project_folder() / DEFAULT_WORKFLOW).plan().cells
            return sorted({name for cell in cells if (name := getattr(cell.info, role)).startswith(incomplete)})
        return []

    return names


def runs(incomplete: str) -> list[str]:
    """Ids, or else folders."""
    from accelci.results.folder import newest_runs

    folders = sorted(glob.glob(f"{glob.escape(incomplete)}*/"))
    Project.with_runs()
    return [run.name for run in newest_runs() if run.name.startswith(incomplete)] or folders


def test_paths(incomplete: str) -> list[str]:
    """Folders, Python files and workflows. The shell would end the word after a single folder, so that is opened."""
    paths = (path + "/" * os.path.isdir(path) for path in sorted(glob.glob(f"{glob.escape(incomplete)}*")))
    found = [path for path in paths if path.endswith(("/", ".py", ".yaml", ".yml")) and "__pycache__" not in path]
    return (test_paths(found[0]) if len(found) == 1 and found[0].endswith("/") else []) or found
