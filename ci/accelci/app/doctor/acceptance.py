"""`accelci doctor --accept`: what a host must show on its own cards before its results can be trusted."""

import time
from collections.abc import Generator, Iterator, Sequence
from typing import Any

from accelci.app.devices import devices_on
from accelci.app.doctor import Finding
from accelci.app.doctor.bundle import Bundle
from accelci.app.doctor.on_cards import HELD_MB
from accelci.app.doctor.scratch import FRAMEWORKS, node_pattern
from accelci.app.doctor.trial import Holder, Trial, run_trial
from accelci.config.settings import Runner
from accelci.hosts.base import Host
from accelci.hosts.devices import use_of
from accelci.hosts.locks import LockFolder
from accelci.model import Device
from accelci.report.text import plural
from accelci.vendors import VENDORS
from accelci.vendors.requirements import spec_for

_MOST_SLOTS = 4  # more CPU slots would show nothing new
_FREEING_SECONDS = 90
_SLICE_MB = 1024
_SEE_BUNDLE = "Read acceptance.txt in the bundle. `accelci shell` gets you there."
_REPORT = "Do not share this host between tests. Report this as a bug in accelci, with the bundle."


class Acceptance:
    """Owns the acceptance run of one runner on one host, or on its cluster. It uses the cards that are free."""

    def __init__(self, runner: Runner, host: Host | None, bundle: Bundle) -> None:
        self._runner, self._host, self._bundle = runner, host, bundle
        self._vendor = VENDORS[runner.vendor]
        self._cards: Sequence[Device] = ()  # as they were while idle; none for slots or on a cluster
        self._whole: list[int] = []  # the free devices that are not split

    def findings(self) -> Iterator[Finding]:
        if self._runner.vendor not in FRAMEWORKS:
            text = f"accelci knows no framework for the vendor {self._runner.vendor}"
            yield Finding("problem", "acceptance", text, "Accept it with suites of your own.")
            return
        if self._host and not (yield from self._take_stock(self._host)):
            return
        if (yield from self._isolation_and_kill()):
            yield from self._each_width()
            yield self._slice()

    def _take_stock(self, host: Host) -> Generator[Finding, None, bool]:
        rows = devices_on(host, [self._runner]).devices
        self._whole = [row.id for row in rows if row.state == "free"]
        if self._runner.vendor == "cpu":
            self._whole = self._whole[:_MOST_SLOTS]
            return True
        if left_out := [f"{row.id} is {row.state}" for row in rows if row.state != "free"]:
            text = f"not every device can be tried: {', '.join(left_out)}"
            yield Finding(
                "problem", "acceptance", text, "Run it again on an idle host, or narrow the runner's `devices`."
            )
        found = self._bundle.new_reading(host, self._runner.vendor, "before the acceptance run").discover()
        self._cards = [device for device in found if device.id in self._whole]
        self._runner = self._runner.model_copy(update={"devices": tuple(self._whole)})
        split = {piece.device for piece in self._vendor.static_slices(host, self._cards)}
        self._whole = [number for number in self._whole if number not in split]
        return bool(self._cards)

    def _widths(self, ids: Sequence[int]) -> list[int]:
        topology = self._vendor.topology(self._cards, self._runner.topology)
        return [width for width in range(1, len(ids) + 1) if topology.choose(ids, width)]

    def _try(self, work: str, **keys: Any) -> Trial:
        return self._noted(work, run_trial(self._runner, work, **keys))

    def _noted(self, work: str, trial: Trial) -> Trial:
        self._bundle.outputs.append(
            f"== {self._host.name if self._host else 'cluster'}: {work}: {trial}\n{trial.output}"
        )
        return trial

    def _isolation_and_kill(self) -> Generator[Finding, None, bool]:
        """Returns whether anything computes at all."""
        with Holder.start(self._runner) as holder:
            held = self._noted("hold", holder.trial)
            if held.failure:
                yield _failed("acceptance", held)
                return False
            if self._host and self._cards:
                yield self._use_shows_on(self._host, held)
            yield self._beside(holder)
            if self._host:
                holder.kill()
                yield self._freed(self._host, held)
            else:
                yield Finding("note", "kill", "not tried: a cluster frees the cards itself")
        return True

    def _use_shows_on(self, host: Host, held: Trial) -> Finding:
        """Logical ids are guessed from the tool's output. A wrong guess would put two leases on one card."""
        now = self._bundle.new_reading(host, self._runner.vendor, f"while a test holds {_named(held)}").discover()
        before = {device.id: device.memory_used_mb or 0 for device in self._cards}
        used = [
            device.id
            for device in now
            if device.id in before
            and (device.processes or (device.memory_used_mb or 0) - before[device.id] > HELD_MB // 2)
        ]
        if not used:
            text = f"the tool shows no use of {_named(held)} while a test computes there"
            return Finding("note", "card ids", text, "Outside jobs cannot be seen either, so keep them off this host.")
        if used != [*held.devices]:
            text = f"a test on {_named(held)} shows in the tool on {used}"
            return Finding("problem", "card ids", text, f"Unless another job began there just now: {_REPORT}")
        return Finding("ok", "card ids", f"a test on {_named(held)} shows in the tool there, and nowhere else")

    def _beside(self, holder: Holder) -> Finding:
        held = holder.trial
        widths = self._widths([n for n in self._whole if n not in held.devices]) if self._host else [1]
        if not widths:
            return Finding("note", "isolation", "not tried: there is only one device")
        other = self._try("sum", devices=widths[-1])
        if other.failure:
            return _failed("isolation", other, f"beside a test on {_named(held)}, ")
        if failure := holder.failure():
            text = f"a test on {_named(held)} failed as another ran on {_named(other)}: {failure}"
            return Finding("problem", "isolation", text, _REPORT)
        if self._host and (set(held.devices) & set(other.devices) or held.ports == other.ports):
            return Finding("problem", "isolation", "two runs were given the same device or the same ports", _REPORT)
        means = "their own nodes" if node_pattern(self._runner) else "the vendor's variables" if self._cards else ""
        text = f"two runs computed at once, on {_named(held)} and on {_named(other)}"
        return Finding("ok", "isolation", f"{text}, kept apart by {means}" if means else text)

    def _freed(self, host: Host, held: Trial) -> Finding:
        began = time.monotonic()
        while left := self._left_of(host, held):
            if time.monotonic() - began > min(_FREEING_SECONDS, self._runner.busy_timeout):
                text = f"{time.monotonic() - began:.0f} s after accelci was killed, {_named(held)} still has {left}"
                return Finding("problem", "kill", text, "Run `accelci clean`, and look for a stuck driver in `dmesg`.")
            time.sleep(0.5)
        return Finding(
            "ok", "kill", f"{_named(held)} was free {time.monotonic() - began:.0f} s after accelci was killed"
        )

    def _left_of(self, host: Host, held: Trial) -> str | None:
        if any(record.tag.partition("-")[0] == held.tag.partition("-")[0] for record in LockFolder(host).survey()):
            return "its lease"
        devices = self._vendor.discover(host) if self._cards else ()
        return next(filter(None, (use_of(self._vendor, each) for each in devices if each.id in held.devices)), None)

    def _each_width(self) -> Iterator[Finding]:
        if self._host:
            widths = self._widths(self._whole)
        else:  # only a pod tells how wide the cluster is
            yield _computed(widest := self._try("all-reduce", devices="all"))
            widths = [1 << power for power in range(widest.width) if 1 << power < widest.width]
        for width in widths:
            yield _computed(self._try("all-reduce", devices=width), width)

    def _slice(self) -> Finding:
        runner = self._runner
        model = self._cards[0].model if self._cards else (runner.resource or "").rpartition("/")[2]
        chip = spec_for(model, runner.hami_config)
        template = chip and chip.template_for(_SLICE_MB)
        if (
            not chip
            or not template
            or runner.backend == "local"
            or runner.privileged
            or (chip.super_pod and not self._host)
        ):
            return Finding("note", "slice", "not tried: this runner gives whole devices only")
        trial = self._try("sum", memory=_SLICE_MB)
        if trial.no_slices:
            remedy = "Install the Ascend container runtime, or make static vNPUs, if suites are to share chips."
            return Finding("note", "slice", "not tried: this host makes no slice", remedy)
        if trial.failure:
            return _failed("slice", trial)
        if (trial.memory_mb or 0) > max(each.memory_mb for each in chip.templates):
            text = f"a test that asked for {template.name} has {trial.memory_mb} MB, which is no slice"
            return Finding(
                "problem", "slice", text, "Take `memory` out of the suites, and check the container runtime."
            )
        return Finding("ok", "slice", f"a sum is right on {trial.memory_mb} MB of {_named(trial)}")


def _named(trial: Trial) -> str:
    if not trial.devices:
        return plural(trial.width, "device")
    return f"device{'s' * (len(trial.devices) > 1)} {', '.join(map(str, trial.devices))}"


def _failed(check: str, trial: Trial, before: str = "") -> Finding:
    where = f"on {_named(trial)}" if trial.width else "no test could start"
    remedy = "Put PyTorch and the vendor's plugin in the runner's image or `python`." if trial.lacks_framework else ""
    return Finding("problem", check, f"{before}{where}: {trial.failure}", remedy or _SEE_BUNDLE)


def _computed(trial: Trial, width: int = 0) -> Finding:
    check = f"width {width or trial.width or 'all'}"
    if trial.failure:
        return _failed(check, trial)
    return Finding("ok", check, f"a sum and an all-reduce are right on {_named(trial)}")
