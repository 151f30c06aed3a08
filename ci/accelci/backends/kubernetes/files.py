"""Pods share no folder, so files pass between them in layers: archives that wait where accelci runs."""

import contextlib
import json
import shutil
import tarfile
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO

from accelci.backends import source as source_tree
from accelci.errors import MachineError
from accelci.protocol.client import AgentClient
from accelci.suites.endings import Ending


def _path_of(file: IO[bytes]) -> Path:
    return Path(f"/proc/self/fd/{file.fileno()}")


@dataclass(frozen=True, eq=False)
class Layer:
    """An archive of files to add to a pod."""

    path: Path
    kept: Path | None = None  # where the cache volume may have it
    file: IO[bytes] | None = None  # one without a name, which goes with the run, even a killed one

    @classmethod
    def temporary(cls) -> "Layer":
        file = tempfile.TemporaryFile()  # noqa: SIM115
        return cls(_path_of(file), file=file)


@contextlib.contextmanager
def _moving(what: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise MachineError(f"{what} could not be copied: {error}") from None


def layer_of(files: dict[Path, Path], top: Path) -> Layer:
    with _moving("the source"):
        layer = Layer.temporary()
        with layer.path.open("wb") as archive:
            source_tree.write_tar(files, top, (0, 0), archive)
    return layer


@dataclass
class PodFiles:
    """Those of one pod. Only `matching` and `collect` may be used while a job runs there."""

    agent: AgentClient
    python: str  # the image's own
    _has: set[Layer] = field(default_factory=set)

    def _scratch(self, name: str) -> Path:
        return Path(self.agent.folder, name)

    def call(self, function: str, *arguments: object) -> None:
        """A function of `inside`."""
        program, request = Path(__file__).with_name("inside.py").read_text(), [function, *arguments]
        argv = [self.python, "-I", "-S", "-c", program, json.dumps(request, default=str)]
        self.agent.spawn(argv, cwd="/", env=self.agent.environ)
        ending = Ending(exit=self.agent.await_exit()[0], seconds=0)
        if not ending.clean:
            raise MachineError(ending.in_words("copying files in a pod"))

    def add(self, layers: Sequence[Layer]) -> None:
        """Those that it lacks."""
        for layer in [layer for layer in layers if layer not in self._has]:
            with _moving("files for a pod"):
                if layer.kept and self.agent.list_files(layer.kept.parent, [layer.kept.name]):
                    self.call("take_kept", layer.kept)
                else:
                    self.agent.put(layer.path, self._scratch("layer"))
                    self.call("take", self._scratch("layer"), layer.kept)
            self._has.add(layer)

    def mark(self, tops: Sequence[Path | str], but: Sequence[Path | str] = ()) -> None:
        self.call("mark", self._scratch("marks"), tops, but)

    def changes(self, into: Path | None = None) -> Layer:
        """Since `mark`."""
        self.call("pack_changes", self._scratch("marks"), self._scratch("changes"))
        with _moving("a pod's files"):
            layer = Layer(into) if into else Layer.temporary()
            self.agent.get(self._scratch("changes"), layer.path)
        self._has.add(layer)
        return layer

    def matching(self, root: Path, patterns: Sequence[str]) -> dict[str, list[int]]:
        with contextlib.suppress(OSError):  # a file went while it was listed, which the next look makes up for
            return self.agent.list_files(root, patterns)
        return {}

    def collect(self, root: Path, modes: Mapping[str, int], into: Layer) -> None:
        """Appends these files to an uncompressed layer, where the later of two with one name wins."""
        with _moving("the artifacts"), tempfile.TemporaryFile() as copy, into.path.open("ab") as archive:
            for name, mode in modes.items():
                try:
                    self.agent.get(root / name, _path_of(copy))
                except OSError as error:
                    if error.errno is None and "No such file" in str(error):
                        continue
                    raise
                entry = tarfile.TarInfo(str(root / name).lstrip("/"))
                entry.size, entry.mode = _path_of(copy).stat().st_size, mode & 0o777
                archive.write(entry.tobuf())
                with _path_of(copy).open("rb") as content:
                    shutil.copyfileobj(content, archive)
                archive.write(bytes(-entry.size % tarfile.BLOCKSIZE))
