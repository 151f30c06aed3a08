"""Combines what the sessions of a cell have covered, as coverage.py would combine their data."""

from collections.abc import Sequence

from accelci.model import CodeCoverage


def percent_covered(measured: Sequence[CodeCoverage]) -> float:
    """A statement or a branch is missed if every session has missed it. No file at all counts as 0."""
    counts = {name: count for each in measured for name, (count, _) in each.files.items()}
    missed = 0
    for name, count in counts.items():
        alike = (each.files[name] for each in measured if name in each.files)
        missed += len(set.intersection(*(set(places.split()) for size, places in alike if size == count)))
    total = sum(counts.values())
    return 100 * (total - missed) / total if total else 100.0 * bool(counts)


def misses_target(percent: float, of: CodeCoverage) -> bool:
    """By coverage.py's rule: rounding never reaches 100."""
    return percent < 100 if of.target == 100 else round(percent, of.precision) < of.target
