"""CTest's console output, and its words for how an entry ended, which its XML uses too."""

import re
from dataclasses import dataclass, field

from accelci.model import FAILURES, Attempt, Outcome
from accelci.results.foreign.collector import ResultCollector, Text, result_of, seconds_in, shortened

_CRASH = re.compile(
    "timeout|segfault|exception|subprocess|child |illegal|interrupt|numerical|other_fault|bad_command|bus error|sig"
    "|not run|failed to start"
)
_START = re.compile(r" +Start +(\d{1,9}): (.+)")
_RESULT = re.compile(r" *(?:\d+/(\d{1,9}) +)?(?:Test|MemCheck) +#(\d{1,9}): (.+)")
_STATUS = re.compile(r"   Passed|\*\*\*")
_TIME = re.compile(r" (\d{1,9}[.,]\d{1,9}) sec$")
_VERBOSE = re.compile(r"(\d{1,9}):(?: |$)")
_SUMMARY = re.compile(r"\d+% tests passed(?:, (\d{1,9}) tests? failed)? out of \d+")
_LISTED = re.compile(r"\s+(\d{1,9}) - (.+?) \(([^()]*)\)(?: [^()]*)?")
_NO_TESTS = "No tests were found!!!"


def outcome_of_failure(reason: str) -> Outcome:
    return "error" if _CRASH.match(reason.lower()) else "failed"


def outcome_of_not_run(reason: str) -> Outcome:
    """CTest reports a missing program, file, fixture or resource in the same way as a skip."""
    return "skipped" if reason.lower().startswith(("skip", "disabled")) else "error"


@dataclass(slots=True)
class _Entry:
    """One CTest entry's attempts and output so far."""

    name: str
    output: Text
    attempts: list[Attempt] = field(default_factory=list)
    running: bool = True
    ended: tuple[Outcome, str, float] | None = None  # its output follows its result


class CTestLog:
    """Reads CTest's console output a line at a time, and holds the entries of the current run."""

    def __init__(self, found: ResultCollector) -> None:
        self.seen = False
        self._found = found
        self._reset()

    def _reset(self) -> None:
        self._entries: dict[str, _Entry] = {}
        self._printing: _Entry | None = None
        self._wrapped: _Entry | None = None
        self._active = False
        self._nested = 0
        self._planned = 0
        self._failed: int | None = None  # by the summary
        self._listing = False

    def feed(self, line: str) -> bool:
        """Whether the line belongs to a run of CTest."""
        opens = line.startswith("Test project ")
        if self._nested or (opens and self._quoting()):
            self._nested += opens - bool(line == _NO_TESTS or _SUMMARY.fullmatch(line))
            self._output(line)
        elif opens:
            self.finish()
            self.seen = self._active = True
        elif start := _START.fullmatch(line):
            self._start(start[1], start[2])
        elif summary := _SUMMARY.fullmatch(line):
            self.seen = self._active = True
            self._failed = max(self._failed or 0, int(summary[1] or 0))
        elif line == _NO_TESTS and not self._entries:
            self._reset()
            self.seen = True
        elif not self._active:
            return False
        elif self._failed is not None:
            return self._after_summary(line)
        elif not ((result := _RESULT.fullmatch(line)) and self._result(*result.groups())):
            self._output(line)
        return self.seen  # a line that looks like a start is not enough

    def _quoting(self) -> bool:
        """Whether the output of a failed entry is being shown."""
        ended = self._printing.ended if self._printing and self._failed is None else None
        return ended is not None and ended[0] in FAILURES

    def _start(self, number: str, name: str) -> None:
        if self._failed is not None:
            self.finish()
        self._active = True
        entry = self._entries.get(number) or self._entries.setdefault(number, _Entry(name, self._found.text()))
        if entry.name == name:
            self._speak(entry)
            self._settle(entry)
            entry.running = True

    def _result(self, planned: str | None, number: str, rest: str) -> bool:
        entry = self._entries.get(number)
        if entry is None or not entry.running:
            return False
        named = rest.startswith(f"{entry.name} ")
        marker = _STATUS.search(rest, len(entry.name) if named else 0)
        if marker is None or not (named or entry.name.startswith(rest[: marker.start()])):  # --max-width cuts names
            return False
        self.seen = True
        self._planned = self._planned or int(planned or 0)
        time = _TIME.search(rest)
        status = rest[len(entry.name) if named else marker.start() : time.start() if time else None]
        self._speak(entry)
        entry.running = False
        entry.ended = (*_outcome(status), seconds_in(time[1]) if time else 0.0)
        self._wrapped = None if time else entry
        return True

    def _output(self, line: str) -> None:
        if self._wrapped and self._wrapped.ended and line.startswith("]") and (time := _TIME.search(line)):
            outcome, message, _ = self._wrapped.ended
            self._wrapped.ended, self._wrapped = (outcome, f"{message}]", seconds_in(time[1])), None
        elif (verbose := _VERBOSE.match(line)) and (entry := self._entries.get(verbose[1])) and entry.running:
            entry.output.write(f"{line[verbose.end() :]}\n")
        elif self._printing:
            self._printing.output.write(f"{line}\n")

    def _after_summary(self, line: str) -> bool:
        if line.startswith("The following tests "):
            self._listing = line.endswith("FAILED:")
        elif self._listing and (listed := _LISTED.fullmatch(line)):
            number, name, reason = listed.groups()
            entry = self._entries.setdefault(number, _Entry(name, self._found.text()))
            self._settle(entry)
            if not entry.attempts or entry.attempts[-1].outcome not in FAILURES:
                entry.running, entry.ended = False, (outcome_of_failure(reason), reason, 0.0)
        else:
            self._listing = False
            return False
        return True

    def _speak(self, entry: _Entry) -> None:
        if self._printing:
            self._settle(self._printing)
        self._printing = entry

    def _settle(self, entry: _Entry) -> None:
        if entry.ended:
            outcome, message, seconds = entry.ended
            output = entry.output.take()
            if message == "Not Run" and output:
                message = f"Not Run: {output.splitlines()[-1]}"
            details = self._found.details(outcome, output)
            entry.attempts.append(
                Attempt(outcome=outcome, seconds=seconds, message=shortened(message), details=details)
            )
            entry.ended = None

    def finish(self) -> None:
        if self.seen and self._active:
            self._report()
        self._reset()

    def _report(self) -> None:
        failures = 0
        for entry in self._entries.values():
            self._settle(entry)
            test = result_of(entry.name, *entry.attempts) if entry.attempts else None
            if entry.running and (test is None or test.outcome not in FAILURES):
                test = result_of(
                    entry.name, Attempt(outcome="not_run", message="it started, and the log has no result")
                )
            if test:
                failures += test.outcome in FAILURES
                self._found.add(test)
        if self._failed is None:
            self._found.cut_off("CTest's summary is missing")
        elif self._failed and not failures:
            self._found.fault("CTest", f"its summary counts {self._failed} failed, but the log names none")
        elif (missing := self._planned - len(self._entries)) > 0:
            message = f"the log lacks {missing} of the {self._planned} entries that CTest planned"
            self._found.add(result_of("other entries", Attempt(outcome="not_run", message=message), step=True))


def _outcome(status: str) -> tuple[Outcome, str]:
    before, marked, after = status.lstrip(" .").partition("***")
    if not marked:
        return "passed", ""
    message = " ".join(f"{after} {before}".split())
    if after.startswith(("Skipped", "Not Run (Disabled)")):
        return "skipped", message
    return outcome_of_failure(after), message
