"""`accelci history`: the lines that show a project's history, or tell what was added to it."""

from collections.abc import Iterator
from pathlib import Path

from accelci.errors import UsageError
from accelci.report.history import overview_data, overview_lines, record_data, record_lines
from accelci.report.metrics import step_lines
from accelci.report.text import plural
from accelci.results.history.database import history_file, reading, record, runs_in, why_not_recorded
from accelci.results.history.lineage import default_branch, project_of
from accelci.results.history.metrics import trends_of_branch
from accelci.results.history.queries import run_count
from accelci.results.history.selections import keep_records


def history_lines(test: str | None) -> list[str]:
    project = project_of(Path.cwd())
    with reading() as database:
        if database is None or not run_count(database, project):
            return [f"No run of {project} is recorded in {history_file()}. `--add DIR` records earlier ones."]
        if test:
            return list(record_lines(database, project, test))
        trends = trends_of_branch(database, project, default_branch(Path.cwd()) or "")
        return [*overview_lines(database, project), *step_lines(trends)]


def history_data(test: str | None) -> dict[str, object]:
    project = project_of(Path.cwd())
    with reading() as database:
        return record_data(database, project, test) if test else overview_data(database, project)


def add_to_history(paths: list[Path]) -> Iterator[str]:
    """One damaged run does not keep the others out."""
    added = known = unread = 0
    for folder in [folder for path in paths for folder in runs_in(path)]:
        if folder.is_live:
            yield f"Passed over {folder.path}: it is still running"
            continue
        try:
            run = folder.load()
        except UsageError as error:
            unread += 1
            yield f"Ignored {error}"
            continue
        if why := why_not_recorded(run):
            yield f"Ignored {folder.path}: {why}"
        elif record(run):
            keep_records(run, folder)
            added += 1
        else:
            known += 1
    yield f"Recorded {plural(added, 'run')}{f'; {known:,} had nothing new' if known else ''}."
    if unread:
        raise UsageError(f"{plural(unread, 'run')} could not be read")
