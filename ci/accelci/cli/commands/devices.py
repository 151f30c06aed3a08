import sys
from pathlib import Path
from typing import Annotated

import typer


def devices(
    workflow: Annotated[
        Path | None, typer.Argument(metavar="[WORKFLOW]", help="Only the devices that its runners may use.")
    ] = None,
    vendor: Annotated[str | None, typer.Option(metavar="V", help="Only this vendor's.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print a JSON list.")] = False,
) -> None:
    """List devices, their health and their holders."""
    from accelci.app.clusters import cluster_runners, offers
    from accelci.app.inventory import as_json_text, as_table, take_stock
    from accelci.errors import MachineError
    from accelci.report.output import standard_output

    rows, troubles = take_stock(workflow, vendor)
    clusters = cluster_runners(workflow, vendor)
    for offer in offers(clusters):
        if isinstance(offer, MachineError):
            troubles.append(offer)
        else:
            print(offer, file=sys.stderr if as_json else sys.stdout)
    if rows or not troubles:
        if as_json:
            print(as_json_text(rows))
        elif rows or not clusters:
            output = standard_output()
            output.say(as_table(rows))
            output.finish()
    if troubles:
        raise MachineError("\n".join(dict.fromkeys(map(str, troubles))))
