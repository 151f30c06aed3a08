"""A Python that was built without SQLite, and the SQLite of openEuler 20.03."""

import sqlite3
import subprocess

from accelci.app.history import history_lines
from rig.needs import require
from support.project import REPOSITORY

SQLITE_3_24 = REPOSITORY / ".cache/oldest/bin/sqlite3"


def test_a_python_without_sqlite_goes_on_without_history(project):
    project.workflow({"job": {"kind": "command", "command": "true"}})
    project.commit()
    project.accelci("run").expect(0)
    hidden = project.write("../hidden/sitecustomize.py", "import sys; sys.modules['_sqlite3'] = None")
    project.env["PYTHONPATH"] = f"{hidden.parent}:{project.env.get('PYTHONPATH', '')}".rstrip(":")
    project.accelci("plan").expect(0)
    assert project.accelci("run").expect(0).output.count("this Python was built without SQLite") == 1
    for command in (["history"], ["history", "--add", "reports"]):
        assert "this Python was built without SQLite" in project.accelci(*command).expect(3).output


def test_sqlite_3_24_takes_every_statement(runs, monkeypatch, tmp_path):
    require(SQLITE_3_24.exists(), "needs the SQLite that .ci/set-up installs")
    statements, connect = [], sqlite3.connect

    def traced(*args, **options):
        database = connect(*args, **options)
        database.set_trace_callback(statements.append)
        statements.append(f".open {tmp_path}/replayed.db\n--")
        return database

    monkeypatch.setattr(sqlite3, "connect", traced)
    monkeypatch.setattr("accelci.app.history.project_of", lambda _: "o/r")
    runs({"shaky": "passed", "broken": "failed", "retried": ["failed", "passed"]})
    runs({"shaky": "failed", "broken": "failed", "retried": "passed"}, commit="c1")
    runs({"shaky": "failed", "broken": "passed"})
    assert history_lines("shaky")
    assert history_lines(None)
    script = "".join(f"{statement};\n" for statement in statements)
    script = script.replace("is_timeout(", "length(")  # a function of ours, which SQLite's shell lacks
    replay = subprocess.run([SQLITE_3_24, "-bail"], input=script, capture_output=True, text=True)
    assert (replay.returncode, replay.stderr) == (0, "")
    assert "ci|unit/box|retried|1|2\nci|unit/box|shaky|1|3\n" in replay.stdout
    assert "ci|unit/box|broken|1|" not in replay.stdout.replace("|1.", "")
