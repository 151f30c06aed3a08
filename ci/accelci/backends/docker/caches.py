"""Folders kept between runs, each a volume that belongs to the container's user."""

import io
import os
import tarfile
import time
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path

from docker.types import Mount

from accelci.backends import source as source_tree
from accelci.backends.base import StepError
from accelci.backends.docker.engine import CACHE_LABEL, CACHE_PREFIX
from accelci.config.settings import Suite
from accelci.model import Attempt


def cache_mount(target: Path, key: str, what: str) -> Mount:
    """The engine makes the volume together with the first container that mounts it."""
    return Mount(str(target), CACHE_PREFIX + key, no_copy=True, labels={CACHE_LABEL: what})


def moved(mount: Mount, target: Path) -> Mount:
    return Mount(str(target), mount["Source"], no_copy=True, labels=mount["VolumeOptions"]["Labels"])


def cache_targets(suite: Suite, home: Path) -> list[Path]:
    targets = []
    for written in suite.caches:
        place = home / written[2:] if written == "~" or written.startswith("~/") else suite.root / written
        target = Path(os.path.normpath(place))
        if suite.source.is_relative_to(target) or source_tree.holds_tracked_files(suite.source, target):
            message = f"the cache {written} would hide files of the source behind older ones. Name another folder."
            raise StepError("setup", Attempt(outcome="error", message=message))
        targets.append(target)
    return list(dict.fromkeys(targets))


def folders_above(targets: Iterable[Path], tops: Collection[Path]) -> set[Path]:
    """Those that the engine would make for root, though the user must write to them."""
    return {parent for target in targets for parent in target.parents if any(map(parent.is_relative_to, tops))}


def archive_of(folders: Iterable[Path], owner: tuple[int, int], files: Mapping[Path, bytes]) -> bytes:
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as archive:
        for path in [*sorted(folders), *files]:
            entry = tarfile.TarInfo(str(path.relative_to("/")))
            (entry.uid, entry.gid), entry.mtime, entry.size = owner, int(time.time()), len(files.get(path, b""))
            if path not in files:
                entry.type, entry.mode = tarfile.DIRTYPE, 0o755
            archive.addfile(entry, io.BytesIO(files.get(path, b"")))
    return packed.getvalue()
