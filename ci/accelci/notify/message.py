"""What the chat is told of a run, in plain text that can ping nobody."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from urllib.parse import quote

from accelci.model import Run, Verdict
from accelci.report import findings, suspects
from accelci.report.findings import CellTest, Findings, Language
from accelci.report.markdown import size, within_bytes
from accelci.report.text import duration, one_line, place, shortened, spelled
from accelci.results.verdict import cells_without_runner, how_altered

_MOST_ITEMS = 10
# Each service's mentions need `<` or `@`, and Apprise makes one of `!here>`.
_INERT = str.maketrans({"<": "‹", ">": "›", "@": "＠"})
_ICONS: dict[Verdict, str] = {"passed": "✅", "failed": "❌", "inconclusive": "⚠️", "cancelled": "⚠️"}
_WORDS = {
    "passed": ("passed", "通过"),
    "failed": ("failed", "失败"),
    "inconclusive": ("inconclusive", "无结论"),
    "cancelled": ("cancelled", "已取消"),
    "clean": ("no failure so far", "目前没有失败"),
    "partial": ("{}, in a partial run ({})", "{}，但只是部分运行（{}）"),
    "shard": ("shard {} of {}", "分片 {}/{}"),
    "some_tests": ("only some tests", "仅部分测试"),
    "some_cells": ("{} of {} cells", "{}/{} 个单元"),
    "altered": ("with --pdb or added arguments", "使用了 --pdb 或附加参数"),
    "mixed": ("of several sources", "源码不止一份"),
    "dirty": ("with uncommitted edits", "含未提交的修改"),
    "took": ("took {}", "用时 {}"),
    "quarantined": ("Quarantined cards", "已隔离的卡"),
    "earlier": ("since before this run", "本次运行之前已隔离"),
    "new": ("New failures", "新增失败"),
    "culprits": ("Causes, by bisection", "二分查找到的原因"),
    "others": ("Other failures", "其他失败"),
    "old": ("Already failing: {}", "原有失败：{}"),
    "not_run": ("Not run", "未运行"),
    "fixed": ("Fixed", "已修复"),
    "left_out": ("Left out", "未选中"),
    "more": ("and {:,} more", "另有 {:,} 项"),
}
_CHINESE_COUNTS = {
    "passed": "通过",
    "xpassed": "意外通过",
    "flaky": "不稳定",
    "failed": "失败",
    "error": "错误",
    "muted": "失败但已静默",
    "not_run": "未运行",
    "skipped": "跳过",
    "xfailed": "预期失败",
    "too_wide": "因卡数不足跳过",
    "disabled": "已禁用",
}


def _said(language: Language, key: str, *values: object) -> str:
    return _WORDS[key][language == "zh"].format(*values)


def inert(text: str) -> str:
    """Feishu also makes a link of `[words](address)`."""
    return text.translate(_INERT).replace("](", "] (")


@dataclass(frozen=True, kw_only=True)
class Message:
    """Owns the words about one run, and cuts them to a service's size."""

    verdict: Verdict
    partial: bool  # the verdict does not speak for the whole workflow
    head: tuple[str, ...]
    link: str | None
    lists: dict[str, Sequence[str]]  # by title
    language: Language

    def text(self, most_bytes: int) -> str:
        """The lists shrink together, by whole items, so that each keeps its title and its count."""
        for items in range(_MOST_ITEMS, -1, -1):
            if size(text := "\n".join(self._lines(items))) <= most_bytes:
                break
        return within_bytes(text, most_bytes)

    def _lines(self, most: int) -> Iterator[str]:
        yield from map(inert, self.head)
        if self.link:
            yield self.link
        for title, items in self.lists.items():
            if items:
                yield f"\n{title} ({len(items):,})"
                yield from (f"- {inert(item)}" for item in items[:most])
            if len(items) > most > 0:
                yield f"- {_said(self.language, 'more', len(items) - most)}"


def _is_old(entry: CellTest) -> bool:
    return bool(entry.label and entry.kind == "already_failing" and not entry.label.other_cause)


def has_trouble(run: Run) -> bool:
    return run.verdict != "passed" or bool(run.quarantines)


def has_news(run: Run) -> bool:
    """Anything but a plain pass, or a failure just as in the baseline."""
    found = findings.findings_of(run)
    as_before = run.verdict in ("passed", "failed") and all(map(_is_old, found.failures)) and not found.not_run
    return not as_before or bool(run.quarantines) or any(each.kind == "fixed" for each in run.comparison.changes)


def message_of(run: Run, link: str | None, language: Language = "en") -> Message:
    found, limits = findings.findings_of(run), [*_limits(run, language)]
    clean = limits and run.verdict == "passed"
    verdict = _said(language, "clean" if clean else run.verdict)
    verdict = _said(language, "partial", verdict, ", ".join(limits)) if limits else verdict
    head = [
        f"{'⚪' if clean else _ICONS[run.verdict]} accelci {_name(run.info.workflow, 60)}: {verdict}",
        " · ".join(filter(None, _facts(run, language))),
        _in_chinese(run) if language == "zh" else findings.run_in_words(run),
    ]
    if old := sum(map(_is_old, found.failures)):
        head.append(_said(language, "old", f"{old:,}"))
    # A stored link may be anybody's text.
    link = link if link and re.match(r"https?://", link) else None
    return Message(
        verdict=run.verdict,
        partial=bool(limits),
        head=tuple(head),
        link=link and quote(link, safe=":/?#&=%+,;~", errors="replace"),
        lists={_said(language, title): items for title, items in _lists(run, found, language).items()},
        language=language,
    )


def _name(text: str, limit: int = 200) -> str:
    return shortened(spelled(text), limit)


def _test(cell: str, test: str) -> str:
    return f"{_name(cell, 80)}  {_name(test)}"


def _limits(run: Run, language: Language) -> Iterator[str]:
    """Why it does not speak for the whole workflow. A cell that is unaffected or waits is not owed."""
    info, shard = run.info, run.info.selection.shard
    if shard and shard.count > 1:
        yield _said(language, "shard", shard.index, shard.count)
    elif any(cell.listed and cell.coverage == "part" for cell in run.cells):
        yield _said(language, "some_tests")
    if cells_without_runner(info) or any(cell.due and not cell.selected for cell in info.cells):
        yield _said(language, "some_cells", len(run.cells), len(info.cells))
    if how_altered(info):
        yield _said(language, "altered")
    if info.mixed:
        yield _said(language, "mixed")


def _facts(run: Run, language: Language) -> Iterator[str | None]:
    info = run.info
    if info.lineage and not info.lineage.project.startswith("/"):  # a folder means nothing to the chat
        yield _name(info.lineage.project, 80)
    yield f"#{info.pull_request}" if info.pull_request else None
    yield _name(info.branch or (info.lineage and info.lineage.branch) or "", 80)
    yield spelled(info.head_commit or info.commit or "")[:8]
    yield _said(language, "dirty") if info.dirty else None
    yield _said(language, "took", duration(run.seconds))


def _in_chinese(run: Run) -> str:
    counts = Counter(findings.kind_of(test) for cell in run.cells for test in cell.tests)
    said = (f"{counts[kind]:,} 个{words}" for kind, words in _CHINESE_COUNTS.items() if counts[kind])
    return "，".join(said) or "没有运行任何测试"


def _lists(run: Run, found: Findings, language: Language) -> dict[str, Sequence[str]]:
    def line(entry: CellTest) -> str:
        return f"{_test(entry.cell, entry.test.id)}: {_cause(entry)}"

    def labelled(entry: CellTest) -> str:
        label = entry.label and findings.label_in_words(entry.label, run.comparison, language)
        return f"{line(entry)} ({label})" if label else line(entry)

    earlier = (card for card in run.withheld if card.quarantined)
    cards = {(card.host, card.vendor, card.device): _said(language, "earlier") for card in earlier}
    cards |= {(card.host, card.vendor, card.device): one_line(card.reason, 120) for card in run.quarantines}
    left_out = [cell for cell in run.info.cells if not cell.due]
    failures = sorted(found.failures, key=lambda entry: not entry.test.step)  # a failed step often explains the rest
    return {
        "quarantined": [f"{place(host, [id_])} {spelled(vendor)}: {why}" for (host, vendor, id_), why in cards.items()],
        "new": [line(entry) for entry in failures if entry.kind == "new"],
        "culprits": [f"{_test(entry.cell, entry.test.id)}: {text}" for entry, text in suspects.culprits(found)],
        "others": [labelled(entry) for entry in failures if entry.kind != "new" and not _is_old(entry)],
        "not_run": [*dict.fromkeys(f"{_name(entry.cell, 80)}: {_cause(entry)}" for entry in found.not_run)],
        "fixed": [_test(each.cell, each.test) for each in run.comparison.changes if each.kind == "fixed"],
        "left_out": [f"{_name(cell.name, 80)}: {findings.why_left_out(cell)}" for cell in left_out],
    }


def _cause(entry: CellTest) -> str:
    test = entry.test
    return one_line(test.message, 120) or (findings.why_not_run(test) if test.outcome == "not_run" else test.outcome)
