import json
import os
import subprocess
from dataclasses import replace

import pytest
from pydantic import TypeAdapter

from accelci.model import OUTCOMES, Run
from accelci.results.folder import RunFolder, results_json
from support.runs import RunBuilder, attempt


def saved(project, builder):
    return builder.save(project.root / "reports" / "latest")


def test_reports_are_rebuilt_from_a_killed_runs_torn_journal(project):
    folder = saved(project, RunBuilder().tests({"done": "passed", "cut": "passed"}))
    folder.journal.write_bytes(folder.journal.read_bytes()[:-20])
    done = project.accelci("report").expect(0)
    assert done.outcomes() == {"done": "passed", "cut": "not_run"}
    assert done.results["verdict"] == "cancelled"
    assert 'errors="1"' in folder.junit.read_text()
    assert done.output.endswith("Report: reports/latest/index.html\n")


def test_reports_are_rebuilt_from_the_results_alone(project):
    folder = saved(project, RunBuilder().tests({"t": attempt("failed", "why"), "u": ["error", "passed"]}).end())
    first = project.accelci("report").expect(0)
    before = [path.read_bytes() for path in (folder.results, folder.junit, folder.page)]
    for path in (folder.journal, folder.junit, folder.page):
        path.unlink()
    assert project.accelci("report").expect(0).output == first.output
    assert [path.read_bytes() for path in (folder.results, folder.junit, folder.page)] == before


@pytest.mark.parametrize("sizes", [(), (0,), (1000, 0, 2001, 1)])
def test_results_hold_every_field_whatever_the_size_of_the_cells(tmp_path, sizes):
    builder = RunBuilder(*(f"unit/{size}" for size in sizes))
    for size in sizes:
        builder.tests({f"t{n}": "passed" for n in range(size)}, f"unit/{size}")
    run, folder = builder.end().run(), RunFolder(tmp_path)
    run = replace(run, cells=run.cells[: len(sizes)], seconds=float("nan"))
    folder.results.write_bytes(b"".join(results_json(run)))
    assert json.loads(folder.results.read_text()) == json.loads(TypeAdapter(Run).dump_json(run))


def test_a_folder_without_a_run_is_bad_input(project):
    assert "nowhere holds no run" in project.accelci("report", "nowhere").expect(2).output


def test_a_report_that_does_not_fit_leaves_the_old_one_and_spares_the_others(project):
    folder = RunFolder(project.root / "reports" / "latest")
    log = folder.write_log("unit/box", "t", b"0123456789\n" * 1000)
    saved(project, RunBuilder().tests({f"t{n}": attempt("failed", "same", log=log) for n in range(40)}).end())
    folder.junit.write_text(old := "<?xml version='1.0' encoding='utf-8'?>\n<testsuites name='old'/>")
    project.prefix = ["prlimit", "--fsize=200000"]
    done = project.accelci("report").expect(3)
    assert "cannot write junit.xml (File too large)" in done.output
    assert "40 failed" in done.output
    assert folder.junit.read_text() == old
    assert json.loads(folder.results.read_text())["verdict"] == "failed"
    assert sorted(os.listdir(folder.path)) == ["events.jsonl", "index.html", "junit.xml", "logs", "results.json"]


@pytest.mark.parametrize("cause", ["Broken pipe", "No space left on device"])
def test_output_that_cannot_be_written_costs_one_line(project, cause):
    folder = saved(project, RunBuilder().tests({"t": "failed"}).end())
    if cause == "Broken pipe":
        reader, writer = os.pipe()
        os.close(reader)
    else:
        writer = os.open("/dev/full", os.O_WRONLY)
    process = project.start("report", stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    [line] = process.communicate(timeout=60)[1].splitlines()
    assert cause in line
    assert process.returncode == 0
    assert folder.page.is_file()


def test_open_hands_the_page_to_the_browser(project):
    folder = saved(project, RunBuilder().tests({"t": "passed"}).end())
    browser = project.write("browser", """#!/bin/sh\necho "$1" > opened\n""")
    browser.chmod(0o755)
    project.accelci("report", "--open", env={"BROWSER": str(browser)}).expect(0)
    assert (project.root / "opened").read_text().strip() == folder.page.as_uri()


def test_our_junit_merges_back_to_the_same_outcomes(project):
    tests = {outcome: outcome for outcome in ("passed", "failed", "error", "skipped")}
    folder = saved(project, RunBuilder().tests(tests | {"flaky": ["failed", "passed"], "not_run": []}).end())
    project.accelci("report").expect(0)
    merged = project.accelci("merge", folder.junit, "--out", "merged").expect(1)
    assert merged.outcomes() == {outcome: outcome for outcome in OUTCOMES}
