"""What users have stored opens in every later release. Each numbered folder is one format's, and is never edited."""

import contextlib
import json
import shutil
import sqlite3
from pathlib import Path

import pytest

from support.project import REPOSITORY, holds

FORMATS = sorted((REPOSITORY / "tests/formats").glob("[0-9]*"))
OUTCOMES = {
    "test_passes": "passed",
    "test_fails": "failed",
    "test_flaky": "flaky",
    "test_wide": "skipped",
    "after": "not_run",
}
every_format = pytest.mark.parametrize("stored", FORMATS, ids=[folder.name for folder in FORMATS])


@every_format
@pytest.mark.parametrize("without", ["results.json", "events.jsonl"])
@pytest.mark.smoke
def test_a_run_opens_whole(project, stored, without):
    shutil.copytree(stored / "run", project.root / "reports/latest", ignore=shutil.ignore_patterns(without))
    run = project.accelci("report").expect(0)
    assert run.outcomes() == OUTCOMES
    assert run.log("test_passes") == "hello\n"
    assert holds(run.results, json.loads((stored / "run/results.json").read_text()))


@every_format
def test_a_history_opens(project, stored):
    state = Path(project.env["ACCELCI_STATE"])
    state.mkdir()
    with contextlib.closing(sqlite3.connect(state / "history.db")) as database:
        database.executescript((stored / "history.sql").read_text())
    project.commit()
    project.git("remote", "add", "origin", "https://example.invalid/owner/project")
    shown = project.accelci("history", "test_flaky").expect(0).output
    assert all(word in shown for word in ("unit/box", "npu-01"))
