"""The runner's `probe` on every free card, each on a lease of its own."""

from collections.abc import Iterator

from accelci.app.doctor.findings import Finding
from accelci.app.doctor.rehearsal import Part, cause_of, rehearse
from accelci.app.inventory import stock_of
from accelci.config.settings import Runner
from accelci.dispatch.phrases import SET_ASIDE
from accelci.hosts.base import Host

_SECONDS = 180  # a probe has 120


def probe_cards(host: Host, runner: Runner, memory: int | None) -> Iterator[Finding]:
    """At low priority, so that a run which takes a card in the meantime is not asked to give it up."""
    rows, troubles = stock_of(host, [runner])
    yield from (Finding("problem", "probe", str(trouble)) for trouble in troubles)
    missed = {row.id: f"it is {row.state}" for row in rows if row.state != "free"}
    free = [row.id for row in rows if row.state == "free"]
    parts = [Part(runner.model_copy(update={"devices": (card,)}), {"memory": memory}) for card in free]
    results = rehearse(parts, seconds=_SECONDS, low_priority=True).cells if parts else ()
    causes = {card: cause_of(cell) for card, cell in zip(free, results, strict=True) if cell.verdict != "passed"}
    if passed := [card for card in free if card not in causes]:
        yield Finding("ok", "probe", f"it passes on device{'s' * (len(passed) > 1)} {', '.join(map(str, passed))}")
    for card, cause in causes.items():
        if SET_ASIDE not in cause:
            missed[card] = cause
            continue
        where = f" --host {host.address}" * host.remote
        remedy = f"Keep runs off it: accelci quarantine {card} --vendor {runner.vendor}{where} --reason probe"
        if not passed:
            remedy = "It passes on no card, so check the `probe` itself. Here it has none of a suite's `requirements`."
        yield Finding("problem", "probe", f"device {card}: {cause.partition(SET_ASIDE)[2]}", remedy)
    for card, why in sorted(missed.items()):
        yield Finding("note", "probe", f"device {card} was not probed: {why}", "Run doctor again once it is free.")
