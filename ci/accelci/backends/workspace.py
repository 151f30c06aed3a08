"""A workspace on this machine: a copy of the source for one build, so that nothing is written to the checkout.

It keeps whole paths, and has the same place in the next run, since build tools remember paths.
"""

import contextlib
import os
import re
import shutil
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

from accelci.agent.guard import remove_folder
from accelci.backends import folder_cache
from accelci.backends import source as source_tree
from accelci.backends.base import BackendContext, Task, WorkspaceSpec, placed
from accelci.backends.git_data import CONFIGS
from accelci.config.settings import Suite
from accelci.errors import MachineError

_PLACE_BOUND = re.compile(rb"(?im)^[ \t]*(worktree|bare)[ \t]*=.*\n?")  # git would work on the checkout
_Globs = Collection[tuple[str, ...]]  # each in its parts


def make_workspace(key: str, suite: Suite, spec: WorkspaceSpec, context: BackendContext, task: Task) -> Path:
    """It goes when the context is closed."""
    folder = folder_cache.claim_slot("workspaces", key, f"a copy of {suite.source}")
    context.at_close.callback(remove_folder, str(folder))
    workspace = folder / "files"
    remove_folder(str(workspace))  # a killed run's
    tops = source_tree.tops_of(suite.source, suite.root)
    unlinked = {*source_tree.run_outputs(context.run_folders), *(tops if suite.build else ())}

    def left_out(path: Path) -> bool:
        return path in unlinked or (spec.hands_on and _is_earlier_build(path, suite))

    try:
        for top in tops if suite.build else [suite.source]:
            placed(workspace, top).mkdir(parents=True, exist_ok=True)
            files = source_tree.files_of(top, context.run_folders)
            files = source_tree.for_suite(files, top, suite) if suite.build else files
            copy_files(_borrowing_objects(files, workspace), workspace, task)
        placed(workspace, suite.root).mkdir(parents=True, exist_ok=True)
        # `..` leads to the same neighbours. With no build, the suite tests what the user has built, so it sees that.
        above = next((at for at in suite.source.parents if (at / ".git").exists()), suite.source.parent)
        for start in [above] if suite.root.is_relative_to(above) else [above, suite.root]:
            globs = {glob.relative_to(start).parts for glob in spec.outputs if glob.is_relative_to(start)}
            if not left_out(start):
                _link_rest(start, workspace, globs, left_out)
    except OSError as error:
        raise MachineError(f"the source could not be copied: {error.filename}: {error.strerror}") from None
    return workspace.resolve()


def _is_earlier_build(path: Path, suite: Suite) -> bool:
    """setuptools and CMake would take old files and options from it. A prebuilt `root` is used as it is."""
    if suite.source not in path.parents or suite.root.is_relative_to(path):
        return False
    return path.name == "build" or (os.path.exists(path / "CMakeCache.txt") and not (path / "CMakeLists.txt").exists())


def _borrowing_objects(files: Mapping[Path, Path], workspace: Path) -> dict[Path, Path]:
    """Lets git read its objects from the checkout, since they are large. Returns the files that are still needed."""
    stores = [target for target in files if target.parts[-2:] in ((".git", "objects"), (".git", "lfs"))]
    for store in stores:
        place = placed(workspace, store)
        if store.name == "lfs":
            place.parent.mkdir(parents=True, exist_ok=True)
            place.symlink_to(files[store])
        else:
            (place / "info").mkdir(parents=True)
            (place / "info/alternates").write_bytes(os.fsencode(files[store]) + b"\n")
    inside = tuple(f"{store}/" for store in stores)
    return {target: origin for target, origin in files.items() if not f"{target}/".startswith(inside)}


def copy_files(files: Mapping[Path, Path], into: Path, task: Task) -> None:
    """`files` are by where each goes: where it comes from."""
    for target, origin in files.items():
        task.pause(0)
        place = placed(into, target)
        if origin.is_symlink() or origin.is_file():
            place.parent.mkdir(parents=True, exist_ok=True)
            if target.parent.name == ".git" and target.name in CONFIGS:
                place.write_bytes(_PLACE_BOUND.sub(b"", origin.read_bytes()))
            else:
                shutil.copy2(origin, place, follow_symlinks=False)
        elif origin.is_dir():
            place.mkdir(parents=True, exist_ok=True)


def _link_rest(folder: Path, workspace: Path, outputs: _Globs, left_out: Callable[[Path], bool]) -> None:
    """Links to what was not copied. No link stands where an output will be written, or on the way there."""
    for entry in folder.iterdir() if os.access(folder, os.R_OK | os.X_OK) else ():
        place, below = placed(workspace, entry), {*_below(outputs, entry.name)}
        if () in below or left_out(entry) or entry.name in source_tree.NOT_SOURCE or place.is_symlink():
            continue
        # `**` is not followed into a link, which may be a loop, or into a virtual environment.
        whole = entry.is_symlink() or os.path.exists(entry / "pyvenv.cfg")
        if os.path.isdir(entry) and any(not whole or glob[0] != "**" for glob in below):
            place.mkdir(exist_ok=True)
        if not place.exists():
            place.symlink_to(entry)
        elif place.is_dir() and entry.name != ".git":
            _link_rest(entry, workspace, below, left_out)


def _below(globs: _Globs, name: str) -> Iterator[tuple[str, ...]]:
    """What is left of the globs inside the entry of this name. Nothing is left of one that matches it."""
    for glob in globs:
        if name.startswith(".") and not glob[0].startswith("."):
            yield from _below([glob[1:]], name) if glob[0] == "**" and glob[1:] else ()
        elif glob[0] == "**":
            yield glob
            yield from _below([glob[1:]], name) if glob[1:] else [()]
        elif name == glob[0] or fnmatchcase(name, glob[0]):
            yield glob[1:]


def keep_in_workspace(folder: Path, key: str, workspace: Path, suite: Suite, context: BackendContext) -> None:
    """Puts a cache at the workspace's copy of this folder of the checkout."""
    place = placed(workspace, folder)
    if not suite.root.is_relative_to(folder):
        theirs = folder.is_dir() and not folder_cache.is_cache_link(folder)
        files = folder if theirs else folder_cache.take_cache(key, str(folder))
        place.parent.mkdir(parents=True, exist_ok=True)
        if place.parent.resolve().is_relative_to(workspace):  # or it lies inside another cache
            if place.is_symlink():
                place.unlink()
            remove_folder(str(place))
            place.symlink_to(files)
    elif suite.build and not any(path.is_file() for path in place.rglob("*")):
        # From a `root` behind a link, `..` would lead out of the workspace. So this cache moves in, and out again.
        files = folder_cache.take_cache(key, str(folder))
        remove_folder(str(place))
        files.rename(place)
        context.at_close.callback(_move_back, place, files)


def _move_back(place: Path, files: Path) -> None:
    with contextlib.suppress(OSError):  # the build may have removed it
        place.rename(files)


def search_paths(variables: Mapping[str, str], source: Path, workspace: Path) -> dict[str, str]:
    """Those variables that lead into the checkout, changed to lead into the workspace."""

    def moved(name: str, entry: str) -> list[str]:
        if not Path(entry).is_relative_to(source) or "site-packages" in Path(entry).parts:
            return [entry]
        return [str(placed(workspace, Path(entry))), *([entry] if name == "PATH" else [])]

    return {
        name: os.pathsep.join(each for entry in value.split(os.pathsep) for each in moved(name, entry))
        for name, value in variables.items()
        if name.endswith("PATH") or value == str(source)
    }


@dataclass(frozen=True)
class OtherRevision:
    """A checkout that takes the place of the user's tree."""

    users_tree: Path
    copy: Path  # where it has the path `/`

    @property
    def tree(self) -> Path:
        return placed(self.copy, self.users_tree)

    def moved(self, path: Path) -> Path:
        return placed(self.copy, path) if path.is_relative_to(self.users_tree) else path

    def variables(self, given: Mapping[str, str]) -> dict[str, str]:
        """Search paths lead into it. The agent's `sitecustomize` does the same for editable installs."""
        trees = {"ACCELCI_USERS_TREE": str(self.users_tree), "ACCELCI_REVISION_TREE": str(self.tree)}
        return search_paths(given, self.users_tree, self.copy) | trees
