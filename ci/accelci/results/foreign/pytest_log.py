"""pytest's console output. It names only the failures, so it can show that a run was red or idle, but not its tests."""

import re

from accelci.model import Attempt, Outcome
from accelci.results.foreign.collector import ResultCollector, result_of, shortened

SESSION = "pytest"  # the entry for a failure that names no test

_RANK = re.compile(r"^\[(?:rank|default)\d+\]: ?")  # as torchrun puts before each line
_START = re.compile(r"=+ test session starts =+")
_SUMMARY = re.compile(r"(?:=+ )?(no tests \w+|[\d/]+ [a-z][a-z\d, ()]*?) in [\d.]+s(?: \([^()]*\))?(?: =+)?")
_IDLE = re.compile(r"no tests .*|\d+ (?:skipped|subtests skipped|deselected|warnings?)|.* collected.*")
_RED = re.compile(r"\d+ (?:subtests )?(?:failed|errors?)")
_LIST = re.compile(r"=+ short test summary info =+")
_LISTED = re.compile(r"(FAILED|ERROR) (\S.*?)(?: - (.*))?")
_PROGRESS = re.compile(r"([.sxXFER]+) +\[ *\d+%\]")
_BROKEN = re.compile(
    r"!+ (KeyboardInterrupt|_pytest\.outcomes\.Exit: .*) !+|(INTERNALERROR)> Traceback .*"
    r"|(ImportError while loading conftest '.*')\.|ERROR: (file or directory not found: .*|not found: /.*::.*)"
    r"|(?:pytest|__main__\.py|python\S* -m pytest): error: (unrecognized arguments: .*)"
)
_DUMPED_FRAME = re.compile(r'  File ".*/_pytest/\w+\.py", line \d+ in \w+')  # as faulthandler writes it
_OUTCOMES: dict[str, Outcome] = {"FAILED": "failed", "ERROR": "error"}


class PytestLog:
    """Reads pytest's console output a line at a time, and holds what its sessions have counted."""

    def __init__(self, found: ResultCollector) -> None:
        self._found = found
        self.open_sessions = 0
        self._counts: list[str] = []  # such as `3 skipped`, of every summary
        self._progress: set[str] = set()  # with -qq, these letters are all that it prints of a green run
        self._in_list = self._fatal = False
        self._named = False  # a failure of this session

    @property
    def seen(self) -> bool:
        return bool(self._counts or self._progress or self.open_sessions or self._named)

    @property
    def ran_tests(self) -> bool:
        return bool(self.open_sessions or self._progress - {"s"}) or not all(map(_IDLE.fullmatch, self._counts))

    @property
    def skipped_tests(self) -> bool:
        return "s" in self._progress or any(count.endswith("skipped") for count in self._counts)

    def feed(self, line: str) -> bool:
        """Whether the line belongs to a session. One quotes its tests' output, which must not pass for a run."""
        line = _RANK.sub("", line)
        if _START.fullmatch(line):
            self.open_sessions += 1
        elif " in " in line and (summary := _SUMMARY.fullmatch(line)):
            self._end_session(summary[1])
        elif _LIST.fullmatch(line):
            self._in_list = True
        elif self._in_list and (listed := _LISTED.fullmatch(line)):
            self._named = True
            attempt = Attempt(outcome=_OUTCOMES[listed[1]], message=shortened(listed[3] or ""))
            self._found.add(result_of(listed[2], attempt))
        elif broken := _BROKEN.fullmatch(line):
            self._found.fault(SESSION, shortened(f"its session ended early: {''.join(broken.groups(''))}"))
        elif self._fatal and _DUMPED_FRAME.fullmatch(line):
            self.open_sessions = max(1, self.open_sessions)  # with -q, nothing else shows that one had started
        elif progress := _PROGRESS.fullmatch(line):
            self._progress.update(progress[1])
        else:
            self._fatal |= "Fatal Python error: " in line
            return self.open_sessions > 0
        return True

    def _end_session(self, summary: str) -> None:
        counts = summary.split(", ")
        self._counts += counts
        if not self._named and any(map(_RED.fullmatch, counts)):
            self._found.add(result_of(SESSION, Attempt(outcome="failed", message=f"its summary counts {summary}")))
        self.open_sessions = max(0, self.open_sessions - 1)
        self._in_list = self._named = self._fatal = False

    def finish(self) -> None:
        if self.open_sessions:
            self._found.cut_off("pytest's summary is missing")
