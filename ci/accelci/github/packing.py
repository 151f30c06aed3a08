"""Carries through an upload what GitHub would refuse or lose of a run's folder: odd names, modes and links.

The action runs this file alone, with a host's `python3`. So it needs only the standard library of Python 3.6.
"""

import json
import os
import re
import stat
import sys
from pathlib import Path, PurePosixPath
from typing import Any

MANIFEST = "packed.json"
_RENAMED = "packed"
_NAMED_BY_TESTS = ("artifacts", "outputs")
_REFUSED = re.compile('[":<>|*?\r\n\\\\\ud800-\udfff]')  # the last stand for bytes that are not UTF-8


def pack(folder: Path) -> None:
    """In place. All other files stay as they are, so that a download can be read without accelci."""
    manifest: dict[str, Any] = {"renamed": [], "modes": {}, "links": {}}
    for top in _NAMED_BY_TESTS:
        for parent, folders, files in os.walk(folder / top):
            for path in (Path(parent, name) for name in (*folders, *files)):
                name, mode = str(path.relative_to(folder)), path.lstat().st_mode
                if stat.S_ISLNK(mode):
                    manifest["links"][name] = os.readlink(path)
                elif stat.S_ISREG(mode):
                    manifest["renamed"] += [name] if _REFUSED.search(name) else []
                    manifest["modes"].update({name: stat.S_IMODE(mode)} if mode & 0o111 else {})
    (folder / MANIFEST).write_text(json.dumps(manifest))  # first, so that a kill loses nothing
    for name in manifest["links"]:
        (folder / name).unlink()
    for number, name in enumerate(manifest["renamed"]):
        os.renames(folder / name, folder / _RENAMED / str(number))


def unpack(folder: Path) -> None:
    """A fork may have written the manifest. Raises ValueError for one that is damaged or leads out of the folder."""
    if not (folder / MANIFEST).is_file():
        return
    try:
        manifest = json.loads((folder / MANIFEST).read_bytes())
        for number, name in enumerate(manifest["renamed"]):
            if (folder / _RENAMED / str(number)).is_file():
                os.renames(folder / _RENAMED / str(number), _within(folder, name))
        for name, mode in manifest["modes"].items():
            if _within(folder, name).is_file():
                (folder / name).chmod(mode & 0o755 | 0o600)
        for name, target in manifest["links"].items():
            _link(folder, name, target)
    except (OSError, LookupError, TypeError, AttributeError, RuntimeError) as error:
        raise ValueError(f"{type(error).__name__}: {str(error)!a}") from None
    (folder / MANIFEST).unlink()


def _within(folder: Path, name: str) -> Path:
    """The path of a cell's file, with no link on the way."""
    path, parts = folder.resolve() / name, PurePosixPath(name).parts
    if len(parts) < 3 or parts[0] not in _NAMED_BY_TESTS or path.resolve() != path:
        raise ValueError(f"{name!a} is not a file of a cell")
    return path


def _link(folder: Path, name: str, target: str) -> None:
    below_cell = len(PurePosixPath(name).parts) - 3
    if target != os.path.normpath(target) or os.path.isabs(target) or target.split("/").count("..") > below_cell:
        raise ValueError(f"the link {name!a} leads out of its cell's folder")
    if not os.path.lexists(folder / name):
        _within(folder, name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).symlink_to(target)


if __name__ == "__main__":
    for each in filter(Path.is_dir, map(Path, sys.argv[2:])):
        try:
            {"pack": pack, "unpack": unpack}[sys.argv[1]](each)
        except (OSError, ValueError) as fault:
            # No `##[`: tests choose the names, and the runner reads commands from this output.
            sys.exit(f"cannot {sys.argv[1]} the files of {each.name!a}: {fault}".replace("#", "\\x23"))
