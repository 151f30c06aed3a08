"""Whether a run would use a host and its cards: the requirements of runners and suites, and the runner's `probe`."""

from collections.abc import Generator, Iterator, Sequence
from typing import Any

from accelci.app.devices import devices_on
from accelci.app.doctor.findings import Finding
from accelci.app.doctor.scratch_run import EmptyCell, cause_of, failure_of, never_started, scratch_run
from accelci.causes import Why
from accelci.config.settings import Requires, Runner
from accelci.hosts.base import Host
from accelci.plan.cells import Cell
from accelci.vendors.requirements import requirements_of

_PROBE_SECONDS = 180  # a probe has 120


def check_requirements(
    runner: Runner, cells: Sequence[Cell], on_last_host: Sequence[Cell]
) -> Generator[Finding, None, tuple[list[Cell], set[int] | None]]:
    """Returns the cells that can run here and, if any has requirements, their cards."""
    needs = [_needs_of(cell) for cell in cells]
    if not any(map(_has_requirements, cells)):
        return list(cells), None
    distinct = [each for number, each in enumerate(needs) if each not in needs[:number]]
    run = scratch_run([EmptyCell(runner, {"devices": 0, **each}) for each in distinct])
    results = [run.cells[distinct.index(each)] for each in needs]
    if broken := [each for each in results if each.verdict != "passed" and not cause_of(each, Why.HOST_UNFIT)]:
        yield never_started(broken[0])
        return [], None
    fitting = [cell for cell, result in zip(cells, results, strict=True) if result.verdict == "passed"]
    if met := [cell.name for cell in fitting if _has_requirements(cell)]:
        yield Finding("ok", "requires", f"met for {', '.join(met)}")
    for cell, result in zip(cells, results, strict=True):
        if unfit := cause_of(result, Why.HOST_UNFIT):
            why = unfit.facts["lack"]
            remedy = "Install what it needs, add a host that has it, or change the suite's or the runner's `requires`."
            if cell in on_last_host:
                yield Finding("problem", "requires", f"{cell.name} can run on none of its hosts. Here {why}", remedy)
            else:
                yield Finding("note", "requires", f"{cell.name} passes this host over: {why}", remedy)
    yield from (
        Finding("note", "requires", str(unchecked), "See docs/kubernetes.md.")
        for warning in run.warning_causes.values()
        for unchecked in warning.find(Why.REQUIREMENT_UNCHECKED)
    )
    return fitting, {device for cards in run.cards for device in cards.devices}


def _has_requirements(cell: Cell) -> bool:
    return bool(cell.suite.memory) or any(each != Requires() for each in requirements_of(cell.runner, cell.suite))


def _needs_of(cell: Cell) -> dict[str, Any]:
    """A suite's variables can choose among the toolkits of an image."""
    suite = cell.suite
    toolkit = any(each.toolkit or each.cann or each.neuware for each in requirements_of(cell.runner, suite))
    return {"requires": suite.requires, "memory": suite.memory, "env": suite.env if toolkit else {}}


def probe_cards(host: Host, runner: Runner, memory: int | None) -> Iterator[Finding]:
    """Each free card on a lease of its own. At low priority, so that no other run is asked to give a card up."""
    inventory = devices_on(host, [runner])
    yield from (Finding("problem", "probe", str(error)) for error in inventory.errors)
    rows = inventory.devices
    missed = {row.id: f"it is {row.state}" for row in rows if row.state != "free"}
    free = [row.id for row in rows if row.state == "free"]
    parts = [EmptyCell(runner.model_copy(update={"devices": (card,)}), {"memory": memory}) for card in free]
    results = scratch_run(parts, seconds=_PROBE_SECONDS, low_priority=True).cells if parts else ()
    failed = {card: cell for card, cell in zip(free, results, strict=True) if cell.verdict != "passed"}
    if passed := [card for card in free if card not in failed]:
        yield Finding("ok", "probe", f"it passes on device{'s' * (len(passed) > 1)} {', '.join(map(str, passed))}")
    for card, cell in failed.items():
        if not (cause := cause_of(cell, Why.CARD_FAILED_PROBE)):
            missed[card] = failure_of(cell)
            continue
        where = f" --host {host.address}" * host.remote
        remedy = f"Keep runs off it: accelci quarantine {card} --vendor {runner.vendor}{where} --reason probe"
        if not passed:
            remedy = "It passes on no card, so check the `probe` itself. Here it has none of a suite's `requirements`."
        yield Finding("problem", "probe", f"device {card}: {cause.facts['output']}", remedy)
    for card, why in sorted(missed.items()):
        yield Finding("note", "probe", f"device {card} was not probed: {why}", "Run doctor again once it is free.")
