"""Tests that depend on one another, as CTest's fixtures do, meet through files. So they must run on one host."""

from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass

from accelci.dispatch.cell.selection import SelectedTest


@dataclass(eq=False)
class _Group:
    tests: list[str]
    host: str | None = None


class HostAffinity:
    """Owns the groups of tests that depend on one another, and the host of each group."""

    def __init__(self, entries: Sequence[SelectedTest], hosts_for: Callable[[int], Mapping[str, int]]) -> None:
        """`hosts_for` gives the hosts that can hold a width now, each with its number of devices."""
        self._entries = {entry.test.id: entry for entry in entries if not entry.skip}
        self._hosts_for = hosts_for
        self._groups: dict[str, _Group] = {}
        self._load: Counter[str] = Counter()
        for name, entry in self._entries.items():
            for other in (*entry.test.after, *entry.test.requires, *entry.test.brings):
                if other in self._entries:
                    self._join(name, other)

    def _join(self, *tests: str) -> None:
        groups = (self._groups.setdefault(test, _Group([test])) for test in tests)
        small, large = sorted(groups, key=lambda group: len(group.tests))
        if small is not large:
            large.tests += small.tests
            self._groups.update(dict.fromkeys(small.tests, large))

    def host_of(self, test: str) -> str | None:
        """None where any will do."""
        group = self._groups.get(test)
        if group and group.host is None:
            self._place(group)
        return group.host if group else None

    def _place(self, group: _Group) -> None:
        """On the least loaded host that holds its widest test, or else as many of its widths as any does."""
        widths = sorted({self._entries[test].width for test in group.tests}, reverse=True)
        if hosts := next(filter(None, map(self._hosts_for, widths)), None):
            group.host = min(hosts, key=lambda host: (self._load[host] + len(group.tests)) / max(1, hosts[host]))
            self._load[group.host] += len(group.tests)

    def move(self, test: str, away_from: str, ended: Collection[str]) -> bool:
        """Whether its group now has another host. Once one of them has `ended`, what that made ties the rest."""
        group = self._groups[test]
        if group.host == away_from and not any(other in ended for other in group.tests):
            self._place(group)
        return group.host != away_from and group.host in self._hosts_for(self._entries[test].width)
