"""The end of every command that makes a run: its reports, its summary and its exit status."""

from pathlib import Path

from accelci.errors import MachineError
from accelci.model import Run
from accelci.report.summary import print_summary
from accelci.report.write import write_reports
from accelci.results.folder import RunFolder
from accelci.results.verdict import exit_status


def finish(run: Run, folder: RunFolder, baseline: Path | None) -> int:
    try:
        write_reports(run, folder)
    except MachineError as error:
        error.exit_status = exit_status(run) or error.exit_status  # a missing report never hides a red run
        raise
    finally:
        print_summary(run, folder)
    return exit_status(run)
