"""What an environment depends on.

Its key covers what is known beforehand. Which other files of the source its set-up reads shows only once that has run:
those are its inputs, and it is used again only while they are the same. So must be the paths that its scripts name.
"""

import contextlib
import fnmatch
import os
import re
import shlex
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from pathlib import Path
from urllib.parse import unquote

from accelci.backends import source as source_tree
from accelci.backends.base import BackendContext, digest_of
from accelci.backends.environments.scripts import deciding, expanded, inherited_by_set_up, words_of
from accelci.config.document import MAX_LIST_BYTES, read_text
from accelci.config.pipelines import with_checked_pipes
from accelci.config.settings import Runner, Suite
from accelci.errors import UsageError
from accelci.git import git_or_none
from accelci.hosts.base import Host

EVERYTHING = "**"
_GIT = ".git"
_FORMAT = 2  # raise it when the same recipe would give another environment
_MOST_INPUTS = 1000  # they are stored in an image's label
_SCRIPT_BYTES, _SCRIPT_SUFFIXES = 256 * 1024, ("", ".sh", ".bash", ".py", ".mk", ".cmake")
_INCLUDE = re.compile(r"(?:-[rc]|--(?:requirement|constraint)[\s=])\s*(.+)")
_LOCAL = re.compile(
    r"(?:-e|--editable|-f|--find-links)[\s=]*(.+)|(?:.*@\s*)?((?:git\+)?file:.+)|((?:\.|\S*/|\S+\.(?:whl|zip|tar|t?gz|bz2|tbz|t?xz)).*)"
)


def lines_of(text: str) -> list[str]:
    """As pip reads a requirement file."""
    return [line for raw in text.replace("\\\n", "").split("\n") if (line := re.sub(r"(^|\s)#.*", "", raw).strip())]


def _path_in(written: str) -> str:
    with contextlib.suppress(ValueError, IndexError):
        written = shlex.split(written)[0]
    path = re.sub(r"^(git\+)?file:(//(localhost)?)?|[\[;#].*", "", written)
    return unquote(path) if written.startswith(("file:", "git+file:")) else path


def _content(path: Path) -> str:
    try:
        return source_tree.sha256_of(path)
    except OSError:
        return "unreadable"


def _script_in(path: Path) -> str:
    """Nothing where it is no script."""
    with contextlib.suppress(OSError, ValueError):
        if path.stat().st_size < _SCRIPT_BYTES:
            text = path.read_text("utf-8", "replace")
            return text if text.startswith("#!") or path.suffix in _SCRIPT_SUFFIXES else ""
    return ""


class Recipe:
    """Owns a suite's requirement files and set-up, and the key that they give its environment."""

    def __init__(
        self, name: str, suite: Suite, runner: Runner, base: object, context: BackendContext, host: Host | None = None
    ) -> None:
        """`base` tells the image or interpreter from every other. The set-up can see files of `host`."""
        self.name, self.suite, self.context, self._runner, self._host = name, suite, context, runner, host
        self._environ = dict(os.environ) if runner.backend == "local" else {}
        self.vendor = runner.vendor
        self.env = runner.env | suite.env | {"ACCELCI_VENDOR": runner.vendor}
        self.tops = source_tree.tops_of(suite.source, suite.root)
        self.lines: dict[Path, list[str]] = {}
        self._written: dict[Path, list[str]] = {}  # with their variables not yet expanded
        for file in suite.requirements:
            self._read(file)
        self._texts = [suite.setup or "", *(line for lines in self._written.values() for line in lines)]
        for text in self._texts:  # it grows with the scripts that these name
            words = words_of(expanded(text, {"ACCELCI_SOURCE": str(suite.source)}))
            named = [suite.root / word for word in words]
            named += [folder / "setup.py" for folder in named]  # pip and make find these by themselves
            named += [folder / "Makefile" for folder in (suite.root, *named) if "make" in words]
            scripts = {_script_in(path) for path in named if os.path.isfile(path) and self._in_source(path)}
            self._texts += sorted(scripts.difference(self._texts))
        written = list(self._local_paths())
        self._named = [Path(os.path.normpath(folder / path)) for folder, path in written]
        # Such as `-e ../common`. The set-up's copy of the source has no neighbours but these.
        beside = (named for named, (_, path) in zip(self._named, written, strict=True) if path.startswith(".."))
        self.neighbours = [] if context.fork else sorted(set(filter(self._is_neighbour, beside)))
        self.needs_source = bool(suite.setup or self._named)
        # What was made from one checkout may point into it, so no other can use it.
        place = [suite.source, suite.root] if self.needs_source else None
        files = [(self._relative(file), _content(file)) for file in [*self.lines, *self._neighbours_files]]
        requirements = list(map(self._relative, suite.requirements))
        self.inherited = inherited_by_set_up(self._environ, self._texts, runner.secrets)
        variables = deciding(self.inherited | self.env, context.settings)
        setup = suite.setup and with_checked_pipes(suite.setup)  # as it runs
        self.key = context.key(_FORMAT, base, files, requirements, setup, variables, place)

    def _relative(self, path: Path) -> str:
        return os.path.relpath(path, self.suite.source)

    def _in_source(self, path: Path) -> bool:
        return any(map(Path(os.path.realpath(path)).is_relative_to, self.tops))

    def _is_neighbour(self, path: Path) -> bool:
        in_reach = any(path.is_relative_to(mount.target) for mount in self._runner.mounts)
        overlaps = any(path.is_relative_to(top) or top.is_relative_to(path) for top in self.tops)
        return os.path.exists(path) and not overlaps and not in_reach

    @cached_property
    def _neighbours_files(self) -> list[Path]:
        """Without git data, which may hold a login."""
        found = [
            file
            for path in self.neighbours
            for file in (source_tree.unignored(path) if path.is_dir() else [path])
            if _GIT not in file.relative_to(path).parts
        ]
        return sorted(filter(os.path.isfile, found))

    def _read(self, file: Path) -> None:
        # A fork must not have the host's files brought to it. What is left out here, pip reports as missing.
        if file in self.lines or not os.path.isfile(file) or (self.context.fork and not self._in_source(file)):
            return
        self.lines[file] = []
        with contextlib.suppress(UsageError):
            self._written[file] = lines_of(read_text(file, MAX_LIST_BYTES))
            self.lines[file] = [expanded(line, self._environ | self.env) for line in self._written[file]]
        for line in self.lines[file]:
            if included := _INCLUDE.match(line):
                self._read(Path(os.path.normpath(file.parent / _path_in(included[1]))))

    def _local_paths(self) -> Iterator[tuple[Path, str]]:
        """Each as it is written, with a folder that it may start from."""
        for file, lines in self.lines.items():
            for found in filter(None, map(_LOCAL.match, lines)):
                written = _path_in(found[found.lastindex or 0])
                if "://" not in written and not written.startswith("-"):
                    yield from ((folder, written) for folder in (self.suite.root, file.parent))

    @cached_property
    def files(self) -> dict[Path, Path]:
        """What the set-up gets a copy of. By where each goes: where it comes from."""
        files: dict[Path, Path] = {}
        for top in self.tops if self.needs_source else ():
            files |= source_tree.files_of(top, self.context.run_folders)
        for path in [self.suite.root, *self._named] if self.needs_source else ():
            if self._in_source(path):  # such as a folder of wheels, which git ignores
                files |= {path: path} if os.path.isfile(path) else source_tree.ignored_files(self.suite.source, path)
        return files | {file: file.resolve() for file in [*self.lines, *self._neighbours_files]}

    def inputs(self, read: Iterable[Path]) -> tuple[str, ...]:
        paths = set(read).difference(self.lines)
        if paths == {self.suite.root}:  # Python lists its working folder whenever it starts
            return ()
        names = {_GIT if _GIT in Path(name).parts else name for name in map(self._relative, paths)}
        return tuple(sorted(names)) if len(names) <= _MOST_INPUTS else (EVERYTHING,)

    def _paths(self, inputs: Sequence[str]) -> list[Path]:
        if EVERYTHING in inputs:
            return sorted(path for path in self.files if _GIT not in Path(self._relative(path)).parts)
        return [Path(os.path.normpath(self.suite.source / name)) for name in inputs if name != _GIT]

    @cached_property
    def _listings(self) -> dict[Path, set[str]]:
        listings: dict[Path, set[str]] = {}
        for path in filter(os.path.lexists, self.files):
            for part in (path, *path.parents):
                listings.setdefault(part.parent, set()).add(part.name)
        return listings

    def _state(self, path: Path) -> object:
        if path.is_symlink():
            return os.readlink(path)
        if path.is_dir():
            return sorted(self._listings.get(path, ()))
        return path.is_file() and [_content(path), os.access(path, os.X_OK)]

    def digest(self, inputs: Sequence[str]) -> str:
        reads_git = _GIT in inputs or EVERYTHING in inputs
        commit = git_or_none(self.suite.source, "rev-parse", "HEAD") if reads_git else None
        read = [(self._relative(path), self._state(path)) for path in self._paths(inputs)]
        scripts = [*self._texts, *([] if EVERYTHING in inputs else map(_script_in, self._paths(inputs)))]
        words = {word for text in scripts for word in words_of(expanded(text, self.inherited | self.env))}
        return digest_of(commit, read, self._named_in_source(words), self._named_on_host(words))

    def _named_in_source(self, words: set[str]) -> object:
        """Testing whether a path exists reads nothing. Only single names are compared, since a script can `cd`."""
        names = {name for word in words for name in word.split("/")}
        # That a glob lists `root` is not among the inputs.
        for glob in [name for name in names if re.search(r"[*?]", name) and re.search(r"\w", name)]:
            names.update(fnmatch.filter(self._listings.get(self.suite.root, ()), glob))
        named = (folder / name for folder, listed in self._listings.items() for name in listed & names)
        return sorted(
            (self._relative(path), path.is_dir(), os.access(path, os.X_OK), path.is_file() and not path.stat().st_size)
            for path in named
            if self._in_source(path) and _GIT not in path.parts
        )

    def _named_on_host(self, words: set[str]) -> object:
        """The set-up sees these past its copy: on `local` any absolute path, and in a container those of `mounts`."""
        home = self._environ.get("HOME", "")
        absolute = (re.sub(r"^~(?=/)", lambda _: home, word) for word in words)
        paths = {Path(os.path.normpath(word)) for word in absolute if re.match(r"/[^/]", word)}
        if self._runner.backend != "local":
            mounts = [(Path(mount.source), mount.target) for mount in self._runner.mounts]
            paths = {
                source / path.relative_to(to) for path in paths for source, to in mounts if path.is_relative_to(to)
            }
        # These change with every run.
        busy = [self.suite.source, Path(home), Path(tempfile.gettempdir()), *self.context.run_folders]
        paths = {path for path in paths if not any(folder.is_relative_to(path) for folder in busy)}
        steady = sorted(str(path) for path in paths if path.parts[1] not in ("dev", "proc", "sys", "run"))
        return self._host.fingerprint(steady) if self._host and steady else None

    def edited_since(self, moment: float, inputs: Sequence[str]) -> bool:
        return any(path.is_file() and path.stat().st_ctime > moment for path in [*self.lines, *self._paths(inputs)])
