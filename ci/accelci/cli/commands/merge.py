from pathlib import Path
from typing import Annotated

import typer

from accelci.cli.options import BaselineOption

_PASSED_OVER_SHOWN = 10


def merge(
    inputs: Annotated[
        list[str],
        typer.Argument(metavar="INPUT...", help="Runs' folders, result files, folders to search, or globs."),
    ],
    out: Annotated[Path, typer.Option(metavar="DIR", help="The new run's folder. It must be new or empty.")],
    baseline: BaselineOption = None,
) -> None:
    """Make one run of runs and of other tools' result files."""
    import contextlib
    import gc

    from accelci.app.finalize import check_baseline, finish
    from accelci.errors import MachineError
    from accelci.report.output import standard_output
    from accelci.report.text import one_line, plural
    from accelci.results.fold import RunFold
    from accelci.results.folder import RunFolder, new_run_id
    from accelci.results.journal import Journal
    from accelci.results.merge import oldest_first
    from accelci.results.merge_inputs import read_inputs
    from accelci.results.merge_runs import merged_events

    # Nearly all that is made lives to the end, so looking for garbage among it only costs time.
    gc.set_threshold(100_000, 50, 100)
    check_baseline(baseline)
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
    raise typer.Exit(finish(folded.run(), folder, baseline, [run.comparison for _, run in oldest_first(found.runs)]))
