from pathlib import Path
from typing import Annotated

import typer

_PASSED_OVER_SHOWN = 10


def merge(
    inputs: Annotated[
        list[str],
        typer.Argument(metavar="INPUT...", help="Runs' folders, result files, folders to search, or globs."),
    ],
    out: Annotated[Path, typer.Option(metavar="DIR", help="The new run's folder. It must be new or empty.")],
) -> None:
    """Make one run of runs and of other tools' result files."""
    import contextlib
    import gc

    from accelci.errors import MachineError
    from accelci.report.output import standard_output
    from accelci.report.summary import print_summary
    from accelci.report.text import one_line, plural
    from accelci.report.write import write_reports
    from accelci.results.fold import RunFold
    from accelci.results.folder import RunFolder, new_run_id
    from accelci.results.journal import Journal
    from accelci.results.merge_inputs import read_inputs
    from accelci.results.merge_runs import merged_events
    from accelci.results.verdict import exit_status

    # Nearly all that is made lives to the end, so looking for garbage among it only costs time.
    gc.set_threshold(100_000, 50, 100)
    found = read_inputs(inputs)
    run_id = new_run_id()
    folder = RunFolder.create(run_id, out)
    folded = RunFold()
    try:
        with contextlib.closing(Journal(folder.journal)) as journal:
            for event in merged_events(found, run_id, folder):
                journal(event)
                folded(event)
    except OSError as error:
        cause = f"{error.filename}: {error.strerror}" if error.filename else error.strerror
        raise MachineError(f"cannot finish the merge into {out}: {cause}. The inputs are untouched.") from None
    if skipped := found.passed_over:
        names = [one_line(str(path)) for path in skipped[:_PASSED_OVER_SHOWN]]
        more = f" and {len(skipped) - len(names):,} more" if len(skipped) > len(names) else ""
        standard_output().say(f"Passed over {plural(len(skipped), 'file')} without results: {', '.join(names)}{more}")
    run = folded.run()
    try:
        write_reports(run, folder)
    finally:
        print_summary(run, folder)
    raise typer.Exit(exit_status(run))
