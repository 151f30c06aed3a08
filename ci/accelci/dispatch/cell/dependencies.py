"""Tests that depend on one another, as those around CTest's fixtures do, and so must share a host or a worker."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass

from accelci.dispatch.cell.selection import SelectedTest
from accelci.suites.base import Test

_Links = Mapping[str, Iterable[str]]


@dataclass(eq=False)
class _Group:
    """Tests that must run on one host."""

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

    def is_tied(self, test: str, ended: Collection[str]) -> bool:
        """Whether it needs what another test has made on its host."""
        return test in self._groups and any(other in ended for other in self._groups[test].tests)

    def lose_files(self, host: str, ended: Collection[str]) -> None:
        """The host has a new copy of the source. The groups that had begun in the old one can run nowhere."""
        for group in set(self._groups.values()):
            if group.host == host and self.is_tied(group.tests[0], ended):
                group.host = f"{host} before it was lost"

    def move(self, test: str, away_from: str, ended: Collection[str]) -> bool:
        """Whether its group now has another host. Once one of them has `ended`, what that made ties the rest."""
        group = self._groups[test]
        if group.host == away_from and not self.is_tied(test, ended):
            self._place(group)
        return group.host != away_from and group.host in self._hosts_for(self._entries[test].width)


def fixture_groups(tests: Sequence[Test], width_of: Callable[[str], int]) -> list[list[Test]]:
    """Each in an order that can run, with its set-ups as early as they may be."""
    if not (set_ups := set_ups_of(tests)):
        return []
    by_id = {test.id: test for test in tests}
    served_by = {t.id: [other for other in (*t.requires, *t.cleans_up) if other in by_id] for t in tests}
    earlier = {t.id: [*served_by[t.id], *(other for other in t.after if other in by_id)] for t in tests}
    sharing = _reversed(served_by)
    # A worker cannot wait for a test that in turn waits for one of its own, so that test joins the group.
    waits = {name: [*earlier[name], *sharing[name]] for name in by_id}
    awaited_by = _reversed(waits)
    places = {name: (name not in set_ups, place) for place, name in enumerate(by_id)}
    groups, grouped = [], set[str]()
    for first in by_id:
        if first in set_ups and first not in grouped:
            members = _reachable(first, waits) & _reachable(first, awaited_by)
            grouped |= members
            groups.append([by_id[name] for name in _in_order(sorted(members, key=places.__getitem__), earlier)])
    # With no clean-up to end it, a server is unlikely, and a long download must not hold the widest lease.
    return [each for each in groups if any(t.cleans_up for t in each) or len({width_of(t.id) for t in each}) == 1]


def set_ups_of(tests: Iterable[Test]) -> set[str]:
    return {other for test in tests for other in (*test.requires, *test.cleans_up)}


def _reversed(links: _Links) -> dict[str, list[str]]:
    back: dict[str, list[str]] = {name: [] for name in links}
    for name, others in links.items():
        for other in others:
            back[other].append(name)
    return back


def _reachable(start: str, links: _Links) -> set[str]:
    found, queue = {start}, [start]
    for name in queue:
        new = set(links[name]) - found
        found |= new
        queue += new
    return found


def _in_order(names: Sequence[str], earlier: _Links) -> list[str]:
    """As given, but each after those of them that it waits for. CTest refuses to list a cycle."""
    unseen, ordered = set(names), []
    path = [("", iter(names))]
    while path:
        name, before = path[-1]
        if (other := next(filter(unseen.__contains__, before), None)) is None:
            ordered.append(name)
            path.pop()
        else:
            unseen.remove(other)
            path.append((other, iter(earlier[other])))
    return ordered[:-1]
