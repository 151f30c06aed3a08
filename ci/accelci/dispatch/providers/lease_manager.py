"""A run's use of one host's lock folder: its own records, and watching those of other runs."""

import contextlib
import logging
import os
import signal
import threading
import time
from collections.abc import Callable, Collection, Sequence

from accelci.agent.wire import PING_SECONDS, Message
from accelci.causes import Why
from accelci.cleanup.reaper import reap
from accelci.dispatch import messages
from accelci.dispatch.health.monitor import CardMonitor
from accelci.dispatch.messages import HostSurveyed
from accelci.dispatch.providers.base import RunContext
from accelci.errors import MachineError, Unplaceable
from accelci.hosts.base import Host, HostLost
from accelci.hosts.devices import quarantines_in
from accelci.hosts.drain import Drain, drain_in
from accelci.hosts.locks import LockFolder, Record, RecordHolder, user_on
from accelci.hosts.usage import UsageMeter
from accelci.protocol.client import Stopped
from accelci.scheduler.resources import chip_of, id_of, share_of_chip, vendor_of
from accelci.scheduler.shapes import Claim, HostView

_log = logging.getLogger(__name__)

_SURVEY_SECONDS, _REMOTE_SURVEY_SECONDS = 0.2, 1.0
_REAP_AGAIN_SECONDS = 10.0
_USAGE_SECONDS = 60.0  # so much card time goes uncounted if the run is killed


class LeaseManager:
    """Owns a run's records on one host, and keeps them alive. Surveys the host, and reaps what dead runs left there.

    Any thread may use it. What it posts during a call reaches the loop before what that thread posts next.
    """

    def __init__(self, host: Host, run: RunContext, on_survey: Callable[[HostSurveyed], None]) -> None:
        self.host, self._tags, self._on_survey, self._post = host, run.tags, on_survey, run.post
        self.drain: Drain | None = None  # at the last survey
        self.monitors: dict[str, CardMonitor] = {}  # by vendor
        self._folder = LockFolder(host)
        self._note: Message = {**run.options.about, "run": run.id, "user": user_on(host), "pid": os.getpid()}
        self._usage, self._usage_logged = UsageMeter(), time.monotonic()
        self._cancelled = False
        self._taken: list[str] = []  # by other runs, at the last survey
        self._busy: list[str] = []  # as its record says
        self._cores = 0
        self._run_record: RecordHolder | None = None
        self._holds: set[RecordHolder] = set()
        self._exclusive: RecordHolder | None = None  # the lease of this run that keeps other work off the host
        self._admitted: dict[str, str] = {}  # by tag, the first chip of each lease that is in use
        self._wanted: frozenset[Claim] = frozenset()
        self._posted: dict[Claim, RecordHolder] = {}
        self._reaping: set[str] = set()
        self._stuck: dict[str, tuple[frozenset[str], str]] = {}  # by tag: its resources, and what would not die
        self._last: HostSurveyed | None = None
        self._surveying = threading.Lock()
        self._wake = threading.Event()
        self._closing = threading.Event()
        self._watcher = threading.Thread(target=self._watch, daemon=True)

    @property
    def is_open(self) -> bool:
        return self._watcher.ident is not None

    def open(self, note: Message, cores: int) -> None:
        """Raises MachineError. The first survey is posted before this returns."""
        self._note, self._cores = self._note | note, cores
        self._run_record = self._folder.hold("leases", self._tags.run, (), self._note, whole_run=True)
        self.survey()
        self._watcher.start()
        for job in (self._send_heartbeats, self._refresh_monitors):
            threading.Thread(target=job, daemon=True).start()

    def close(self, *, clean: bool) -> None:
        """Unless `clean`, the run's record stays, and tells the next run what to clear away."""
        self._closing.set()
        self._wake.set()
        if self.is_open:
            self._watcher.join(1)
            self._log_usage()
        if self._run_record and clean:
            self._run_record.release()
        elif self._run_record:
            self._run_record.abandon()

    def check_host(self) -> None:
        """Posts its loss, if it is lost."""
        try:
            self.host.check()
            if self.host.remote and self._run_record and not self._run_record.alive and not self._closing.is_set():
                raise HostLost(f"{self.host.name} was lost: it heard nothing from this run for too long")
        except HostLost as lost:
            self._post(messages.HostLost(self.host.name, lost.cause))

    # This run's leases.

    def take(
        self,
        resources: Collection[str],
        cell: str,
        *,
        extends: RecordHolder | None = None,
        ports: bool = True,
        node: messages.NodePlace | None = None,
    ) -> RecordHolder | None:
        """All or nothing. `extends` is the record of the lease whose processes will use these resources too."""
        note = {**self._note, "cell": cell, "since": time.time()} | ({"extends": extends.tag} if extends else {})
        if node:
            note |= {"node": node.rank, "nodes": node.count}
            resources = [*resources, f"ports:{node.port_block}"]
        if record := self._folder.hold("leases", self._tags.new(), resources, note, ports=ports):
            self._holds.add(record)
            if devices := [*filter(Record.is_device, resources)]:
                self._usage.hold(record, vendor_of(devices[0]), sum(map(share_of_chip, devices)))
        return record

    def admits(
        self, record: RecordHolder, monitor: CardMonitor, names: Sequence[str], stop: threading.Event, *, static: bool
    ) -> bool:
        """Whether a new lease's cards are fit for use. Outside use shows only on a chip where no other slice runs."""
        chip, shared = chip_of(names[0]), static
        if chip != names[0] and not static:
            others = (other for other in self._folder.survey(but_run=self._tags.run) if other.kind == "leases")
            theirs = (chip_of(name) for other in others for name in other.resources)
            shared = chip in theirs or chip in self._admitted.copy().values()

        def pause(seconds: float) -> None:
            if stop.wait(seconds):
                raise Stopped

        if admitted := monitor.admits([*map(id_of, names)], shared=shared, pause=pause):
            self._admitted[record.tag] = chip
        return admitted

    def take_host(self, record: RecordHolder, patience: float, stop: threading.Event) -> None:
        """Every run then treats the host as drained. Raises MachineError if other leases keep their cards too long."""
        record.add_note({"exclusive": True})
        self._exclusive, deadline = record, time.monotonic() + patience
        self.survey()
        while not stop.wait(_REMOTE_SURVEY_SECONDS):  # first, for the leases that were being taken
            others = (each for each in self._folder.survey() if each.kind == "leases" and each.tag != record.tag)
            if not (holder := next((each.holder for each in others if each.alive and each.devices), None)):
                return
            self._post(messages.Noticed("info", f"pairs wait until {holder} has left {self.host.name}"))
            if time.monotonic() > deadline:
                raise Unplaceable(f"the suite is `exclusive`, and {holder} has not left {self.host.name} in time")
        raise Stopped

    def give_back(self, record: RecordHolder, survivors: str | None) -> None:
        self._holds.discard(record)
        self._usage.release(record)
        if self._admitted.pop(record.tag, None):
            self._note_leased(record.resources)
        if survivors:
            self._stuck[record.tag] = record.resources, survivors
            record.abandon()
        elif record.alive:
            record.release()
        else:
            record.abandon()
            with contextlib.suppress(MachineError):
                self._folder.forget("leases", record.tag)

    def _note_leased(self, resources: Collection[str]) -> None:
        devices = [*filter(Record.is_device, resources)]
        for vendor, monitor in self.monitors.items():
            monitor.note_leased(id_of(name) for name in devices if vendor_of(name) == vendor)

    def _log_usage(self) -> None:
        self._usage_logged, entry = time.monotonic(), {"at": time.time(), "project": self._note.get("project", "?")}
        if used := self._usage.take():
            cards = {vendor: self.monitors[vendor].count for vendor in used}
            entries = [{**entry, "vendor": name, "cards": cards[name], "seconds": used[name]} for name in used]
            with contextlib.suppress(MachineError):  # no run fails for its statistics
                self._folder.log_usage(entries)

    def _send_heartbeats(self) -> None:
        while not self._closing.wait(PING_SECONDS):
            for hold in filter(None, [self._run_record, *self._holds, *self._posted.copy().values()]):
                hold.beat()

    # Other runs, and the cards.

    def post_claims(self, claims: frozenset[Claim]) -> None:
        self._wanted = claims
        self._wake.set()

    def forget_survey(self) -> None:
        """The next one is then posted even if nothing has changed."""
        self._last = None

    def survey(self) -> None:
        """Looks now, and posts what it sees if that is new."""
        with self._surveying:
            if (survey := self._look()) != self._last:
                self._last = survey
                self._on_survey(survey)

    def _refresh_monitors(self) -> None:
        while not self._closing.wait(1):
            for monitor in () if self.drain else self.monitors.values():  # its driver may be gone for a while
                with contextlib.suppress(MachineError):  # the next lease will meet it too, and say so
                    monitor.refresh()

    def _watch(self) -> None:
        try:
            while not self._closing.is_set():
                self._write_claims()
                self.survey()
                if time.monotonic() > self._usage_logged + _USAGE_SECONDS:
                    self._log_usage()
                if self._run_record and not self._run_record.alive:
                    self.check_host()
                self._wake.wait(_REMOTE_SURVEY_SECONDS if self.host.remote else _SURVEY_SECONDS)
                self._wake.clear()
        except MachineError as error:
            self._post(messages.HostLost(self.host.name, error.cause))
        finally:
            for hold in self._posted.values():
                hold.release()

    def _write_claims(self) -> None:
        wanted = self._wanted
        for claim in wanted - self._posted.keys():
            note = {**self._note, "since": claim.since, "held": claim.held, "count": claim.count}
            note["low_priority"] = claim.low_priority
            note |= {"nodes": claim.nodes, "held_up": claim.held_up} if claim.nodes > 1 else {}
            if hold := self._folder.hold("claims", self._tags.new(), claim.candidates | claim.locks, note):
                self._posted[claim] = hold
        for claim in [claim for claim, hold in self._posted.items() if claim not in wanted or not hold.alive]:
            self._posted.pop(claim).release()

    def _look(self) -> HostSurveyed:
        records = self._folder.survey(but_run=self._tags.run)
        self._note_drain(drain_in(records))
        for record in records:
            if record.tag == self._tags.run:
                self._obey_cancel(record)
            elif not record.alive and record.tag not in self._reaping:
                self._reaping.add(record.tag)
                threading.Thread(target=self._reap, args=[record], daemon=True).start()
        holders = {name: record.holder for record in records if record.kind == "leases" for name in record.resources}
        self._note_leased([*holders, *self._taken])  # another run may have held one up to this moment
        self._taken = [*holders]
        busy: dict[str, str] = {}
        withheld = {
            chip_of(name): f"withheld for {why}" for resources, why in self._stuck.copy().values() for name in resources
        }
        withheld = {name: why for name, why in withheld.items() if not name.startswith("ports:")}
        for monitor in self.monitors.values():
            conditions = monitor.conditions()
            busy, withheld = busy | conditions[0], withheld | conditions[1]
        if self._run_record and self._busy != sorted(busy):
            self._busy = sorted(busy)
            self._run_record.add_note({"busy": self._busy})
        quarantines = quarantines_in(records)
        withheld |= {name: str(quarantine) for name, quarantine in quarantines.items()}
        claims = (_claim_in(record) for record in records if record.kind == "claims" and record.alive)
        leased = sorted(
            (since, each.devices)
            for each in records
            if each.kind == "leases" and (since := each.moment("ordered") or each.moment("since"))
        )
        measuring = [each.holder for each in records if each.alive and each.field("exclusive", bool)]
        if measuring:
            self._post(messages.Noticed("info", f"{self.host.name} is kept quiet while {measuring[0]} measures"))
        view = HostView(
            taken=frozenset(holders),
            busy=frozenset(busy),
            withheld=frozenset(withheld),
            claims=tuple(filter(None, claims)),
            busy_since={chip_of(name): since for since, names in reversed(leased) for name in names},
            drained=bool(self.drain or measuring or self._exclusive in self._holds),
        )
        return HostSurveyed(
            host=self.host.name,
            cores=self._cores,
            view=view,
            holders=holders | busy | withheld,
            quarantined=frozenset(quarantines),
            drain=Why.HOST_DRAINED(host=self.host.name, drain=self.drain) if self.drain else None,
            only_quiet=view.drained and not self.drain,
            cards_at_drain=self.drain.cards if self.drain else {},
        )

    def _note_drain(self, drain: Drain | None) -> None:
        for monitor in self.monitors.values() if self.drain and not drain else ():
            monitor.changed_at = time.monotonic()  # the cards may be others now
        self.drain = drain

    def _obey_cancel(self, run: Record) -> None:
        if not self._cancelled and (user := run.field("cancelled_by", str)):
            self._cancelled = True
            self._post(messages.Noticed("warning", Why.CANCELLED_BY(user=user, host=self.host.name)))
            os.kill(os.getpid(), signal.SIGTERM)

    def _reap(self, record: Record) -> None:
        _log.debug("%s: clearing what %s left, since its holder is dead", self.host.name, record.holder)
        with contextlib.suppress(MachineError):
            while left := reap(self.host, record):
                self._stuck[record.tag] = record.resources, f"{left}, left by {record.holder}"
                time.sleep(_REAP_AGAIN_SECONDS)
            self._stuck.pop(record.tag, None)


def _claim_in(record: Record) -> Claim | None:
    match record.note:
        case {"since": int(since) | float(since), "held": int(held), "count": int(count)}:
            locks = frozenset(name for name in record.resources if name.startswith("lock:"))
            run, candidates = record.tag.partition("-")[0], record.resources - locks
            low = bool(record.note.get("low_priority"))
            return Claim(
                run=run,
                since=since,
                held=held,
                count=count,
                candidates=candidates,
                locks=locks,
                low_priority=low,
                nodes=record.field("nodes", int) or 1,
                held_up=record.moment("held_up") or 0.0,
            )
    return None
