from typing import Annotated

import typer

from accelci.cli.options import BaselineOption, RunArgument


def report(
    run: RunArgument = None,
    baseline: BaselineOption = None,
    show: Annotated[bool, typer.Option("--open", help="Show the page in a browser.")] = False,
) -> None:
    """Rebuild a run's reports, and print its summary."""
    import webbrowser

    from accelci.app.finalize import compare_again
    from accelci.report.summary import print_summary
    from accelci.report.write import write_reports
    from accelci.results.folder import RunFolder

    folder = RunFolder.open(run)
    results = folder.load()
    if baseline:
        results = compare_again(results, folder, baseline)
    try:
        write_reports(results, folder)
    finally:
        print_summary(results, folder)
    if show and not webbrowser.open(folder.page.resolve().as_uri()):
        typer.echo(
            f"No browser was found here. Copy {folder.page} to a machine that has one: it needs nothing else.", err=True
        )
