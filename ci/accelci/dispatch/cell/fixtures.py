"""The tests around a fixture, which start on one worker in case its set-up leaves a server running there."""

from collections.abc import Iterable, Mapping, Sequence

from accelci.suites.base import Test

_Links = Mapping[str, Iterable[str]]


def fixture_groups(tests: Sequence[Test]) -> list[list[Test]]:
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
    return [group for group in groups if _is_worth_one_lease(group)]


def set_ups_of(tests: Iterable[Test]) -> set[str]:
    return {other for test in tests for other in (*test.requires, *test.cleans_up)}


def _is_worth_one_lease(group: Sequence[Test]) -> bool:
    """With no clean-up to end it, a server is unlikely, and a long download must not hold the widest lease."""
    return any(test.cleans_up for test in group) or len({test.width for test in group}) == 1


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
