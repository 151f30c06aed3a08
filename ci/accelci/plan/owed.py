"""The cells that a fork owes. The base branch decides, so no edit of the workflow can drop one or let its tests off."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache
from pathlib import Path

from accelci.config.settings import NameList, Suite
from accelci.errors import UsageError
from accelci.model import Selection
from accelci.names import NamePatterns
from accelci.plan.cells import Cell, Change, changes_since, with_due
from accelci.plan.trust import TrustedBase

_BY_MAINTAINER = "A maintainer can make such a change from a branch of the repository itself."
_LEAST_STRICT_FIRST = (False, None, True)


def owed_cells(base: TrustedBase, changed: Iterable[str] | None, event: str, labels: Iterable[str]) -> list[Cell]:
    """`changed` has the files from the repository's top, with both names of a rename. With None, they are not known."""
    change = None if changed is None else Change(base.ref, base.top, tuple(sorted(changed)))
    return _owed(base, Selection(event=event, labels=tuple(labels)), (lambda _: change) if change else None)


def owed_by_checkout(base: TrustedBase, selection: Selection) -> dict[str, Cell]:
    """By name. The change is that since the base, whatever `--changed-since` names."""
    change_in = None if selection.changed_since is None else changes_since(base.commit)
    return {cell.name: cell for cell in _owed(base, selection, change_in)}


def _owed(base: TrustedBase, selection: Selection, change_in: Callable[[Path], Change] | None) -> list[Cell]:
    return [cell for cell in with_due(base.cells, selection, base.own_files, change_in) if cell.info.due]


def check_defined(cells: Sequence[Cell], owed: Mapping[str, Cell], ref: str) -> None:
    """The fork's workflow must have each of the cells, and lease a card wherever the base does."""
    forks = {cell.name: cell for cell in cells}
    if missing := [name for name in owed if name not in forks]:
        more = f" and {len(missing) - 1} more" if missing[1:] else ""
        raise UsageError(
            f"the base {ref} asks for the cell {missing[0]}{more}, which this workflow lacks. An untrusted run cannot "
            f"remove or rename a cell. Restore it, or merge the base if the cell is new there. {_BY_MAINTAINER}"
        )
    for name, cell in owed.items():
        if cell.runner.vendor != "cpu" and (key := _newly_without_card(forks[name].suite, cell.suite)):
            raise UsageError(
                f"the cell {name} would run tests with no card that have one in the base {ref}. An untrusted run "
                f"cannot do that. Restore its suite's '{key}'. {_BY_MAINTAINER}"
            )


def check_strict(cells: Sequence[Cell], owed: Mapping[str, Cell], base: TrustedBase) -> None:
    """In those cells, each result that fails the base's must fail the fork's too."""
    added = cache(_added)  # the cells of a suite share its lists
    for cell in (cell for cell in cells if cell.name in owed):
        now, before = cell.suite, base.excusing(cell.name)
        for key in ("mute", "disable"):
            for names in getattr(now, key):
                if name := added(names.patterns, *_holding_for(names, getattr(before, key))):
                    raise UsageError(
                        f"the cell {cell.name} would {key} {name!r}, which the base {base.ref} does not. An untrusted "
                        f"run cannot add to '{key}'. Remove that name, or merge the base. {_BY_MAINTAINER}"
                    )
        for key in ("fail_on_flaky", "fail_on_new_skips"):
            if _LEAST_STRICT_FIRST.index(getattr(now, key)) < _LEAST_STRICT_FIRST.index(getattr(before, key)):
                raise UsageError(
                    f"the cell {cell.name} would pass where it fails in the base {base.ref}. An untrusted run cannot "
                    f"do that. Restore its suite's '{key}'. {_BY_MAINTAINER}"
                )


def _holding_for(names: NameList, lists: Iterable[NameList]) -> list[NamePatterns]:
    return [each.patterns for each in lists if each.model in (None, names.model)]


def _added(names: NamePatterns, *earlier: NamePatterns) -> str | None:
    return min(set(names).difference(*earlier), default=None)


def check_hosted(cells: Sequence[Cell], owed: Mapping[str, Cell], ref: str) -> None:
    for cell in cells:
        if cell.info.lacks_runner and cell.name in owed:
            raise UsageError(
                f"--hosted-only leaves out the cell {cell.name}, which the base {ref} asks for. An untrusted run "
                "cannot do that. Run it without --hosted-only."
            )


def _newly_without_card(now: Suite, before: Suite) -> str | None:
    """The key that takes a card from some test."""
    if now.devices == 0 and before.devices != 0:
        return "devices"
    earlier = _without_card(before)
    spared = (name in earlier and earlier[name] <= others for name, others in _without_card(now).items())
    return None if all(spared) else "widths"


def _without_card(suite: Suite) -> dict[str, set[str]]:
    """Each name whose width is 0, with the wider ones that go before it. The empty name stands for `devices`."""
    found, wider = {}, set[str]()
    for name, width in (*suite.widths.items(), ("", suite.devices)):
        if width == 0:
            found[name] = set(wider)
        else:
            wider.add(name)
    return found
