"""GoogleTest's console output. While a case runs, only a result with its own name ends it."""

import re
from collections import Counter

from accelci.model import Attempt, Outcome
from accelci.results.foreign.collector import ResultCollector, result_of, shortened

_MARK = re.compile(
    r"\[(==========|----------| RUN      |       OK |  FAILED  |  SKIPPED |  PASSED  | DISABLED )\] (.*)"
)
_ENDS: dict[str, Outcome] = {"OK": "passed", "FAILED": "failed", "SKIPPED": "skipped"}
_NAME = re.compile(r"([^\s.,]+\.[^\s,]+)(?:, where .*?)?(?: \((\d{1,12}) ms\))?")
_COUNT = re.compile(r"(\d{1,9}) tests?\b")
_DISABLED = re.compile(r"  YOU HAVE (\d{1,9}) DISABLED TESTS?")
_NOTE = re.compile(r": (?:Failure|Skipped)\n")


class GoogleTestLog:
    """Reads GoogleTest's console output a line at a time, and holds the cases of the current run."""

    def __init__(self, found: ResultCollector) -> None:
        self.seen = False
        self._found = found
        self._reset()

    def _reset(self) -> None:
        self._open = False
        self._running: str | None = None
        self._output = self._found.text()
        self._named: Counter[str] = Counter()
        self._counted: dict[str, int] = {}
        self._failed: set[str] = set()
        self._note: str | None = None  # a failure or a skip outside any case
        self._set_up_failed = False
        self._set_up_skipped = False

    def feed(self, line: str) -> bool:
        """Whether the line belongs to a run of GoogleTest."""
        mark = _MARK.search(line) if "[" in line else None
        word, text = (mark[1].strip(), mark[2]) if mark else ("", "")
        if self._running:
            name = _NAME.fullmatch(text) if word in _ENDS else None
            if mark and name and name[1] == self._running:
                self._output.write(line[: mark.start()])
                self._end(name, _ENDS[word])
            else:
                self._output.write(f"{line}\n")
        elif mark:
            self._marked(word, text)
        else:
            if line.endswith((": Failure", ": Skipped")) and self._note != "Failure":
                if self._note is None:
                    self._output = self._found.text()
                self._note = line.rpartition(" ")[2]
            elif disabled := _DISABLED.fullmatch(line):
                self._counted["DISABLED"] = int(disabled[1])
            if self._note:
                self._output.write(f"{line}\n")
            return self._open
        return True

    def forget_running(self) -> None:
        """A part of the output is missing here, and the result of the running case may be in it."""
        self._running = None

    def _marked(self, word: str, text: str) -> None:
        name, count = _NAME.fullmatch(text), _COUNT.match(text)
        if word == "==========" and text.startswith("Running "):
            self.finish()
            self.seen = self._open = True
        elif word == "FAILED" and name and name[1] not in self._failed:  # --gtest_brief prints no start
            if self._open or self._counted or name[2]:
                self.seen = True
                self._end(name, "failed")
        elif word == "==========" and count and " ran." in text:
            self._outside()
            if "ran" in self._counted:
                self._count_unnamed()
            self.seen, self._open, self._counted["ran"] = True, False, int(count[1])
        elif word == "RUN" and name:
            self._outside()
            self.seen = self._open = True
            self._running, self._output = name[1], self._found.text()
        elif word == "DISABLED" and name and self._open:
            self._named[word] += 1
            self._found.add(result_of(name[1], Attempt(outcome="skipped", message="disabled")))
        elif word == "----------" and self._open:
            self._outside()
        elif count and "ran" in self._counted:
            self._counted[word] = int(count[1])

    def _outside(self) -> None:
        if self._note == "Failure":
            output = self._output.take()
            self._found.fault("set-up or tear-down", _cause(output), output)
            self._set_up_failed = True
        self._set_up_skipped |= self._note == "Skipped"
        self._note = None

    def _end(self, name: re.Match[str], outcome: Outcome) -> None:
        output = self._output.take()
        self._running = self._note = None
        self._named[outcome] += 1
        message = "" if outcome == "passed" else _cause(output)
        if outcome == "failed":
            self._failed.add(name[1])
        elif outcome == "skipped" and self._set_up_failed and not message:
            outcome, message = "not_run", "it never started: the set-up of its suite or program failed"
        self._found.add(result_of(name[1], self._found.attempt(outcome, message, output, int(name[2] or 0) / 1000)))

    def finish(self) -> None:
        if self._running:
            attempt = self._found.attempt("error", "the output ends while it runs", self._output.take())
            self._found.add(result_of(self._running, attempt))
        elif self._open or ("ran" in self._counted and "PASSED" not in self._counted):
            self._outside()
            self._found.cut_off("GoogleTest's summary is missing")
        elif self._counted.get("FAILED") and not self._failed:
            self._found.fault("GoogleTest", f"its summary counts {self._counted['FAILED']} failed, but names none")
        self._count_unnamed()
        self._reset()

    def _count_unnamed(self) -> None:
        counted, named, unnamed = self._counted, self._named, self._found.unnamed
        # After a skip in the global set-up, the summary counts every case as passed.
        never_started = self._set_up_skipped and not counted.get("SKIPPED") and not named["passed"]
        unnamed["skipped" if never_started else "passed"] += max(0, counted.get("PASSED", 0) - named["passed"])
        unnamed["skipped"] += max(0, counted.get("SKIPPED", 0) - named["skipped"])
        unnamed["skipped"] += max(0, counted.get("DISABLED", 0) - named["DISABLED"])
        self._counted, self._named = {}, Counter()


def _cause(output: str) -> str:
    """What follows the first line that reports a failure or a skip."""
    notes = _NOTE.split(f"{output}\n", maxsplit=2)
    if len(notes) < 2:
        return ""
    lines = notes[1].splitlines()[: -1 if len(notes) > 2 else None]
    return shortened("\n".join(lines[:6]).strip())
