"""Listing a cell's tests. What pytest collects can depend on the devices, so a narrow listing must prove itself."""

from collections.abc import Callable
from typing import TypeVar

from accelci import events
from accelci.causes import Cause, Why
from accelci.dispatch.cell.steps import CellStopped, Phase, StepRunner
from accelci.dispatch.jobs import ListAsWider, ListTests, Step
from accelci.dispatch.state import RunState
from accelci.dispatch.worker.cell_targets import CellTargets
from accelci.dispatch.worker.pool import WorkerPool
from accelci.plan.cells import Cell
from accelci.results.verdict import OTHER_TESTS
from accelci.suites.base import Kind, Listing

_T = TypeVar("_T")

_WIDEST_HOST = 16  # devices that a host which is down is taken to have


class TestLister:
    """Owns the choice of the lease on which a cell is listed, and decides whether that listing is whole."""

    def __init__(
        self, run: RunState, cell: Cell, kind: Kind, targets: CellTargets, steps: StepRunner, pool: WorkerPool
    ) -> None:
        self._run, self._cell, self._kind = run, cell, kind
        self._targets, self._steps, self._pool = targets, steps, pool
        self._width = 0  # of the latest lease

    def list(self) -> Phase[Listing | None]:
        if self._kind.listing == "known":
            return self._kind.known()
        if self._kind.listing == "widest" and self._cell.runner.vendor != "cpu":
            return (yield from self._list_on_cards())
        # Slots are only numbers, so there is no need to hold them.
        widest = max(self._targets.all, key=lambda target: target.eligible.widest)
        shown = widest.eligible.reach.devices if self._kind.listing == "widest" else ()
        self._pool.prewarm((), self._pool.prewarmed.early_slots(widest.host))
        return (yield from self._steps.run(ListTests(), [None], shown=shown))[None]

    def _list_on_cards(self) -> Phase[Listing | None]:
        targets, may_be_narrow = self._targets, True

        def is_needless_wait() -> bool:
            return may_be_narrow and self._is_in_use()

        while targets.listing_width() == targets.widest and not targets.host_down:
            if not is_needless_wait():
                if listings := (yield from self._run_step(ListTests(), unless=is_needless_wait)):
                    return listings[None]
            elif narrow := (yield from self._run_step(ListAsWider(targets.widest, beyond_doubt=True), width=1)):
                if isinstance(found := narrow[None], Listing):
                    return found
                may_be_narrow = False
                self._run.notify("info", Why.LISTING_WAITS(found, cell=self._cell.name))
        widest = max(targets.widest, _WIDEST_HOST if targets.host_down else 0)
        wider = yield from self._on_any_cards(
            ListAsWider(widest, beyond_doubt=targets.listing_width() < targets.widest)
        )
        if isinstance(wider, Listing) and widest == targets.widest:
            return wider
        listing = yield from self._on_any_cards(ListTests())
        if not listing or listing.why_plain or self._steps.failures or self._width == widest:
            return listing
        if doubt := _doubt(listing, wider):
            problems = targets.card_problems() or targets.problems() or [Why.NO_ROOM()]
            why = Why.NARROW_LISTING(doubt, *problems, cell=self._cell.name, width=self._width, widest=widest)
            self._run.emit(
                events.PassedOver(
                    cell=self._cell.name,
                    tests=(OTHER_TESTS,),
                    outcome="not_run",
                    reason="machine",
                    message=str(why),
                    cause=why,
                )
            )
        return listing

    def _is_in_use(self) -> bool:
        """Whether the full width would mean waiting for a test, or for another run."""
        targets = self._targets
        wide = (target for target in targets.all if target.eligible.widest == targets.widest)
        return targets.widest > 1 and all(
            not target.queued and self._run.scheduler.is_in_use(target.host, target.eligible.reach) for target in wide
        )

    def _on_any_cards(self, step: Step[_T]) -> Phase[_T]:
        while self._targets.listing_width():
            if results := (yield from self._run_step(step)):
                return results[None]
        raise CellStopped("machine", Why.NO_USABLE_CARD(*self._targets.card_problems() or self._targets.problems()))

    def _run_step(
        self, step: Step[_T], width: int | None = None, unless: Callable[[], bool] = lambda: False
    ) -> Phase[dict[None, _T]]:
        """By default on the widest lease that can be had. It has no result if that changes while it waits."""
        widest = self._targets.listing_width()
        self._width = width or widest

        def outdated() -> bool:
            return self._targets.listing_width() != widest or unless()

        return (yield from self._steps.run(step, [None], width=self._width, outdated=outdated))


def _doubt(listing: Listing, wider: Listing | Cause) -> Cause | None:
    if isinstance(wider, Cause):
        return wider
    if wider.why_plain:  # then it has no tests to compare
        return Why.WIDER_LISTING_FAILED()
    listed = {test.id for test in listing.tests}
    return next((Why.WIDER_HOST_DOWN(test=test.id) for test in wider.tests if test.id not in listed), None)
