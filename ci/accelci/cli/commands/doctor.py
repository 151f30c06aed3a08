from pathlib import Path
from typing import Annotated

import typer

from accelci.errors import UsageError


def doctor(
    workflow: Annotated[
        Path | None, typer.Argument(metavar="[WORKFLOW]", help="By default accelci.yaml, or else this host's cards.")
    ] = None,
    bundle: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Also write a zip file for a bug report, free of secrets.")
    ] = None,
) -> None:
    """Check that runners can run tests, and say how to mend them. Exits 0 if all is well, and 3 if not."""
    from accelci.app.doctor.checkup import Checkup, subjects_of

    if bundle and (bundle.is_dir() or not bundle.parent.is_dir()):
        raise UsageError(f"--bundle: {bundle} must name a file in a folder that exists.")
    checkup = Checkup(subjects_of(workflow))
    status = checkup.run()
    if bundle:
        checkup.write_bundle(bundle)
    raise typer.Exit(status)
