"""`index.html`: one file that opens with no server and no network. Its script draws it from the data that it holds.

`static/run.js` reads that data. Tests are columns of numbers, which pack well.
"""

import base64
import hashlib
import html
import json
import math
import re
import zlib
from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import asdict, replace
from importlib.resources import files
from typing import Any, TypeVar, get_args
from urllib.parse import quote

from accelci.causes import Cause
from accelci.model import FAILURES, Attempt, Case, CellInfo, CellResult, Label, NodeResult, Run, TestResult, TestWarning
from accelci.report.findings import (
    CellTest,
    Language,
    cause_of,
    excuse_in_words,
    kind_of,
    label_in_words,
    labels_of,
    repeat_command,
    run_in_words,
    why_empty,
)
from accelci.report.page.chinese import in_chinese
from accelci.report.page.chinese_endings import ending_in_chinese
from accelci.report.page.metrics import metrics_data
from accelci.report.page.timeline import timeline_data
from accelci.report.selection import selections_of
from accelci.report.text import ends_of, one_line, place, places_in_words, shortened, spelled
from accelci.results.absences import Absences
from accelci.results.folder import RunFolder
from accelci.results.selection import SelectionResult
from accelci.results.verdict import blocks, cells_without_runner
from accelci.results.warnings import warning_groups

_PAGE_BYTES = 3_800_000  # of data; the page stays under 4 MB unless its names alone need more
_LEAST_EXCERPT_BYTES = 1_000_000
# Each after those whose constants it reads as it loads.
_SCRIPTS = (
    *("english", "chinese", "words", "dom", "address", "run", "parts", "output", "detail", "warnings"),
    *("overview", "failures", "tests", "parity", "timeline", "changes", "versions", "metrics", "main"),
)
_STYLES = ("theme", "frame", "parts", "views", "metrics")
_IMPORT = re.compile(r'^import [^;]+ from "\./\w+\.js";\n', re.MULTILINE)
_LEAST_CHARACTERS = 160
_MOST_CHARACTERS = 32_000
_CHARACTERS_IN_ALL = 8_000_000
_OWN_LOG = re.compile(r"logs(/\w[\w.-]*)+", re.ASCII)
_NAME_CHARACTERS = 2_000
_MOST_ATTEMPTS = 20
_MOST_CASES = 64
_MOST_WARNINGS = 2_000
_PROPERTY_CHARACTERS = 4_000_000  # in all
_MOST_LINKS_OF_PASSES = 20_000

Json = dict[str, Any]
_Value = TypeVar("_Value", bound=Hashable)


def page_html(run: Run, folder: RunFolder) -> Iterator[bytes]:
    excerpts = Excerpts(folder)
    data = packed(page_data(run, excerpts))
    # The scripts are modules. Without their imports, one after the other, they are one module.
    script = _IMPORT.sub("", "\n".join(_source(f"{name}.js") for name in _SCRIPTS))
    style = "\n".join(_source(f"{name}.css") for name in _STYLES)
    parts = {
        "title": html.escape(f"{spelled(run.info.workflow)}: {run.verdict}"),
        "summary": html.escape(run_in_words(run)),
        "script": script,
        "script_hash": _hash(script),
        "style": style,
        "style_hash": _hash(style),
        "data": data,
        "excerpts": excerpts.packed_within(max(_PAGE_BYTES - len(data), _LEAST_EXCERPT_BYTES)),
    }
    yield re.sub(r"\{\{(\w+)\}\}", lambda slot: parts[slot[1]], _source("page.html")).encode()


def _source(name: str) -> str:
    return files(__package__).joinpath("static").joinpath(name).read_text(encoding="utf-8")


def _hash(text: str) -> str:
    return base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()


class _Numbering(dict[_Value, int]):
    """Gives each distinct value a number."""

    def __missing__(self, value: _Value) -> int:
        number = self[value] = len(self)
        return number


class Excerpts:
    """Hands out numbers first, and cuts the texts once it knows how many there are."""

    def __init__(self, folder: RunFolder) -> None:
        self._folder = folder
        self._top = folder.path.resolve()
        self._numbers = _Numbering[tuple[Callable[[str, int], str], str]]({(ends_of, ""): 0})  # with how to cut each

    def text(self, text: str) -> int:
        return self._numbers[ends_of, text]

    def log(self, log: str | None) -> tuple[int, str]:
        """The number of its end, and the link to all of it."""
        if log is None or (path := self._folder.log_path(log)) is None:
            return 0, ""
        return self._numbers[self._folder.log_tail, log], quote(bytes(path.relative_to(self._top)))

    def packed_within(self, room: int) -> str:
        """Every failure keeps an excerpt: where they do not fit, all get shorter."""
        limit = max(_LEAST_CHARACTERS, min(_MOST_CHARACTERS, _CHARACTERS_IN_ALL // len(self._numbers)))
        while True:
            texts = packed([cut(source, limit) for cut, source in self._numbers])
            if len(texts) <= room or limit == _LEAST_CHARACTERS:
                return texts
            limit = max(_LEAST_CHARACTERS, int(limit * 0.9 * room / len(texts)))


def packed(value: object) -> str:
    """In base 64, nothing that a test says can be taken for markup."""
    text = json.dumps(value, separators=(",", ":"), check_circular=False, allow_nan=False)
    return base64.b64encode(zlib.compress(text.encode(), 5)).decode()


def page_data(run: Run, excerpts: Excerpts) -> Json:
    tests = _Tests(run, excerpts)
    planned = {cell.name: cell for cell in run.info.cells}
    cells = [tests.cell(planned.pop(cell.name, CellInfo(name=cell.name)), cell) for cell in run.cells]
    info, comparison = run.info, run.comparison
    numbers = {cell.name: number for number, cell in enumerate(run.cells)}
    changes = [
        (
            change.kind,
            numbers[change.cell],
            tests.names[change.test],
            _ms(change.seconds_before),
            _ms(change.seconds),
            change.excuse and {language: excuse_in_words(change, language) for language in get_args(Language)},
        )
        for change in comparison.changes
        if change.cell in numbers
    ]
    absences = _absences(run, cells, tests.names)
    flags = {
        "mixed": info.mixed,
        "narrowed": info.selection.narrowed,
        "hosted_only": bool(cells_without_runner(info)),
        "dirty": info.dirty,
        "untrusted": info.untrusted,
        "foreign": not all(cell.suite for cell in info.cells),
    }
    return {
        "id": spelled(info.id),
        "workflow": spelled(info.workflow),
        "verdict": run.verdict,
        "killed": run.verdict == "cancelled" and run.signal is None,
        "started": _ms(info.started),
        "ms": _ms(run.seconds),
        "branch": spelled(info.branch or ""),
        "commit": spelled(info.commit or ""),
        "flags": [name for name, holds in flags.items() if holds],
        "warnings": [
            {"en": one_line(text, 1000), "zh": one_line(_chinese(text, run.warning_causes.get(text)), 1000)}
            for text in run.warnings
        ],
        "baseline": comparison.baseline and asdict(comparison.baseline),
        "baseBranch": info.lineage and info.lineage.base_branch,
        "cells": cells,
        "leftOut": [_planned(cell) for cell in planned.values()],
        "whyEmpty": why_empty(info),
        "names": [shortened(spelled(name), _NAME_CHARACTERS) for name in tests.names],
        "states": list(tests.states),
        "messages": [one_line(message) for message in tests.messages],
        "chinese": {
            number: one_line(chinese, 2000)
            for text, number in tests.messages.items()
            if (chinese := tests.chinese.get(text) or ending_in_chinese(text)) != text
        },
        "labels": [tests.label(label) for label in tests.labels],
        "places": [places_in_words(*where) for where in tests.places],
        "details": tests.details,
        "links": tests.links if len(tests.links) <= _MOST_LINKS_OF_PASSES else {},
        "changes": changes,
        "absences": absences,
        **_warnings(run),
        **_properties(run),
        **metrics_data(run, _chinese),
        "selections": [_selection(cell, result) for cell, result in selections_of(run)],
        "versionChanges": [asdict(change) for change in comparison.versions],
        "quarantines": [
            (f"{place(each.host, [each.device])} ({spelled(each.vendor)})", one_line(each.reason), each.advice)
            for each in run.quarantines
        ],
        "timeline": timeline_data(run),
    }


def _absences(run: Run, cells: list[Json], names: Mapping[str, int]) -> list[list[tuple[int, int]]]:
    """For each cell, the tests that only its peers or its baseline have: the name, and the row of the cause."""
    peers: dict[str, dict[str, None]] = {}
    for cell, drawn in zip(run.cells, cells, strict=True):
        peers.setdefault(drawn["column"] and drawn["row"], {}).update(
            (test.id, None) for test in cell.tests if not test.step
        )
    found = []
    for cell, drawn in zip(run.cells, cells, strict=True):
        absences, rows = Absences(cell), {test.id: row for row, test in enumerate(cell.tests)}
        changed = (change.test for change in run.comparison.changes if change.cell == cell.name)
        known = dict.fromkeys([*peers[drawn["column"] and drawn["row"]], *changed]) if absences else {}
        causes = ((test, absences.cause_of(test)) for test in known if test not in rows)
        found.append([(names[test], rows[cause.id]) for test, cause in causes if cause])
    return found


def _selection(cell: str, result: SelectionResult) -> Json:
    why = result.why_whole
    return {
        "cell": spelled(cell),
        "applied": result.applied,
        "whyWhole": why and {"en": one_line(str(why), 400), "zh": one_line(_chinese(str(why), why), 400)},
        "leftOut": len(result.left_out),
        "tests": result.tests,
        "ms": _ms(sum(result.left_out.values())),
        "missed": [one_line(test) for test in result.missed],
        "score": asdict(result.total),
    }


def _warnings(run: Run) -> Json:
    """A test is named by its place in the run."""
    groups = warning_groups(run)
    tests = ((cell.name, test.id) for cell in run.cells for test in cell.tests if groups)
    numbers = {key: number for number, key in enumerate(tests)}
    shown = [
        {
            "category": one_line(group.first.category),
            "message": one_line(group.first.message, 1000),
            "where": _where(group.first),
            "count": group.count,
            "tests": [numbers[key] for key in group.tests],
            "collecting": [spelled(cell) for cell in group.collecting],
            "newIn": [spelled(cell) for cell in group.new_in],
        }
        for group in groups[:_MOST_WARNINGS]
    ]
    return {"testWarnings": shown, "moreWarnings": len(groups) - len(shown)}


def _where(warning: TestWarning) -> str:
    return warning.file and f"{one_line(warning.file)}:{warning.line}"


def _properties(run: Run) -> Json:
    """Those of each test's last attempt, by its place in the run, while there is room. Then only their number."""
    room, found = _PROPERTY_CHARACTERS, dict[int, list[tuple[str, str]] | int]()
    for number, test in enumerate(test for cell in run.cells for test in cell.tests):
        if test.attempts and (recorded := test.attempts[-1].properties):
            pairs = [(one_line(each.name), one_line(each.value, 1000)) for each in recorded if room > 0]
            room -= sum(len(name) + len(value) for name, value in pairs)
            found[number] = pairs or len(recorded)
    return {"properties": found}


def _chinese(english: str, cause: Cause | None) -> str:
    try:
        return in_chinese(cause) if cause else english
    except KeyError:  # another release may have stored other facts
        return english


def _planned(cell: CellInfo) -> Json:
    """`row` and `column` place it in the grid, and say which cells are the same tests on other runners."""
    head = f"{cell.suite}/{cell.runner}"
    row = cell.name.replace(head, cell.suite, 1) if cell.suite and head in cell.name else cell.name
    return {
        "name": spelled(cell.name),
        "row": spelled(row),
        "column": spelled(cell.runner),
        "why": one_line(cell.why),
        "unaffected": cell.unaffected,
        "awaited": [
            *(("event", one_line(event)) for event in cell.awaited_events),
            *(("label", one_line(label)) for label in cell.awaited_labels),
        ],
    }


def _ms(seconds: float | None) -> int:
    return round(seconds * 1000) if seconds and 0 < seconds * 1000 < math.inf else 0


class _Tests:
    """Owns the page's tables of names, messages and labels, and fills them one cell at a time."""

    def __init__(self, run: Run, excerpts: Excerpts) -> None:
        self._run, self._excerpts = run, excerpts
        self._labels = labels_of(run)
        self._causes = _Numbering[Hashable]()
        self._count = 0
        self.names, self.states, self.messages = _Numbering[str](), _Numbering[Hashable](), _Numbering[str]()
        self.labels = _Numbering[Label | None]({None: 0})
        self.places = _Numbering[tuple[str, tuple[int, ...], tuple[NodeResult, ...]]]()
        self.details: dict[int, Json] = {}  # by the test's place in the run
        self.links: dict[int, str] = {}
        self.chinese: dict[str, str] = {}  # the messages that have a cause, by their English

    def cell(self, info: CellInfo, cell: CellResult) -> Json:
        columns: dict[str, list[int]] = {name: [] for name in ("name", "state", "message", "label", "ms", "place")}
        names, states, messages, labels, times, places = columns.values()
        previous = 0
        for number, test in enumerate(cell.tests, self._count):
            name = self.names[test.id]
            names.append(name - previous)  # mostly 1
            previous = name
            last = test.attempts[-1] if test.attempts else None
            blocking = blocks(test, fail_on_flaky=info.fail_on_flaky)
            states.append(self.states[kind_of(test), test.reason, test.step, blocking, test.carried_from])
            messages.append(self.messages[test.message])
            if test.cause and test.message not in self.chinese:
                self.chinese[test.message] = _chinese(test.message, test.cause)
            labels.append(0 if test.outcome in ("passed", "skipped") else self.labels[self._label_of(cell.name, test)])
            times.append(_ms(last.seconds) if last else 0)
            places.append(self.places[(last.host, last.devices, last.nodes) if last else ("", (), ())])
            if _has_details(test):
                self.details[number] = self._detail(cell.name, test)
            elif last and last.log:
                # For the many tests that passed, looking for each file would take too long.
                self.links[number] = last.log if _OWN_LOG.fullmatch(last.log) else ""
        self._count += len(cell.tests)
        return _planned(info) | {"verdict": cell.verdict, "versions": cell.versions, "tests": columns}

    def _label_of(self, cell: str, test: TestResult) -> Label | None:
        """Without its cell and test, so that thousands share one. A step's wording depends on its name."""
        label = self._labels.get((cell, test.id))
        if label is None:  # a run that was killed was never compared
            if test.reason == "machine":
                return Label(cell="", test="", kind="machine", fault=test.message)
            if test.outcome == "flaky":
                return Label(cell="", test="", kind="flaky", retried=True)
            return Label(cell="", test="", kind="unknown") if test.outcome in FAILURES else None
        return label if test.step else replace(label, cell="", test="")

    def label(self, label: Label | None) -> Json | None:
        if label is None:
            return None
        comparison, translated = self._run.comparison, replace(label, fault=self.chinese.get(label.fault, label.fault))
        wordings = {"en": label_in_words(label, comparison), "zh": label_in_words(translated, comparison, "zh")}
        return {"kind": label.kind, "record": label.record, "otherCause": label.other_cause, **wordings}

    def _detail(self, cell: str, test: TestResult) -> Json:
        attempts = list(enumerate(test.attempts, 1))
        if len(attempts) > _MOST_ATTEMPTS:
            attempts = sorted(sorted(attempts, key=lambda pair: pair[1].outcome in FAILURES)[-_MOST_ATTEMPTS:])
        return {
            "cause": self._causes[cause_of(CellTest(cell, test))],
            "message": self._excerpts.text(test.message if "\n" in test.message or len(test.message) > 300 else ""),
            "command": repeat_command(self._run.info, cell, test),
            "leaks": [one_line(leak) for leak in test.leaks],
            "tries": len(test.attempts),
            "attempts": [self._attempt(number, attempt) for number, attempt in attempts],
        }

    def _attempt(self, number: int, attempt: Attempt) -> Json:
        cases = sorted(attempt.cases, key=lambda case: case.outcome not in FAILURES)
        file = attempt.file and spelled(attempt.file) + (f":{attempt.line}" if attempt.line else "")
        return self._part(attempt) | {
            "number": number,
            "ms": _ms(attempt.seconds),
            "place": places_in_words(attempt.host, attempt.devices, attempt.nodes),
            "file": file,
            "fault": one_line(attempt.fault or ""),
            "deviceLog": self._excerpts.log(attempt.device_log)[1],
            "cases": [self._part(case) | {"name": spelled(case.name)} for case in cases[:_MOST_CASES]],
            "moreCases": max(0, len(cases) - _MOST_CASES),
        }

    def _part(self, part: Attempt | Case) -> Json:
        tail, link = self._excerpts.log(part.log)
        details = self._excerpts.text(part.details)
        message = self.messages[part.message]
        return {"outcome": part.outcome, "message": message, "details": details, "tail": tail, "link": link}


def _has_details(test: TestResult) -> bool:
    if len(test.attempts) > 1 or test.leaks or test.outcome in FAILURES or test.outcome == "flaky":
        return True
    return test.outcome == "not_run" and bool(test.attempts)
