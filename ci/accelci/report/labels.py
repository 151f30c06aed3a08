"""A comparison in words. The terminal, the page and the pull-request comment all take them from here."""

from collections import Counter
from typing import Literal, NamedTuple

from accelci.model import Comparison, Label, LabelKind, Run
from accelci.report.findings import Findings
from accelci.report.text import one_line, plural, spelled
from accelci.results.verdict import NEW_SKIPS

Language = Literal["en", "zh"]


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
