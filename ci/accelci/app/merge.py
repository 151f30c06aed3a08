"""`accelci merge`: one run, made of runs and of other tools' result files."""

import contextlib
from pathlib import Path

from accelci.app.finalize import Reporter, check_baseline, finish
from accelci.errors import MachineError
from accelci.masking.mask import MASK
from accelci.report.text import one_line, plural
from accelci.results.fold import RunFold
from accelci.results.folder import Journal, RunFolder, new_run_id
from accelci.results.merge.inputs import Inputs
from accelci.results.merge.runs import merged_events

_PASSED_OVER_SHOWN = 10


def merge_and_report(inputs: list[str], out: Path, reporter: Reporter, baseline: Path | None = None) -> int:
    """Returns the exit status."""
    check_baseline(baseline)
    found = Inputs(inputs)
    run_id = new_run_id()
    folder = RunFolder.create(run_id, out)
    folded = RunFold()
    try:
        with contextlib.closing(Journal(folder.journal)) as journal:
            for event in map(MASK.record, merged_events(found, run_id, folder)):
                journal(event)
                folded(event)
    except OSError as error:
        cause = f"{error.filename}: {error.strerror}" if error.filename else error.strerror
        raise MachineError(f"cannot finish the merge into {out}: {cause}. The inputs are untouched.") from None
    if skipped := found.passed_over:
        names = [one_line(str(path)) for path in skipped[:_PASSED_OVER_SHOWN]]
        more = f" and {len(skipped) - len(names):,} more" if len(skipped) > len(names) else ""
        reporter.say(f"Ignored {plural(len(skipped), 'file')} without results: {', '.join(names)}{more}")
    return finish(folded.run(), folder, reporter, baseline, [run for _, run in found.runs])
