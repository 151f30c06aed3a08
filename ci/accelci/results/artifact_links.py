"""Links among artifacts. A run's folder is uploaded by tools that follow links, so none may lead out of its cell's."""

import errno
import os
from pathlib import Path, PurePosixPath

from accelci.masking.mask import MASK


def stays_inside(name: str, target: str) -> bool:
    """With `..` only at its start, this holds through any chain of such links."""
    plain = target == os.path.normpath(target) and not os.path.isabs(target)
    return plain and PurePosixPath(target).parts.count("..") <= len(PurePosixPath(name).parent.parts)


def has_plain_way(top: Path, name: str) -> bool:
    """Whether the name lies below `top`, with no link and no file on the way."""
    way = [top / folder for folder in PurePosixPath(name).parents[:-1]]
    inside = not os.path.isabs(name) and ".." not in PurePosixPath(name).parts
    return inside and not any(os.path.islink(folder) or os.path.isfile(folder) for folder in way)


def write_link(top: Path, name: str, target: str, modified_ns: int) -> bool:
    """False where it would lead out of `top` or to itself, holds a secret, or has a folder in its place."""
    path = top / name
    if not stays_inside(name, target) or not has_plain_way(top, name) or MASK.find(os.fsencode(f"{name} {target}")):
        return False
    if path.is_dir() and not path.is_symlink():
        return False
    path.parent.mkdir(parents=True, exist_ok=True)
    path.unlink(missing_ok=True)
    path.symlink_to(target)
    os.utime(path, ns=(modified_ns, modified_ns), follow_symlinks=False)
    try:
        path.stat()
    except OSError as error:
        if error.errno == errno.ELOOP:
            path.unlink()
    return path.is_symlink()
