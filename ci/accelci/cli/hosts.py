"""The commands with which the owner of a host sees its runs, ends one, and takes the host out of use."""

import json
import time
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from itertools import groupby
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from accelci.cli import options
from accelci.errors import UsageError
from accelci.report.text import duration, log_safe_json, one_line, place, plural, table

if TYPE_CHECKING:
    from accelci.app.status import Card, HostStatus, LiveRun, Wait

_MOST_PROJECTS = 5


def status(
    host: options.Host = None, as_json: Annotated[bool, Option("--json", help="Print a JSON object.")] = False
) -> None:
    """Show who runs and who waits on a host, its card use and its disk."""
    from accelci.app.devices import host_named
    from accelci.app.status import host_status

    found = host_status(host_named(host))
    print(log_safe_json(json.dumps(asdict(found), indent=2)) if as_json else "\n".join(_status_lines(found)))


def cancel(
    run: Annotated[str, Argument(metavar="ID", help="The run's id, as `status` shows it.")], host: options.Host = None
) -> None:
    """End a live run, wherever it was started. Only its user or root may."""
    from accelci.app.devices import host_named
    from accelci.app.host_control import cancel_run

    print(cancel_run(host_named(host), run))


def drain(
    host: options.Host = None,
    reason: Annotated[str | None, Option(metavar="TEXT", help="Shown to the runs that wait.")] = None,
    wait: Annotated[bool, Option("--wait", help="Return only when no run holds a card.")] = False,
    lift: Annotated[bool, Option("--lift", help="Grant leases again.")] = False,
) -> None:
    """Let running tests end, and grant no new lease until it is lifted."""
    from accelci.app.devices import host_named
    from accelci.app.host_control import await_empty_cards, lift_drain, start_drain

    if lift and (wait or reason):
        raise UsageError("--lift takes neither --wait nor --reason.")
    machine = host_named(host)
    if lift:
        print(lift_drain(machine))
        return
    start_drain(machine, reason, options.say)
    if wait:
        await_empty_cards(machine, options.say, options.warn)


def _status_lines(found: "HostStatus") -> Iterator[str]:
    from rich.filesize import decimal

    if found.drain:
        yield f"{found.host} is {one_line(str(found.drain))}\n"
    header = ("ID", "STATE", "PROJECT", "FOR", "USER", "AGE", "CARDS", "WAITS FOR")
    yield from table([header, *map(_row, found.runs)]) if found.runs else [f"No run is on {found.host}."]
    yield ""
    for use in found.card_use:
        projects = [*use.by_project.items()][:_MOST_PROJECTS]
        most = ", ".join(f"{one_line(name, 60)} {duration(seconds)}" for name, seconds in projects)
        cards = plural(use.cards, f"{one_line(use.vendor)} {'slot' if use.vendor == 'cpu' else 'card'}")
        yield f"Last 7 days: {cards}, {use.share:.1%} in use ({most})"
    parts = ", ".join(f"{kind}s {decimal(size)}" for kind, size in sorted(found.disk.by_kind.items()))
    yield f"Disk: {decimal(found.disk.bytes)}" + (f" ({parts})" if parts else "")
    yield from (f"  not counted: {error}" for error in found.disk.errors)


def _row(run: "LiveRun") -> Sequence[str]:
    purpose = run.reason or (f"#{run.pull_request}" if run.pull_request else run.branch) or "-"
    purpose = one_line(purpose, 50) + (f" ({duration(run.until - time.time())} left)" if run.until else "")
    age, waits = "-" if run.age_seconds is None else duration(run.age_seconds), "; ".join(map(_wish, run.waits_for))
    cards = _cards(run.cards) + "".join(f" (node {node.rank} of {node.count})" for node in run.nodes)
    return run.id, run.state, one_line(run.project or "-", 50), purpose, run.user or "-", age, cards, waits


def _cards(cards: Sequence["Card"]) -> str:
    by_vendor = groupby(cards, lambda card: card.vendor)
    return " ".join(place(vendor, [card.id for card in alike]) for vendor, alike in by_vendor) or "-"


def _wish(wait: "Wait") -> str:
    if wait.kind != "lease":
        return "the drain to be lifted" if wait.kind == "drain" else f"{_cards(wait.among)}, in use outside accelci"
    wanted = [f"{wait.count} of {_cards(wait.among)}"] * bool(wait.count) + [f"the lock {name}" for name in wait.locks]
    wanted += [f"as many on {plural(wait.nodes - 1, 'other host')}"] * (wait.nodes > 1)
    return " and ".join(wanted) + (f", held by {', '.join(wait.held_by)}" if wait.held_by else "")
