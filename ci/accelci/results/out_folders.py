"""Where a project's runs with `--out` went. Each has a link in the state folder, so the checkout gains no file."""

import contextlib
from pathlib import Path

from accelci.results.folder import file_name
from accelci.results.state import state_folder


def _links() -> Path:
    return state_folder() / "out-folders" / file_name(str(Path.cwd()))


def remember_out_folder(run_id: str, folder: Path) -> None:
    """Forgets the runs whose folders are gone, or are now this one."""
    with contextlib.suppress(OSError):  # no run fails for this
        (links := _links()).mkdir(parents=True, exist_ok=True)
        for link in links.iterdir():
            if not link.exists() or link.samefile(folder):
                link.unlink(missing_ok=True)
        (links / run_id).symlink_to(folder.resolve())


def out_folders() -> list[Path]:
    """Links that are named by the runs' ids. Such a folder may hold another run by now."""
    return [journal.parent for journal in _links().glob("*/events.jsonl")]
