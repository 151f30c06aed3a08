import sys
from typing import Annotated

import typer


def quarantine(
    device: Annotated[int, typer.Argument(metavar="ID", min=0, help="The card's physical id.")],
    vendor: Annotated[str | None, typer.Option(metavar="V", help="Needed where two vendors have that id.")] = None,
    host: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="A host of accelci.yaml, or any ssh:// address; by default this one."),
    ] = None,
    reason: Annotated[str | None, typer.Option(metavar="TEXT", help="Why no run may use it.")] = None,
    lift: Annotated[bool, typer.Option("--lift", help="End its quarantine.")] = False,
) -> None:
    """Keep every run off a card, or let them use it again."""
    from accelci.app.inventory import host_named, runners_for, stock_of
    from accelci.errors import MachineError, UsageError
    from accelci.hosts.local import LocalHost
    from accelci.hosts.quarantines import Quarantines
    from accelci.scheduler.resources import device_name, id_of

    if lift == bool(reason):
        raise UsageError("give either --reason TEXT, to quarantine the card, or --lift.")
    owner = host_named(host) if host else LocalHost()
    quarantines, runners = Quarantines(owner), runners_for(vendor)
    if lift:  # also for a card that the tool has stopped listing
        names = [name for name in quarantines.all() if id_of(name) == device and name.startswith(vendor or "")]
    else:
        rows, troubles = stock_of(owner, runners)
        names = [device_name(row.vendor, row.id) for row in rows if row.id == device]
        if troubles and not vendor:
            raise MachineError(f"{troubles[0]} To quarantine a card all the same, name its --vendor.")
        if vendor and vendor != "cpu" and not names:  # a card that has vanished, or hung its tool, is the likeliest
            names, doubt = [device_name(vendor, device)], troubles[0] if troubles else "its tool does not list it"
            print(f"warning: {names[0]} may not exist: {doubt}", file=sys.stderr)
        elif not vendor and names == [device_name("cpu", device)]:
            print("warning: no vendor's tool is on the PATH, so that is taken for a CPU slot", file=sys.stderr)
    if not names:
        raise UsageError(f"{host or 'this host'} has no {'quarantined ' * lift}device {device}. See `accelci devices`.")
    if len(names) > 1:
        raise UsageError(f"that could be {' or '.join(names)}. Say which with --vendor.")
    if reason:
        quarantines.impose(names[0], reason, "hand")
    else:
        quarantines.lift(names[0])
    print(f"{names[0]}{f' on {owner.name}' * owner.remote} is {'out of quarantine' if lift else 'quarantined'}")
