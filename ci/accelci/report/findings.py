"""What every report says of a run, worded once: its counts, its cells, its notable tests and their labels."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from accelci.causes import Why
from accelci.model import (
    FAILURES,
    Attempt,
    CellInfo,
    CellResult,
    Change,
    Comparison,
    Excuse,
    Label,
    LabelKind,
    Run,
    RunInfo,
    TestResult,
)
from accelci.names import DEFAULT_WORKFLOW
from accelci.report.metrics import counts_in_words as metrics_in_words
from accelci.report.text import duration, one_line, places_in_words, plural, shell_word, spelled
from accelci.results.folder import RunFolder
from accelci.results.metrics.evidence import test_behind
from accelci.results.verdict import NEW_SKIPS, blocks, cells_without_runner
from accelci.results.warnings import WarningGroup

NEVER_GROUPED = 10
_RUNNER_FRAME = re.compile(
    r'^(?: +File "(?:[^"\n]*/(?:_pytest|pluggy|pytest|accelci_agent)/[^"\n]*|[^"\n]*runpy[^"\n]*)", line .*'
    r"|Extension modules: .*)\n?",
    re.MULTILINE,
)
CAUSES_IN_FULL = 20
LISTED = 20
SAME_CAUSE_LISTED = 5
_KINDS = {
    "passed": "passed",
    "xpassed": "xpassed",
    "flaky": "flaky",
    "failed": "failed",
    "error": "error",
    "muted": "failed but muted",
    "not_run": "not run",
    "skipped": "skipped",
    "xfailed": "xfailed",
    "too_wide": "skipped as too wide",
    "disabled": "disabled",
}
_WHY_NOT_RUN = {
    "machine": "a machine fault",
    "needs": "a needed suite did not pass",
    "stopped": "the run stopped early",
    "cancelled": "the run was cancelled",
}
_OWED = {  # the judge's entries, where nothing stopped
    Why.NO_INPUT: "a cell's results did not arrive",
    Why.ONLY_NAMED: "only named tests were run",
    Why.NARROWED_BY_ARGUMENTS: "arguments may have left tests out",
    Why.NARROWED_BY_VARIABLE: "a variable left tests out",
    Why.DIFFERENT_SOURCES: "the results are of different sources",
    Why.SKIPPED_BESIDE_FAILURE: "a skip is in doubt",
    Why.NAME_MATCHES_NOTHING: "a name matches no test",
    Why.SKIPPED_BEFORE_STOP: "a skip is in doubt",
    Why.COVERAGE_LOST: "coverage data was lost",
    Why.BASE_UNUSABLE: "the base cannot be measured",
    Why.NOT_COMPARED_YET: "metrics are not compared yet",
}
_ADDRESS = re.compile(r"0x[0-9a-f]{6,}")
_FIGURES = re.compile(r"0x[0-9a-f]+|\b\d+(?:\.\d+)?(?:e[-+]?\d+)?\b")
_PYTEST_ORIGIN = re.compile(r"^\S+\.py:\d+: [A-Z]\w*$", re.MULTILINE)
_FRAME = re.compile(r'File "[^"\n]+", line \d+')
Language = Literal["en", "zh"]


def kind_of(test: TestResult) -> str:
    """Its outcome, but with muted and expected failures and accelci's own skips set apart."""
    if test.muted and test.outcome in FAILURES:
        return "muted"
    if test.attempts and (last := test.attempts[-1]).xfail and last.outcome == test.outcome:
        return last.xfail
    return test.reason if test.outcome == "skipped" and test.reason in ("too_wide", "disabled") else test.outcome


def counts_in_words(counts: Counter[str]) -> str:
    said = (
        plural(counts[kind], kind) if kind == "error" else f"{counts[kind]:,} {words}"
        for kind, words in _KINDS.items()
        if counts[kind]
    )
    return ", ".join(said) or "no tests"


def _counted(tests: Iterable[TestResult]) -> str:
    return counts_in_words(Counter(map(kind_of, tests)))


def _ran_nothing(cell: CellResult) -> bool:
    return all(test.outcome in ("skipped", "not_run") for test in cell.tests)


def why_not_run(test: TestResult) -> str:
    if test.implied and test.cause:
        return _OWED.get(test.cause.kind, "a shard is missing or does not fit")
    return _WHY_NOT_RUN.get(test.reason or "", "no result was recorded")


def _reasons(tests: Iterable[TestResult]) -> str:
    reasons = Counter(why_not_run(test) for test in tests if test.outcome == "not_run")
    return "; ".join(reason for reason, _ in reasons.most_common())


def _red_for_flakiness(cell: CellResult) -> bool:
    return cell.verdict == "failed" and not any(kind_of(test) in FAILURES for test in cell.tests)


def cell_in_words(cell: CellResult) -> str:
    """Its counts, and whatever else explains its verdict."""
    if cell.verdict == "passed" and not cell.tests:
        return "the other shards have all of its tests"
    words = f"{'nothing ran: ' if _ran_nothing(cell) else ''}{_counted(cell.tests)}"
    if _red_for_flakiness(cell):
        return f"{words} (fail_on_flaky is set)"
    reasons = _reasons(cell.tests)
    return f"{words} ({reasons})" if reasons else words


_WHY_EMPTY = {
    "empty": "no cell was selected",
    "hosted_only": "the repository has no self-hosted runner, and the change affects no hosted cell",
    "waiting": "each suite waits for a trigger, or is not affected by the change",
    "all_waiting": "every suite waits for a trigger",
    "unaffected": "the change affects no cell",
}


def why_empty(info: RunInfo) -> str:
    """For a run with no cell, the key of the words that say why."""
    if not info.cells or any(cell.due for cell in info.cells):
        return "empty"
    if cells_without_runner(info):
        return "hosted_only"
    waiting = [cell.waits for cell in info.cells]
    return "all_waiting" if all(waiting) else "waiting" if any(waiting) else "unaffected"


def waiting_suites(info: RunInfo) -> list[CellInfo]:
    """One cell for each suite, or for each of its triggers where those differ by cell."""
    return [*{(cell.suite, cell.why): cell for cell in info.cells if cell.waits}.values()]


def run_in_words(run: Run) -> str:
    """Likewise for a whole run."""
    if not run.cells:
        return f"nothing to run: {_WHY_EMPTY[why_empty(run.info)]}"
    tests = [test for cell in run.cells for test in cell.tests]
    notes = [_reasons(tests), metrics_in_words(run)]
    if run.verdict == "inconclusive" and (empty := sum(map(_ran_nothing, run.cells))):
        notes.append(f"{plural(empty, 'cell')} ran nothing")
    if any(map(_red_for_flakiness, run.cells)):
        notes.append("fail_on_flaky is set")
    if lacking := cells_without_runner(run.info):
        notes.append(f"{plural(len(lacking), 'cell')} left out for lack of a self-hosted runner")
    if waiting := waiting_suites(run.info):
        notes.append(f"{plural(len(waiting), 'suite waits', 'suites wait')} for a trigger")
    said = "; ".join(filter(None, notes))
    return f"{_counted(tests)} ({said})" if said else _counted(tests)


def why_left_out(cell: CellInfo) -> str:
    return one_line(cell.why) or ("the change does not affect it" if cell.unaffected else "not selected")


def failed_attempts(test: TestResult) -> list[Attempt]:
    return [attempt for attempt in test.attempts if attempt.outcome in FAILURES]


def attempt_in_words(attempt: Attempt) -> str:
    where = places_in_words(attempt.host, attempt.devices, attempt.nodes)
    return f"{attempt.outcome.replace('_', ' ')} after {duration(attempt.seconds)}{f' on {where}' if where else ''}"


def warning_in_words(group: WarningGroup) -> str:
    """How often it came, and where from."""
    sources = [plural(len(group.tests), "test")] if group.tests else []
    sources += ["collection"] if group.collecting else []
    return f"{plural(group.count, 'time')}, in {' and '.join(sources)}"


def details_of(attempt: Attempt) -> str:
    """Its traceback, and then those of its parts that failed."""
    parts = [
        f"{case.name}: {case.outcome}: {case.message}\n{case.details}".strip()
        for case in attempt.cases
        if case.outcome in FAILURES and not (case.details and case.details in attempt.details)
    ]
    return "\n\n".join(filter(None, [attempt.details.rstrip(), *parts]))


def own_output(attempt: Attempt, folder: RunFolder) -> str:
    """The end of what it printed."""
    return without_runner_frames(folder.log_tail(attempt.log, 32_000))


def without_runner_frames(output: str) -> str:
    """A crash prints its stack from the inside out, so the end of that is pytest's, and the list of native modules."""
    return _RUNNER_FRAME.sub("", output) if "most recent call first" in output else output


def repeat_command(info: RunInfo, cell: str, test: TestResult) -> str | None:
    """None for another tool's results, which no runner made."""
    if info.workflow_file is None or not any(known.name == cell and known.runner for known in info.cells):
        return None
    file = [] if info.workflow_file.removeprefix("./") == str(DEFAULT_WORKFLOW) else [info.workflow_file]
    narrowing = ["--cell", cell] if test.step else ["--cell", cell, "--test", test.id]
    if test.implied and (measured := test_behind(test.id)) and info.selection.against:
        narrowing += ["--test", measured, "--against", info.selection.against[:12]]
    if info.paths:
        head, mark, rest = test.id.partition("::")
        path = next((path for path in info.paths if f"/{path}".endswith(f"/{head}")), head)
        narrowing = [*info.paths] if test.step else [path + mark + rest]
    args = ["--", *info.selection.args] if info.selection.args else []
    return " ".join(map(shell_word, ["accelci", "run", *file, *narrowing, *args]))


class CellTest(NamedTuple):
    """A test's result, with the name of its cell and its label."""

    cell: str
    test: TestResult
    label: Label | None = None

    @property
    def kind(self) -> LabelKind:
        return self.label.kind if self.label else "unknown"

    @property
    def name(self) -> str:
        return f"{spelled(self.cell)}  {spelled(self.test.id)}"


@dataclass
class Findings:
    """A run's notable tests, in one list for each section of a report."""

    failures: list[CellTest] = field(default_factory=list)  # whatever makes the run red
    not_run: list[CellTest] = field(default_factory=list)
    too_wide: list[CellTest] = field(default_factory=list)
    flaky: list[CellTest] = field(default_factory=list)
    muted: list[CellTest] = field(default_factory=list)
    recovered: list[CellTest] = field(default_factory=list)  # muted, but they passed
    leaking: list[CellTest] = field(default_factory=list)
    carried: Counter[str] = field(default_factory=Counter)  # by the run that they come from


def labels_of(run: Run) -> dict[tuple[str, str], Label]:
    """By cell and test."""
    return {(label.cell, label.test): label for label in run.comparison.labels}


def findings_of(run: Run) -> Findings:
    found, labels = Findings(), labels_of(run)
    strict = {cell.name for cell in run.info.cells if cell.fail_on_flaky}
    for cell in run.cells:
        for test in cell.tests:
            if test.carried_from:
                found.carried[test.carried_from] += 1
            if test.outcome == "passed" and not (test.muted or test.leaks):
                continue
            entry = CellTest(cell.name, test, labels.get((cell.name, test.id)))
            if blocks(test, fail_on_flaky=cell.name in strict):
                found.failures.append(entry)
            elif test.outcome in FAILURES:
                found.muted.append(entry)
            elif test.outcome == "not_run":
                found.not_run.append(entry)
            elif test.reason == "too_wide":
                found.too_wide.append(entry)
            elif test.outcome == "flaky":
                found.flaky.append(entry)
            elif test.muted and test.outcome == "passed":
                found.recovered.append(entry)
            if test.leaks:
                found.leaking.append(entry)
    return found


def _grouped(entries: Iterable[CellTest], key: Callable[[CellTest], Hashable]) -> list[list[CellTest]]:
    groups = defaultdict(list)
    for entry in entries:
        groups[key(entry)].append(entry)
    return sorted(groups.values(), key=len, reverse=True)


def _origin(details: str) -> str | None:
    """Where the error was raised, which may be in code that many tests share."""
    if summary := _PYTEST_ORIGIN.search(details):
        return summary[0]
    frames = _FRAME.findall(details[-20_000:])
    return frames[-1] if frames else None


def cause_of(entry: CellTest) -> Hashable:
    test = entry.test
    failed = failed_attempts(test)
    if failed and test.message and (origin := _origin(failed[-1].details)):
        return test.outcome, test.step, _FIGURES.sub("", test.message.partition("\n")[0]), origin
    # `assert False` in two places is two causes, and so is `exit status 1` in two cells.
    where = [(last.file, last.line) if last.file else entry.cell for last in failed[-1:]]
    return test.outcome, test.step, _ADDRESS.sub("", test.message) or entry.name, *where


def by_cause(failures: Iterable[CellTest]) -> list[list[CellTest]]:
    """Faults outside any test come first, since they often explain the rest; then the largest groups."""
    return sorted(_grouped(failures, cause_of), key=lambda group: not group[0].test.step)


def by_reason(entries: Iterable[CellTest]) -> list[list[CellTest]]:
    return _grouped(entries, lambda entry: (entry.test.reason, entry.test.message))


class _Phrase(NamedTuple):
    """One sentence in both languages."""

    en: str
    zh: str

    def __call__(self, language: Language, **values: object) -> str:
        return (self.en if language == "en" else self.zh).format(**values)


class Wording(NamedTuple):
    """Plain text, which may hold users' words: escape it."""

    name: str
    evidence: str

    def __str__(self) -> str:
        return f"{self.name}: {self.evidence}"


_NAMES: dict[LabelKind, _Phrase] = {
    "new": _Phrase("new", "新增失败"),
    "already_failing": _Phrase("already failing", "原有失败"),
    "flaky": _Phrase("flaky", "不稳定"),
    "machine": _Phrase("machine", "机器故障"),
    "unknown": _Phrase("no baseline", "无基线"),
}
_THE_BASELINE = _Phrase("the baseline", "基线")
_AT = _Phrase("{base} at {commit}", "{base} 的 {commit}")
_PASSED = _Phrase("passed on {at}", "在 {at} 上通过")
_SKIPPED = _Phrase("was skipped on {at}", "在 {at} 上被跳过")
_ABSENT = _Phrase("not seen on {at}", "在 {at} 上未出现")
_IN_PAIRS = _Phrase("measured beside the base, on the same cards", "与基准版本在相同的卡上对比测得")
_NEW_SKIPS = _Phrase("these tests used to run", "这些测试此前曾运行")
_FAILING = _Phrase("fails on {base} too", "在 {base} 上同样失败")
_SINCE = _Phrase("fails on {base} since {commit}", "自 {commit} 起在 {base} 上失败")
_SINCE_OR_EARLIER = _Phrase("fails on {base} since {commit} or earlier", "自 {commit} 或更早起在 {base} 上失败")
_OTHER_CAUSE = _Phrase(", but with another message", "，但报错信息不同")
_RETRIED = _Phrase("failed and passed in this run", "本次运行中既有失败也有通过")
_RATE = _Phrase("failed and passed in {hits} of {runs} on {base}", "在 {base} 的 {count} 次运行中有 {hits} 次不稳定")
_RATE_TOO = _Phrase(", and in {hits} of {runs} on {base}", "；在 {base} 的 {count} 次运行中有 {hits} 次如此")
_NEVER = _Phrase(", but not in {runs} on {base}", "；在 {base} 的 {count} 次运行中未出现")
_FAULT = _Phrase("a machine fault kept it from running", "因机器故障未能运行")
_NO_BASELINE = _Phrase("nothing to compare with", "没有可比较的基线")
_NO_RESULT = _Phrase("{base} has no result for it", "{base} 上没有它的结果")
_EXCUSES: dict[Excuse, _Phrase] = {
    "asked_for": _Phrase("the change asks for it", "由本次改动指定"),
    "already_skipped": _Phrase("the base branch is already red for it", "基线分支已因此失败"),
    "versions_differ": _Phrase("the card's model or a version differs", "卡的型号或某个版本不同"),
    "no_change": _Phrase("the source has not changed", "源码没有改动"),
    "skips_at_times": _Phrase("it skips at times", "它有时会被跳过"),
}


def excuse_in_words(change: Change, language: Language = "en") -> str:
    """Why a new skip is only listed. Empty for any other change."""
    return _EXCUSES[change.excuse](language) if change.excuse and not change.blocks else ""


def label_in_words(label: Label, comparison: Comparison, language: Language = "en") -> Wording:
    """Such as `already failing` and `fails on main since 1a2b3c4d`."""
    return Wording(_NAMES[label.kind](language), _evidence(label, comparison, language))


def _evidence(label: Label, comparison: Comparison, language: Language) -> str:
    baseline = comparison.baseline
    base = spelled(baseline.branch) if baseline and baseline.branch else _THE_BASELINE(language)
    commit = spelled(label.commit or "")[:8]
    match label.kind:
        case "machine":
            return one_line(label.fault) or _FAULT(language)
        case "flaky":
            count = len(label.record)
            phrase = _RATE if not label.retried else _RATE_TOO if label.flaky_runs else _NEVER
            rate = phrase(language, base=base, hits=label.flaky_runs, runs=plural(count, "run"), count=count)
            return (_RETRIED(language) if label.retried else "") + (rate if count else "")
        case "already_failing":
            seen_passing = any(outcome not in ("failed", "error") for outcome in label.record)
            phrase = _FAILING if not commit else _SINCE if seen_passing else _SINCE_OR_EARLIER
            return phrase(language, base=base, commit=commit) + (_OTHER_CAUSE(language) if label.other_cause else "")
        case "new" if label.test == NEW_SKIPS:
            return _NEW_SKIPS(language)
        case "new" if test_behind(label.test):
            return _IN_PAIRS(language)
        case "new":
            phrase = _ABSENT if not label.record else _SKIPPED if label.record[-1] == "skipped" else _PASSED
            return phrase(language, at=_AT(language, base=base, commit=commit) if commit else base)
        case "unknown":
            return _NO_RESULT(language, base=base) if baseline else _NO_BASELINE(language)


def baseline_in_words(run: Run) -> str:
    """One sentence: what the run was compared with, or that there was nothing."""
    baseline = run.comparison.baseline
    if baseline is None:
        branch = run.info.lineage and run.info.lineage.base_branch
        cause = f" (no earlier run of {spelled(branch)} is recorded)" if branch else ""
        return f"There is no baseline{cause}, so new failures cannot be told from old ones."
    name = spelled(baseline.branch) if baseline.branch else f"run {spelled(baseline.run)}"
    return f"Compared with {name}{f' at {spelled(baseline.commit)[:8]}' if baseline.commit else ''}."


def label_counts_in_words(found: Findings) -> str:
    """Such as `1 new, 2 already failing`, of the tests that keep the run from passing. Empty if there are none."""
    lost = [entry for entry in found.not_run if entry.test.reason == "machine"]
    counts = Counter(entry.kind for entry in found.failures + lost)
    names = {kind: name.en for kind, name in _NAMES.items()}
    names["unknown"] = "without a baseline"
    return ", ".join(f"{counts[kind]:,} {name}" for kind, name in names.items() if counts[kind])
