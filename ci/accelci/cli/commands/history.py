from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import typer


def history(
    test: Annotated[str | None, typer.Argument(metavar="[TEST]", help="Show the record of this name or glob.")] = None,
    add: Annotated[
        list[Path] | None,
        typer.Option("--add", metavar="DIR", help="Record this run, or the runs in this folder. Repeatable."),
    ] = None,
) -> None:
    """Show this project's flakiest and slowest tests, and its failures by card."""
    from accelci.errors import UsageError
    from accelci.report.output import standard_output

    if add and test:
        raise UsageError(f"--add takes one folder, and no test. Repeat it for more: --add {add[0]} --add {test}")
    output = standard_output()
    try:
        for line in _added(add) if add else _shown(test):
            output.say(line)
    finally:
        output.finish()


def _shown(test: str | None) -> list[str]:
    from accelci.report.history import overview_lines, record_lines
    from accelci.results.history.database import history_file, reading
    from accelci.results.history.lineage import project_of
    from accelci.results.history.queries import run_count

    project = project_of(Path.cwd())
    with reading() as database:
        if database is None or not run_count(database, project):
            return [f"No run of {project} is recorded in {history_file()}. `--add DIR` records earlier ones."]
        return list(record_lines(database, project, test) if test else overview_lines(database, project))


def _added(paths: list[Path]) -> Iterator[str]:
    """One damaged run does not keep the others out."""
    from accelci.errors import UsageError
    from accelci.report.text import plural
    from accelci.results.history.recording import record, runs_in, why_not_recorded

    added = known = unread = 0
    for folder in [folder for path in paths for folder in runs_in(path)]:
        try:
            run = folder.load()
        except UsageError as error:
            unread += 1
            yield f"Passed over {error}"
            continue
        if why := why_not_recorded(run):
            yield f"Passed over {folder.path}: {why}"
        elif record(run):
            added += 1
        else:
            known += 1
    yield f"Recorded {plural(added, 'run')}{f'; {known:,} had nothing new' if known else ''}."
    if unread:
        raise UsageError(f"{plural(unread, 'run')} could not be read")
