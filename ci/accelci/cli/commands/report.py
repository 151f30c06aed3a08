from pathlib import Path
from typing import Annotated

import typer


def report(
    run: Annotated[Path | None, typer.Argument(help="A run's folder or id. By default the latest.")] = None,
) -> None:
    """Rebuild a run's reports, and print its summary."""
    from accelci.report.summary import print_summary
    from accelci.report.write import write_reports
    from accelci.results.folder import RunFolder

    folder = RunFolder.open(run)
    results = folder.load()
    try:
        write_reports(results, folder)
    finally:
        print_summary(results, folder)
