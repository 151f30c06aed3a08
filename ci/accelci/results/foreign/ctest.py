"""CTest's console output, and the `Test.xml` that `ctest -T Test` writes. Both use its words for how an entry ended."""

import binascii
import codecs
import re
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from accelci.errors import UsageError
from accelci.model import FAILURES, Attempt, Outcome
from accelci.results.foreign import limits
from accelci.results.foreign.collector import NotResultsError, ResultCollector, Text, result_of, seconds_in, shortened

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
_LOGGED = re.compile(r"\d+/\d+ Test: (.+)")
_NO_TESTS = "No tests were found!!!"
_FIELDS = ("Name", "Path", "FullCommandLine")
_MEASUREMENTS = ("Execution Time", "Completion Status", "Exit Code", "Exit Value", "Fail Reason")
_ZLIB_OR_GZIP = 32 + zlib.MAX_WBITS  # the file says gzip, and holds zlib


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
        entry.ended = (*_outcome_in_log(status), seconds_in(time[1]) if time else 0.0)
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
            entry.attempts.append(self._found.attempt(outcome, shortened(message), output, seconds))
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
                no_result = Attempt(outcome="not_run", message="it started, and the log has no result")
                test = result_of(entry.name, no_result)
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


def _outcome_in_log(status: str) -> tuple[Outcome, str]:
    before, marked, after = status.lstrip(" .").partition("***")
    if not marked:
        return "passed", ""
    message = " ".join(f"{after} {before}".split())
    if after.startswith(("Skipped", "Not Run (Disabled)")):
        return "skipped", message
    return outcome_of_failure(after), message


def read_last_test_log(lines: Iterable[str], found: ResultCollector) -> None:
    """Only the failures, since `LastTest.log` shows a skipped entry as passed. Of repeats, the last one stands."""
    failed: dict[str, bool] = {}
    name, after_output = "", False
    for line in lines:
        if entry := _LOGGED.fullmatch(line):
            name, after_output = entry[1], False
        elif line.endswith("<end of output>"):
            after_output = True
        elif after_output and line.startswith(("Test Pass", "Test Fail")):
            failed[name] = line.startswith("Test Fail")
    for name in filter(failed.get, failed):
        found.add(result_of(name, Attempt(outcome="failed", message="Failed")))


class DashboardReader:
    """Takes the elements of `Test.xml` in order, and holds the test that is being read."""

    def __init__(self, found: ResultCollector) -> None:
        self._found = found
        self._testing = False
        self._other_part: str | None = None
        self._path: list[str] = []
        self._test: dict[str, str] | None = None
        self._measurement: str | None = None
        self._text: tuple[str, Text] | None = None
        self._packed: list[str] | None = None
        self._unpacked = 0

    def start(self, tag: str, attributes: dict[str, str]) -> None:
        self._path.append(tag)
        if len(self._path) == 2:
            self._testing |= tag == "Testing"
            self._other_part = tag
        elif self._path == ["Site", "Testing", "Test"]:
            self._test = {"Status": attributes.get("Status", "")}
        elif self._test is None:
            return
        elif tag in _FIELDS and len(self._path) == 4:
            self._text = tag, Text(limits.TEXT_CHARACTERS if tag == "Name" else limits.NAME_BYTES)
        elif tag == "NamedMeasurement":
            self._measurement = attributes.get("name")
        elif tag == "Value" and self._path[-2] == "Measurement":
            self._text = "Output", self._found.text()
            self._packed = [] if attributes.get("compression") else None
        elif tag == "Value" and self._measurement in _MEASUREMENTS:
            self._text = self._measurement, Text(limits.MESSAGE_BYTES)

    def data(self, text: str) -> None:
        if self._packed is not None:
            self._packed.append(text)
        elif self._text:
            self._text[1].write(text)

    def end(self, tag: str) -> None:
        self._path.pop()
        if self._test is None:
            return
        if self._text:
            field, text = self._text
            if self._packed:
                for piece in codecs.iterdecode(self._unpack("".join(self._packed)), "utf-8", "replace"):
                    text.write(piece)
            self._test[field] = text.take()
            self._text = self._packed = None
        if len(self._path) == 2:
            self._add(self._test)
            self._test = None

    def finish(self, *, whole: bool) -> None:
        if not self._testing and (whole or self._other_part):
            raise NotResultsError("it is a part of a CTest dashboard other than Test.xml")
        if self._test and self._test["Status"] == "failed" and "Name" in self._test:
            self._add(self._test)

    def _unpack(self, packed: str) -> Iterator[bytes]:
        inflater = zlib.decompressobj(_ZLIB_OR_GZIP)
        try:
            data = binascii.a2b_base64(packed)
            for start in range(0, len(data), 4096):  # which inflate to 4 MiB at most
                piece = inflater.decompress(data[start : start + 4096])
                self._unpacked += len(piece)
                if self._unpacked > limits.FILE_BYTES:
                    raise UsageError(f"its output unpacks to more than the limit of {limits.FILE_BYTES >> 30} GiB")
                yield piece
                if inflater.eof:
                    return
        except (ValueError, zlib.error):
            yield b"\n[accelci: the compressed output is damaged]\n"

    def _add(self, test: dict[str, str]) -> None:
        outcome, message = _outcome_in_xml(test)
        seconds = seconds_in(test.get("Execution Time", "0"))
        attempt = self._found.attempt(outcome, shortened(message), test.get("Output", ""), seconds)
        self._found.add(result_of(test.get("Name", "").strip() or "unnamed test", attempt), test.get("Path", ""))


def _outcome_in_xml(test: dict[str, str]) -> tuple[Outcome, str]:
    status, completion = test["Status"], test.get("Completion Status", "").strip()
    if status == "passed":
        return "passed", ""
    if status == "failed":
        code, value = test.get("Exit Code", "").strip() or "Failed", test.get("Exit Value", "0").strip()
        exited = f"exit status {value}" if code == "Failed" and value != "0" else code
        return outcome_of_failure(code), test.get("Fail Reason") or exited
    if status != "notrun":
        return "error", f"CTest gave it the unknown status {status!r}"
    if completion:
        return outcome_of_not_run(completion), completion
    # Old releases give no reason, but only a program that was found has a command line.
    first_line = test.get("Output", "").strip().partition("\n")[0]
    started = test.get("FullCommandLine", "").strip() and not first_line.startswith("Unable to find")
    return ("skipped", "Skipped") if started else ("error", first_line or "Not Run")
