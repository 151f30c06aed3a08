"""A run's dealings with one host's lock folder: its own records, and watching those of others."""

import contextlib
import getpass
import itertools
import os
import re
import socket
import threading
import time
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass

from accelci.agent.wire import PING_SECONDS, Message
from accelci.cleanup.reaper import remove_leftovers
from accelci.dispatch.health.monitor import CardWatch
from accelci.errors import MachineError
from accelci.hosts.base import Host, HostLost
from accelci.hosts.locks import Hold, LockFolder, Record
from accelci.hosts.quarantines import Quarantines, quarantines_in
from accelci.scheduler.resources import chip_of, id_of
from accelci.scheduler.shapes import Claim, HostView

_SURVEY_SECONDS, _REMOTE_SURVEY_SECONDS = 0.2, 1.0
_REAP_AGAIN_SECONDS = 10.0


@dataclass(frozen=True)
class Sighting:
    view: HostView
    holders: Mapping[str, str]  # who has each taken or busy resource, or what a withheld one is
    quarantined: frozenset[str] = frozenset()


class Tags:
    """Names for what a run starts. Each begins with the run's own, so one sweep finds them all."""

    def __init__(self, run: str) -> None:
        self.run = run
        self._numbers = itertools.count(1)

    def new(self) -> str:
        return f"{self.run}-{next(self._numbers)}"


def _user() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):
        return f"uid {os.getuid()}"


class Keeper:
    def __init__(self, host: Host, tags: Tags, run_id: str) -> None:
        self.host = host
        self._folder = LockFolder(host)
        self._tags = tags
        user = f"{_user()}@{socket.gethostname()}" if host.remote else _user()
        self._note: Message = {"run": run_id, "user": user, "pid": os.getpid()}
        self._holds: set[Hold] = set()
        self._admitted: dict[str, str] = {}  # by tag, the first chip of each lease that is in use
        self._wanted: frozenset[Claim] = frozenset()
        self._posted: dict[Claim, Hold] = {}
        self._reaping: set[str] = set()
        self._stuck: dict[str, tuple[frozenset[str], str]] = {}  # by tag: its resources, and what would not die
        self.watches: dict[str, CardWatch] = {}  # by vendor
        self._on_sight: Callable[[Sighting], None] = lambda sighting: None
        self._on_trouble: Callable[[MachineError], None] = lambda trouble: None
        self._last: Sighting | None = None
        self._looking = threading.Lock()
        self._wake = threading.Event()
        self._closing = threading.Event()
        self._watcher: threading.Thread | None = None
        self._run_record: Hold | None = None

    def open(
        self, note: Message, on_sight: Callable[[Sighting], None], on_trouble: Callable[[MachineError], None]
    ) -> None:
        """Raises MachineError. The first sighting is reported before this returns."""
        self._note |= note
        self._run_record = self._folder.hold("leases", self._tags.run, (), self._note, whole_run=True)
        self._on_sight, self._on_trouble = on_sight, on_trouble
        self.report()
        self._watcher = threading.Thread(target=self._watch, daemon=True)
        for thread in (
            self._watcher,
            *(threading.Thread(target=job, daemon=True) for job in (self._beat, self._check)),
        ):
            thread.start()

    def close(self, *, clean: bool) -> None:
        """Unless `clean`, the run's record stays, and tells the next run what to clear away."""
        self._closing.set()
        self._wake.set()
        if self._watcher:
            self._watcher.join(1)
        if self._run_record and clean:
            self._run_record.release()
        elif self._run_record:
            self._run_record.abandon()

    def check_host(self) -> None:
        """From any thread: if the host is lost, the loop has heard so before whatever that thread posts next."""
        try:
            self.host.check()
            if self.host.remote and self._run_record and not self._run_record.alive and not self._closing.is_set():
                raise HostLost(f"{self.host.name} was lost: it heard nothing from this run for too long")
        except HostLost as lost:
            self._on_trouble(lost)

    def lease(self, tag: str, resources: Collection[str], cell: str, *, extends: str | None = None) -> Hold | None:
        """`extends` is the tag of the lease whose processes will use these resources too."""
        note = {**self._note, "cell": cell} | ({"extends": extends} if extends else {})
        hold = self._folder.hold("leases", tag, resources, note)
        if hold:
            self._holds.add(hold)
        return hold

    def admits(self, tag: str, watch: CardWatch, names: Sequence[str], *, static: bool) -> bool:
        """Whether a new lease's cards are fit for use. A stranger shows only on a chip where no other slice runs."""
        chip, shared = chip_of(names[0]), static
        if chip != names[0] and not static:
            records = (record for record in self._folder.survey(but_run=self._tags.run) if record.kind == "leases")
            theirs = (chip_of(name) for record in records for name in record.resources)
            shared = chip in theirs or chip in self._admitted.copy().values()
        if admitted := watch.admits([*map(id_of, names)], shared=shared):
            self._admitted[tag] = chip
        return admitted

    def give_back(self, tag: str, hold: Hold, resources: frozenset[str], survivors: str | None) -> None:
        self._holds.discard(hold)
        self._admitted.pop(tag, None)
        if survivors:
            self._stuck[tag] = resources, survivors
            hold.abandon()
        elif hold.alive:
            hold.release()
        else:
            hold.abandon()
            with contextlib.suppress(MachineError):
                self._folder.forget("leases", tag)

    def claim(self, claims: Iterable[Claim]) -> None:
        if (wanted := frozenset(claims)) != self._wanted:
            self._wanted = wanted
            self._wake.set()

    def look_again(self) -> None:
        """Asks for a sighting even if nothing has changed."""
        self._last = None

    def report(self) -> None:
        """Looks now. From any thread: whatever that thread posts next, the loop has seen this first."""
        with self._looking:
            if (sighting := self._look()) != self._last:
                self._last = sighting
                self._on_sight(sighting)

    def quarantine(self, name: str, reason: str, *, by_probe: bool) -> None:
        Quarantines(self.host).impose(name, reason, "probe" if by_probe else "tool")

    def _check(self) -> None:
        while not self._closing.wait(1):
            for watch in self.watches.values():
                with contextlib.suppress(MachineError):  # the next lease will meet it too, and say so
                    watch.keep_up()

    def _beat(self) -> None:
        while not self._closing.wait(PING_SECONDS):
            for hold in filter(None, [self._run_record, *self._holds, *self._posted.copy().values()]):
                hold.beat()

    def _watch(self) -> None:
        try:
            while not self._closing.is_set():
                self._post_claims()
                self.report()
                if self._run_record and not self._run_record.alive:
                    self.check_host()
                self._wake.wait(_REMOTE_SURVEY_SECONDS if self.host.remote else _SURVEY_SECONDS)
                self._wake.clear()
        except MachineError as error:
            self._on_trouble(error)
        finally:
            for hold in self._posted.values():
                hold.release()

    def _post_claims(self) -> None:
        wanted = self._wanted
        for claim in wanted - self._posted.keys():
            note = {**self._note, "since": claim.since, "held": claim.held, "count": claim.count}
            note["low_priority"] = claim.low_priority
            if hold := self._folder.hold("claims", self._tags.new(), claim.candidates | claim.locks, note):
                self._posted[claim] = hold
        for claim in [claim for claim, hold in self._posted.items() if claim not in wanted or not hold.alive]:
            self._posted.pop(claim).release()

    def _look(self) -> Sighting:
        records = self._folder.survey(but_run=self._tags.run)
        for record in records:
            if not record.alive and record.tag not in self._reaping:
                self._reaping.add(record.tag)
                threading.Thread(target=self._reap, args=[record], daemon=True).start()
        holders = {name: record.holder for record in records if record.kind == "leases" for name in record.resources}
        busy: dict[str, str] = {}
        withheld = {
            chip_of(name): f"withheld for {why}" for resources, why in self._stuck.copy().values() for name in resources
        }
        withheld = {name: why for name, why in withheld.items() if not name.startswith("ports:")}
        for watch in self.watches.values():
            conditions = watch.conditions()
            busy, withheld = busy | conditions[0], withheld | conditions[1]
        quarantines = quarantines_in(records)
        withheld |= {name: str(quarantine) for name, quarantine in quarantines.items()}
        claims = (_claim_in(record) for record in records if record.kind == "claims" and record.alive)
        view = HostView(
            taken=frozenset(holders),
            busy=frozenset(busy),
            withheld=frozenset(withheld),
            claims=tuple(filter(None, claims)),
        )
        return Sighting(view, holders | busy | withheld, frozenset(quarantines))

    def _reap(self, record: Record) -> None:
        """A lock can fall free while its processes live, so a dead record is forgotten only once they are gone."""
        extends = record.note.get("extends")
        tag = extends if re.fullmatch(rf"{re.escape(record.tag.partition('-')[0])}-\d+", str(extends)) else record.tag
        with contextlib.suppress(MachineError):
            while record.kind == "leases" and (left := remove_leftovers(self.host, str(tag), record.note, ours=False)):
                self._stuck[record.tag] = record.resources, f"{left}, left by {record.holder}"
                time.sleep(_REAP_AGAIN_SECONDS)
            self._folder.forget(record.kind, record.tag)
            self._stuck.pop(record.tag, None)


def _claim_in(record: Record) -> Claim | None:
    match record.note:
        case {"since": int(since) | float(since), "held": int(held), "count": int(count)}:
            locks = frozenset(name for name in record.resources if name.startswith("lock:"))
            run, candidates = record.tag.partition("-")[0], record.resources - locks
            low = bool(record.note.get("low_priority"))
            return Claim(
                run=run, since=since, held=held, count=count, candidates=candidates, locks=locks, low_priority=low
            )
    return None
