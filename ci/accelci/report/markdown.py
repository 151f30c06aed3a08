"""A run in GitHub's Markdown, for the comment, the check run and the job summary.

Users' text goes only into code, where no markup, mention or link is live.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import TypeVar
from urllib.parse import quote

from accelci.model import Attempt, CellInfo, CellResult, Change, MetricStep, MetricTrend, Quarantine, Run, Verdict
from accelci.report import findings, metrics, suspects
from accelci.report.findings import CAUSES_IN_FULL, LISTED, NEVER_GROUPED, SAME_CAUSE_LISTED, CellTest, Findings
from accelci.report.selection import selection_in_words, selections_of
from accelci.report.text import duration, one_line, place, plural, printable, spelled
from accelci.results.folder import RunFolder
from accelci.results.warnings import WarningGroup, warning_groups

# Parsers stop counting backticks somewhere, so no run of them may call for a very long delimiter.
_LONG_RUN = re.compile(r"`{16}(?=`)")
_BACKTICKS = re.compile(r"`+")
_MISSING = " [{:,} more characters]"
_Item = TypeVar("_Item")

_ICONS: dict[Verdict, str] = {"passed": "✅", "failed": "❌", "inconclusive": "⚠️", "cancelled": "⚠️"}
_MOST_ROWS = 256
_HOSTS_NAMED = 3
_MESSAGE_BYTES = 1_000
_EXCERPT_LINES = 25
_EXCERPT_BYTES = 2_500
_COMMAND_BYTES = 2_000
_LAST_LINE_BYTES = 100


def size(text: str) -> int:
    return len(text.encode(errors="backslashreplace"))


def within_bytes(text: str, limit: int) -> str:
    """Its head, and how much is missing. GitHub counts its limits in bytes."""
    if size(text) <= limit:
        return text
    room = limit - size(_MISSING.format(len(text)))
    head = text[:room].encode(errors="backslashreplace")[:room].decode(errors="ignore")
    return head + _MISSING.format(len(text) - len(head))


def _fenced(text: str, shortest: int) -> tuple[str, str]:
    text = _LONG_RUN.sub(r"\g<0> ", text)
    return text, "`" * max([shortest, *(len(run) + 1 for run in _BACKTICKS.findall(text))])


def code(text: str, limit: int = 400) -> str:
    """On one line."""
    text, fence = _fenced(within_bytes(spelled(text), limit).strip() or " ", 1)
    return f"{fence} {text} {fence}" if len(fence) > 1 else f"`{text}`"


def table_code(text: str, limit: int = 400) -> str:
    """A table is split into cells before its code is found."""
    return code(text, limit).replace("|", r"\|")


def block(text: str, language: str = "text") -> str:
    text, fence = _fenced(printable(text), 3)
    return f"{fence}{language}\n{text}\n{fence}"


def link_to(words: str, url: str) -> str:
    return f"[{words}]({quote(url, safe=':/?#@!$&*+,;=%~', errors='replace')})"


def as_markdown(run: Run, folder: RunFolder, *, commit: str | None, link: str | None, most_bytes: int) -> str:
    """Each part is cut by whole items, and says how many are missing."""
    found = findings.findings_of(run)
    head = _head(run, commit, link)
    room = most_bytes - size(head)
    in_brief = partial(_in_brief, run)
    now_skipped = [change for change in run.comparison.changes if change.kind == "now_skipped"]
    small = room // 16
    steps = [(trend, step) for trend in run.comparison.trends for step in trend.steps]
    chosen = selections_of(run)
    rest = [
        _list("Causes, by bisection", suspects.culprits(found), _with_note, small),
        _metrics(run, 2 * small),
        _list("Steps in the history of metrics", steps, _stepped, small // 2),
        _list("Suites that wait", findings.waiting_suites(run.info), _with_trigger, small),
        _list("Selection", [f"{code(cell)}: {selection_in_words(each, code)}" for cell, each in chosen], str, small),
        _list("Not run", findings.by_reason(found.not_run), _with_reason, small, len),
        _list("Sick cards, now quarantined", run.quarantines, _quarantined, small),
        _list("Flaky: passed on a retry", found.flaky, in_brief, small),
        _list(suspects.ORDER_TITLE, suspects.order_commands(run.info, found), _with_note, small),
        _list("Muted failures", found.muted, in_brief, small),
        _list("Used to run, now skipped", now_skipped, _with_excuse, small),
        _list("New warnings from the tests", [each for each in warning_groups(run) if each.new_in], _warned, small),
        _list("Warnings", run.warnings, lambda warning: code(one_line(warning, 1000), 1000), small),
    ]
    matrix = _matrix(run, room // 4)
    failures = _failures(run, folder, found, room - sum(size(part) + 2 for part in [matrix, *rest]) - 4)
    return "\n\n".join(filter(None, [head, matrix, failures, *rest]))


def _excerpt(attempt: Attempt, folder: RunFolder) -> str:
    """The end of its traceback, or else of its log."""
    text = findings.details_of(attempt) or findings.own_output(attempt, folder)
    lines = [line.rstrip() for line in printable(text).split("\n") if line.strip()]
    kept = [within_bytes(line, 400) for line in lines[-_EXCERPT_LINES:]]
    while sum(map(size, kept)) > _EXCERPT_BYTES:
        del kept[0]
    earlier = len(lines) - len(kept)
    count = f"{earlier:,} earlier lines" if findings.details_of(attempt) else "earlier lines"
    return "\n".join([f"[{count} left out]", *kept] if earlier else kept)


def _head(run: Run, commit: str | None, link: str | None) -> str:
    facts = [findings.run_in_words(run), f"took {duration(run.seconds)}"]
    facts += [f"commit {code(commit[:12])}"] if commit else []
    facts += [link_to("full report", link)] if link else []
    return f"## {_ICONS[run.verdict]} accelci {code(run.info.workflow)}: {run.verdict}\n\n{' · '.join(facts)}"


def _fitting(texts: Iterator[str], room: int) -> list[str]:
    kept = []
    for text in texts:
        room -= size(text) + 2
        if room < _LAST_LINE_BYTES:
            break
        kept.append(text)
    return kept


def _list(
    title: str,
    items: Sequence[_Item],
    line: Callable[[_Item], str],
    room: int,
    weight: Callable[[_Item], int] = lambda _: 1,
) -> str:
    if not items:
        return ""
    lines = _fitting((f"- {line(item)}" for item in items[:LISTED]), room - size(title))
    more = sum(map(weight, items[len(lines) :]))
    return "\n".join([f"### {title}\n", *lines, *([f"- and {more:,} more"] if more else [])])


def _matrix(run: Run, room: int) -> str:
    def rows() -> Iterator[str]:
        for cell in sorted(run.cells, key=lambda cell: cell.verdict == "passed"):
            result = f"{_ICONS[cell.verdict]} {cell.verdict}"
            yield f"| {table_code(cell.name)} | {result} | {findings.cell_in_words(cell)} | {_hardware(cell)} |"
        for info in left_out:
            yield f"| {table_code(info.name)} | left out | {table_code(findings.why_left_out(info))} | |"

    left_out = [cell for cell in run.info.cells if not cell.due and not cell.waits]
    header = "| Cell | Result | Tests | Ran on |\n|---|---|---|---|"
    kept = _fitting(rows(), room - size(header))[:_MOST_ROWS]
    more = len(run.cells) + len(left_out) - len(kept)
    return "\n".join([header, *kept, *([f"\nand {plural(more, 'more cell')}"] if more else [])]) if kept or more else ""


def _metrics(run: Run, room: int) -> str:
    def line(row: metrics.Row) -> str:
        verdict = f"**{row.verdict}**" if row.verdict == "worse" else row.verdict
        verdict += f": {table_code(row.note)}" if row.note else ""
        names = f"{table_code(row.metric)} | {table_code(row.test)} in {table_code(row.cell)}"
        return f"| {names} | {verdict} | {row.change} | {row.interval} | {row.pairs} |"

    title = f"### Metrics, against {code(metrics.base_of(run))}\n"
    head = f"{title}\n| Metric | Test | Verdict | Change | 90% interval | Pairs |\n|---|---|---|---|---|---|"
    kept = _fitting(map(line, metrics.rows_of(run)), room - size(head))[:_MOST_ROWS]
    more = len(run.comparison.metrics) - len(kept)
    return "\n".join([head, *kept, *([f"\nand {more:,} more"] if more else [])]) if kept or more else ""


def _stepped(found: tuple[MetricTrend, MetricStep]) -> str:
    trend, step = found
    model = f" on {code(trend.model)}" if trend.model else ""
    return f"{code(trend.metric)} of {_named(trend.cell, trend.test)}{model}: {code(metrics.step_in_words(step))}"


def _hardware(cell: CellResult) -> str:
    used: dict[str, set[int]] = defaultdict(set)
    for attempt in (attempt for test in cell.tests for attempt in test.attempts if attempt.host):
        for each in attempt.places:
            used[each.host].update(each.devices)
    hosts = [
        table_code(f"{place(host, devices)} {cell.versions.get(host, {}).get('model', '')}", 120)
        for host, devices in sorted(used.items())[:_HOSTS_NAMED]
    ]
    return ", ".join(hosts) + (f" and {len(used) - len(hosts):,} more" if len(used) > len(hosts) else "")


def _named(cell: str, test: str) -> str:
    return f"{code(test)} in {code(cell)}"


def _with_note(note: suspects.Note) -> str:
    return f"{_named(note.entry.cell, note.entry.test.id)}: {code(note.text, _COMMAND_BYTES)}"


def _with_trigger(cell: CellInfo) -> str:
    events = [f"the event {code(event, 100)}" for event in cell.awaited_events]
    labels = [f"the label {code(label, 200)}" for label in cell.awaited_labels]
    return f"{code(cell.suite)} waits for {' or '.join([*events, *labels][:LISTED])}"


def _with_excuse(change: Change) -> str:
    return ": ".join(filter(None, [_named(change.cell, change.test), findings.excuse_in_words(change)]))


def _warned(group: WarningGroup) -> str:
    return f"{code(one_line(f'{group.first.category}: {group.first.message}'))}: {findings.warning_in_words(group)}"


def _quarantined(card: Quarantine) -> str:
    return f"{code(f'{place(card.host, [card.device])} {card.vendor}')}: {code(one_line(card.reason))}"


def _with_reason(group: Sequence[CellTest]) -> str:
    first = group[0].test
    cells = list(dict.fromkeys(entry.cell for entry in group))
    who = ", ".join(map(code, cells)) if len(cells) <= 3 else plural(len(cells), "cell")
    if not all(entry.test.step for entry in group):
        who = f"{code(first.id) if len(group) == 1 else plural(len(group), 'test')} in {who}"
    label = "**machine** " if first.reason == "machine" else ""
    return f"{label}{who}: {code(one_line(first.message, 600), 800) if first.message else findings.why_not_run(first)}"


def _failures(run: Run, folder: RunFolder, found: Findings, room: int) -> str:
    if not (failures := found.failures):
        return ""
    title = f"### {plural(len(failures), 'failure')}\n\n"
    if run.comparison.baseline:
        title += f"{findings.label_counts_in_words(found)}. {code(findings.baseline_in_words(run))}"
    else:
        title += "There is no baseline, so new failures cannot be told from old ones."
    causes = [[entry] for entry in failures] if len(failures) <= NEVER_GROUPED else findings.by_cause(failures)
    # What was failing before is the least news.
    causes.sort(key=lambda group: (not group[0].test.step, all(entry.kind == "already_failing" for entry in group)))
    brief = room // 6
    full = _fitting((_in_full(run, folder, group) for group in causes[:CAUSES_IN_FULL]), room - size(title) - brief)
    others = [entry for group in causes[len(full) :] for entry in group]
    return "\n\n".join(filter(None, [title, *full, _list("Further failures", others, partial(_in_brief, run), brief)]))


def _labelled(run: Run, entry: CellTest) -> str:
    name = _named(entry.cell, entry.test.id)
    if entry.label is None or entry.kind == "unknown":
        return name
    wording = findings.label_in_words(entry.label, run.comparison)
    return f"**{wording.name}** {name}" + (f" ({code(wording.evidence)})" if wording.evidence else "")


def _in_brief(run: Run, entry: CellTest) -> str:
    return f"{_labelled(run, entry)}: {code(one_line(entry.test.message, 160) or entry.test.outcome)}"


def _in_full(run: Run, folder: RunFolder, group: list[CellTest]) -> str:
    first, *same = group
    test = first.test
    message = within_bytes(printable(test.message).strip() or test.outcome, _MESSAGE_BYTES)
    parts, folded = [_labelled(run, first), block(message)], []
    if failed := findings.failed_attempts(test):
        folded.append(code(findings.attempt_in_words(failed[-1])))
        if (excerpt := _excerpt(failed[-1], folder)) and excerpt != message:
            folded.append(block(excerpt))
    command = findings.repeat_command(run.info, first.cell, test)
    if command and size(command) <= _COMMAND_BYTES:
        folded.append(block(command, "sh"))
    if same:
        parts.append(f"{len(same):,} more with this cause:")
        more = [f"- and {len(same) - SAME_CAUSE_LISTED:,} more"] if len(same) > SAME_CAUSE_LISTED else []
        parts.append("\n".join([*(f"- {_labelled(run, entry)}" for entry in same[:SAME_CAUSE_LISTED]), *more]))
    if folded:
        parts += ["<details><summary>Where it failed, and how to repeat it</summary>", *folded, "</details>"]
    return "\n\n".join(parts)
