"""Whether the source changes while a run tests it, and which files the run itself writes there."""

import os
import re
import threading
import time
from collections.abc import Sequence
from pathlib import Path, PurePath

from accelci.ci_job import ci_job
from accelci.git import git_or_none, top_level
from accelci.plan.cells import Plan
from accelci.plan.revision import Outputs, Revision, describe, differences, fingerprint, stamp_of

_LEAST_PAUSE_SECONDS = 0.1
_PAUSE_PER_SECOND_OF_WORK = 50
_CODE = re.compile(
    r"\.(py[ix]?|c|cc|cpp|cu|cuh|h|hpp|mlu|sh|cmake|ya?ml|toml|cfg|ini)$|(^|/)(Makefile|CMakeLists\.txt)$"
)
_FOUND_BY_PYTEST = re.compile(r"conftest\.py|test_.*\.py|.*_test\.py")


class SourceWatch:
    """Owns a thread that looks at the source's files during a run, so that an edit counts even if it is undone.

    Nothing shows which process wrote a file. So a tracked file and untracked code are source, and the rest is output.
    """

    def __init__(self, revision: Revision, plan: Plan, ignore: Sequence[Path]) -> None:
        self._revision, self._top, self._ignore = revision, revision.top, [path.resolve() for path in ignore]
        local = (cell for cell in plan.selected if cell.runner.backend == "local")
        self._in_place = any(not plan.workspace_of(cell).key for cell in local)
        self._commands = " ".join(f"{cell.suite.command} {cell.suite.build}" for cell in plan.selected)
        self._code = {name: content for name, content in revision.added.items() if _CODE.search(name)}
        self._before = {name: stamp_of(self._top / name) for name in (*revision.added, *revision.untracked)}
        self._watched: list[str] = []
        self._stamps: list[list[int]] | None = None
        self._ended = threading.Event()
        self.changed: list[str] = []  # the files that show it
        self.copied_in: set[Path] = set()  # outputs that came to the checkout from a copy of the source
        self._thread = threading.Thread(target=self._watch, name="source", daemon=True)
        self._thread.start()

    def _watch(self) -> None:
        tracked = git_or_none(self._top, "ls-files", "-z", "--recurse-submodules") or ""
        names = {*tracked.split("\0"), *self._revision.edited, *self._code} - {""}
        self._watched = [os.path.join(self._top, name) for name in names]
        pause = _LEAST_PAUSE_SECONDS
        while not self.changed and not self._ended.wait(pause):
            began = time.thread_time()
            self._look()
            pause = max(_LEAST_PAUSE_SECONDS, (time.thread_time() - began) * _PAUSE_PER_SECOND_OF_WORK)

    def _look(self) -> None:
        """A file that is written again with the same content has not changed."""
        stamps, then = [stamp_of(path) for path in self._watched], self._revision
        if stamps == self._stamps:
            return
        self._stamps, now = stamps, describe(self._top, self._ignore)
        if now.commit != then.commit and not self._same_content(now):
            self.changed = ["HEAD"]
        elif now.commit == then.commit:
            edits = {name for name, _ in now.edited.items() ^ then.edited.items()}
            self.changed = sorted(edits | {name for name, _ in self._code.items() - now.added.items()})

    def _same_content(self, now: Revision) -> bool:
        """After a commit of what was there at the start, or of nothing."""
        then = self._revision
        differing = git_or_none(self._top, "diff-tree", "-r", "-z", "--name-only", f"{then.commit}", f"{now.commit}")
        names = {*(differing or "").split("\0"), *now.edited, *then.edited, *self._code} - {""}
        earlier = then.edited | then.added
        return differing is not None and all(earlier.get(name) == fingerprint(self._top / name) for name in names)

    def finish(self) -> None:
        """Takes a last look, and records the run's outputs, so that later runs do not take them for source."""
        self.close()
        if not self.changed:
            self._look()
        _, _, others = differences(self._top, top_level(self._top), self._ignore)
        outputs, written = Outputs(self._top), {}
        for name in others:
            if name in self._before:
                if name not in self._code and self._before[name] != stamp_of(self._top / name):
                    written[name] = outputs.created(name) and name not in self._revision.added
            elif name not in outputs:
                if not outputs.created(name) and self._is_imported(name):
                    self.changed = [*self.changed, name]
                else:
                    written[name] = True
        if not self._in_place:
            written = {name: made for name, made in written.items() if (self._top / name).resolve() in self.copied_in}
        if written:
            outputs.add(written)

    def _is_imported(self, name: str) -> bool:
        """Whether a new file is a module that the tests need, and that no command of the suites names."""
        path = PurePath(name)
        if path.suffix != ".py" or path.name in self._commands or ci_job().service:
            return False
        if _FOUND_BY_PYTEST.fullmatch(path.name):
            return bool(git_or_none(self._top, "ls-files", "--", f":(literal){path.parent}"))
        module = path.parent.name if path.stem == "__init__" else path.stem
        statement = rf"^\s*(import|from)\s(.*\W)?{module}(\W|$)"
        return module.isidentifier() and git_or_none(self._top, "grep", "-qE", statement, "--", "*.py") is not None

    def close(self) -> None:
        self._ended.set()
        self._thread.join()
