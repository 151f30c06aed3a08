import typer

from accelci.cli.options import BaselineOption, FailFastOption, MaxFailuresOption, OutOption, RunArgument


def rerun(
    run: RunArgument = None,
    fail_fast: FailFastOption = False,
    max_failures: MaxFailuresOption = None,
    baseline: BaselineOption = None,
    out: OutOption = None,
) -> None:
    """Run what failed or never ran, into a new run that also holds the rest."""
    from accelci.cli.rerunning import Rerun
    from accelci.cli.running import execute
    from accelci.dispatch.context import Options
    from accelci.results.folder import RunFolder

    again = Rerun(RunFolder.open(run), out)
    options = Options(max_failures=1 if fail_fast else max_failures, settled=again.settled)
    raise typer.Exit(execute(again.plan, again.info, options, out, baseline, again.carry))
