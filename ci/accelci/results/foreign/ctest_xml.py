"""CTest's `Test.xml`, as `ctest -T Test` writes it."""

import binascii
import codecs
import zlib
from collections.abc import Iterator

from accelci.model import Attempt, Outcome
from accelci.results.foreign import limits
from accelci.results.foreign.collector import ResultCollector, Text, result_of, seconds_in, shortened
from accelci.results.foreign.ctest_log import outcome_of_failure, outcome_of_not_run
from accelci.results.foreign.limits import Refused, Unrelated

_FIELDS = ("Name", "Path", "FullCommandLine")
_MEASUREMENTS = ("Execution Time", "Completion Status", "Exit Code", "Exit Value", "Fail Reason")
_ZLIB_OR_GZIP = 32 + zlib.MAX_WBITS  # the file says gzip, and holds zlib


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
            self._text = tag, Text(limits.NAME_BYTES)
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
            raise Unrelated("it is a part of a CTest dashboard other than Test.xml")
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
                    raise Refused(f"its output unpacks to more than the limit of {limits.FILE_BYTES >> 30} GiB")
                yield piece
                if inflater.eof:
                    return
        except (ValueError, zlib.error):
            yield b"\n[accelci: the compressed output is damaged]\n"

    def _add(self, test: dict[str, str]) -> None:
        outcome, message = _outcome(test)
        attempt = Attempt(
            outcome=outcome,
            seconds=seconds_in(test.get("Execution Time", "0")),
            message=shortened(message),
            details=self._found.details(outcome, test.get("Output", "")),
        )
        self._found.add(result_of(test.get("Name", "").strip() or "unnamed test", attempt), test.get("Path", ""))


def _outcome(test: dict[str, str]) -> tuple[Outcome, str]:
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
