"""A bisection's answer, for a terminal."""

import math
from collections.abc import Iterator

from accelci.culprits.answer import Answer
from accelci.report.text import duration, one_line, plural, spelled, table


def percent(confidence: float) -> str:
    """Rounded down, since no search is certain."""
    return f"{min(math.floor(confidence * 1000), 999) / 10}%"


def answer_lines(answer: Answer) -> Iterator[str]:
    rows = [
        (each.candidate, str(each.failed), str(each.passed), one_line("; ".join(dict.fromkeys(each.no_evidence)), 200))
        for each in answer.evidence
    ]
    if rows:
        yield from ("", *table([("TRIED", "FAILED", "PASSED", "NO EVIDENCE"), *rows]), "")
    yield f"{spelled(answer.cell)}  {spelled(answer.test)}{f': {one_line(answer.failure)}' if answer.failure else ''}"
    yield one_line(answer.summary, 2000)
    if answer.command:
        yield f"repeat: {answer.command}"
    sure = f"Confidence {percent(answer.confidence)}. " if answer.confidence else ""
    cost = f"{plural(answer.rounds, 'round')}, {plural(answer.runs, 'trial')}, {duration(answer.card_seconds)}"
    yield f"{sure}{cost} of card time."
