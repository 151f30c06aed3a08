"""The commands that set up a project, and that look after hosts and their cards."""

import json
import sys
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

from accelci.cli import options
from accelci.cli.project import Project
from accelci.errors import MachineError, UsageError
from accelci.report.text import log_safe_json, table

if TYPE_CHECKING:
    from accelci.app.devices import DeviceStatus

_ACCEPTANCE_BUNDLE = Path("accelci-acceptance.zip")


def init(
    action: Annotated[
        str | None, Option(metavar="OWNER/REPO@REF", help="accelci on GitHub. By default where pip installed it from.")
    ] = None,
    image: Annotated[
        str | None, Option(metavar="NAME", help="On your own machines, test in containers of this image.")
    ] = None,
) -> None:
    """Write accelci.yaml and the GitHub workflows for this repository and host. Overwrites nothing."""
    from accelci.app.init.write import set_up

    for line in set_up(action, image):
        print(line)


def schema() -> None:
    """Print the JSON Schema of a workflow, for editors."""
    from accelci.config.schema import workflow_schema
    from accelci.suites import PRESET_KINDS
    from accelci.vendors import VENDORS

    print(json.dumps(workflow_schema(VENDORS, PRESET_KINDS), indent=2))


def devices(
    workflow: Annotated[
        Path | None, Argument(metavar="WORKFLOW", help="Only the cards that its runners may use.")
    ] = None,
    vendor: Annotated[str | None, Option(metavar="V", help="Only this vendor's.")] = None,
    as_json: Annotated[bool, Option("--json", help="Print a JSON list.")] = False,
) -> None:
    """List cards, their health and their holders."""
    from accelci.app.devices import list_devices
    from accelci.cli.console import Console

    Project(stay=bool(workflow))
    found = list_devices(workflow, vendor)
    for line in found.clusters:
        print(line, file=sys.stderr if as_json else sys.stdout, flush=True)
    if as_json and (found.devices or not found.errors):
        print(log_safe_json(json.dumps(list(map(asdict, found.devices)), indent=2)))
    elif found.devices:
        with Console() as console:
            console.say(device_table(found.devices))
    if found.errors:
        raise MachineError("\n".join(dict.fromkeys(map(str, found.errors))))


def device_table(rows: list["DeviceStatus"]) -> str:
    lines = [("HOST", "VENDOR", "ID", "MODEL", "HEALTH", "MEMORY (MB)", "STATE", "HOLDER OR REASON")]
    for row in rows:
        memory = "/".join("?" if mb is None else str(mb) for mb in (row.memory_used_mb, row.memory_total_mb))
        why = "; held by ".join(filter(None, [row.quarantine, row.holder]))
        shown = (row.health or "-", "-" if memory == "?/?" else memory, row.state, why)
        lines.append((row.host, row.vendor, str(row.id), row.model, *shown))
    return "\n".join(table(lines))


def quarantine(
    ids: Annotated[list[int], Argument(metavar="ID", min=0, help="The cards' physical ids.")],
    vendor: Annotated[str | None, Option(metavar="V", help="Needed where two vendors have that id.")] = None,
    host: options.Host = None,
    reason: Annotated[str | None, Option(metavar="TEXT", help="Why no run may use it.")] = None,
    lift: Annotated[bool, Option("--lift", help="End its quarantine.")] = False,
) -> None:
    """Keep every run off some cards, or let runs use them again."""
    from accelci.app.devices import host_named, set_quarantine

    if lift == bool(reason):
        raise UsageError("give either --reason TEXT, to quarantine the card, or --lift.")
    print("\n".join(set_quarantine(ids, vendor, host_named(host), reason, options.warn)))


def doctor(
    workflow: Annotated[
        Path | None, Argument(metavar="WORKFLOW", help="By default accelci.yaml, or else this host's cards.")
    ] = None,
    bundle: Annotated[
        Path | None, Option(metavar="FILE", help="Also write a zip file for a bug report, free of secrets.")
    ] = None,
    accept: Annotated[
        bool,
        Option(
            "--accept",
            help=f"Also try isolation, a kill, each width and a slice on the cards, and write {_ACCEPTANCE_BUNDLE}.",
        ),
    ] = False,
    verbose: options.Verbose = False,
) -> None:
    """Check that runners can run tests, and say how to fix them. Exits 0 if all is well, and 3 if not."""
    from accelci.app.doctor.bundle import check_place
    from accelci.app.doctor.runners import Doctor
    from accelci.cli.console import Console

    if bundle := bundle or (_ACCEPTANCE_BUNDLE if accept else None):
        check_place(bundle)
    bundle = Project(stay=bool(workflow)).path(bundle)
    with Console(verbose) as console:
        checks = Doctor(workflow, console.say, accept=accept)
        status = checks.run()
        if bundle:
            checks.write_bundle(bundle)
    raise Exit(status)


def clean(
    workflow: Annotated[
        Path | None, Argument(metavar="WORKFLOW", help="Also clean its hosts; by default those of accelci.yaml.")
    ] = None,
    older_than: Annotated[str, Option(metavar="AGE", help="Remove what was last used longer ago.")] = "30d",
    max_size: Annotated[
        str, Option(metavar="SIZE", help="Then remove the least recently used, until the rest fits.")
    ] = "100g",
    dry_run: Annotated[bool, Option("--dry-run", help="Only show what would be removed.")] = False,
) -> None:
    """Bound the disk that environments, caches and old runs take, and clear what dead runs left."""
    from accelci.app.clean import Mode, clean_up

    Project(stay=bool(workflow))
    clean_up(workflow, older_than, max_size, Mode(dry_run, print, options.warn))
