"""A run's folder that a fork may have written: data, of a bounded size, with no way out of its folder."""

import shutil
import stat
import zipfile
import zlib
from pathlib import Path, PurePosixPath
from typing import BinaryIO

from accelci.errors import MachineError, UsageError
from accelci.model import Run
from accelci.results.folder import RunFolder

MOST_BYTES = 4 << 30
_MOST_FILES = 200_000
_RESULTS_BYTES = 256 << 20  # these are read into memory
_MOST_CELLS = 1_000  # each costs a request


def unpack(archive: BinaryIO, into: Path, name: str) -> None:
    """Makes plain files only."""
    try:
        with zipfile.ZipFile(archive) as zipped:
            members = [member for member in zipped.infolist() if not member.is_dir()]
            # Reading stops at the size that a member declares, so the declared sizes are a true bound.
            if len(members) > _MOST_FILES or sum(member.file_size for member in members) > MOST_BYTES:
                raise UsageError(f"{name} unpacks to more than {MOST_BYTES >> 30} GiB or {_MOST_FILES:,} files.")
            for member in members:
                path, mode = PurePosixPath(member.filename), member.external_attr >> 16
                if path.is_absolute() or ".." in path.parts or stat.S_ISLNK(mode):
                    raise UsageError(
                        f"{name} holds {member.filename[:200]!r}, a link or a path that leaves its folder."
                    )
                if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):  # others inflate unbounded
                    raise UsageError(f"{name} is compressed in a way that GitHub does not use.")
                (into / path).parent.mkdir(parents=True, exist_ok=True)
                with zipped.open(member) as packed, (into / path).open("xb") as file:
                    shutil.copyfileobj(packed, file)
                # An upload drops the modes of files, and a built program must still start.
                if mode & stat.S_IXUSR or path.parts[0] == "artifacts":
                    (into / path).chmod(0o755)
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ValueError, IndexError) as error:
        raise UsageError(f"{name} is not a sound zip file: {error}") from None
    except (FileExistsError, NotADirectoryError):
        raise UsageError(f"{name} holds one name twice.") from None
    except OSError as error:
        raise MachineError(f"cannot unpack {name} into {into}: {error.strerror}") from None


def load_as_data(folder: RunFolder) -> Run:
    for file in (folder.journal, folder.results):
        if file.is_symlink():
            raise UsageError(f"{file} is a link, which a run from an artifact never holds.")
        if file.is_file() and file.stat().st_size > _RESULTS_BYTES:
            raise UsageError(f"{file} is larger than {_RESULTS_BYTES >> 20} MiB, the most for a run from an artifact.")
    run = folder.load()
    if max(len(run.cells), len(run.info.cells)) > _MOST_CELLS:
        raise UsageError(f"{folder.path} has more than {_MOST_CELLS:,} cells, the most for a run from an artifact.")
    if {cell.name for cell in run.cells} != {cell.name for cell in run.info.cells if cell.selected}:
        raise UsageError(f"{folder.path} is damaged: the cells that it holds are not those that it planned.")
    return run
