"""What is stored in a run's folder: nothing over a file of the user's, no secret, and no two tests as one."""

import json
from pathlib import Path
from xml.etree import ElementTree

import pytest

from accelci.app import clean
from accelci.results.folder import RunFolder
from support.runs import RunBuilder

TOKEN = "hf_made0up1for2this3test4"


@pytest.mark.parametrize(
    "make", [lambda path: path.write_text("mine"), Path.mkdir, lambda path: path.symlink_to("../elsewhere")]
)
def test_a_latest_of_the_users_stays_and_the_newest_run_is_still_found(project, monkeypatch, make):
    monkeypatch.chdir(project.root)
    (latest := project.root / "reports/latest").parent.mkdir()
    make(latest)
    before = latest.lstat()
    for run in ("20260101-000000-ffffff", "20260101-000001-000000"):
        RunFolder.create(run, None).journal.touch()
    assert latest.lstat() == before
    assert RunFolder.open(None).path.name == run


def test_report_and_clean_touch_only_their_own_files(project):
    folder = RunBuilder().tests({"t": "passed"}).end().save(project.root / "run")
    mine = [project.write(f"run/{name}", "mine") for name in ("junit.xml", "index.html", "results.json")]
    for _ in range(2):
        assert "Report: run/index.accelci.html" in project.accelci("report", "run").expect(0).output
    assert [file.read_text() for file in mine] == ["mine"] * 3
    assert len(list(folder.path.glob("*.accelci.*"))) == 3
    assert clean._remove_run(RunFolder(folder.path))
    assert {file for file in folder.path.rglob("*") if file.is_file()} == set(mine)


@pytest.mark.parametrize("kind", ["junit", "ctest", "gtest"])
def test_long_names_that_differ_only_in_the_middle_stay_two_tests(project, kind):
    names = [f"S.{'a' * 20_000}{middle}{'z' * 20_000}" for middle in "12"]
    start, entry, end = {
        "junit": ("<testsuite>", '<testcase name="{0}"/>', "</testsuite>"),
        "ctest": ("<Site><Testing>", '<Test Status="passed"><Name>{0}</Name></Test>', "</Testing></Site>"),
        "gtest": (
            "[==========] Running 2 tests from 1 test suite.\n",
            "[ RUN      ] {0}\n[       OK ] {0} (0 ms)\n",
            "[==========] 2 tests from 1 test suite ran. (0 ms total)\n[  PASSED  ] 2 tests.\n",
        ),
    }[kind]
    project.write("found", start + "".join(map(entry.format, names)) + end)
    assert len(project.accelci("merge", "found", "--out", "run").expect(0).tests()) == 2


def test_names_that_are_spelled_alike_stay_two_cases_in_junit(project):
    folder = RunBuilder().tests({"a\nb": "failed", "a\\nb": "passed"}).end().save(project.root / "run")
    project.accelci("report", "run").expect(0)
    assert len({case.get("name") for case in ElementTree.parse(folder.junit).iter("testcase")}) == 2


def test_a_merge_stores_no_secret_of_its_inputs_and_keeps_their_tests_apart(project):
    env = {"A_TOKEN": TOKEN, "B_TOKEN": TOKEN[::-1]}
    for value in env.values():
        cases = f'<testcase name="t[{TOKEN}]"><failure>{value}</failure></testcase><testcase name="t[{TOKEN[::-1]}]"/>'
        project.write(f"in/{value}.xml", f"<testsuite>{cases}</testsuite>")
    earlier = RunBuilder().tests({f"t[{TOKEN}]": "passed"}).end().save(project.root / "in/earlier")
    project.write(earlier.artifacts("unit/box") / "env.txt", TOKEN)
    done = project.accelci("merge", "in", "--out", "run", env=env).expect(1)
    assert [len(cell["tests"]) for cell in done.results["cells"]] == [1, 2, 2]
    stored = [(str(path), path.is_file() and path.read_bytes()) for path in done.folder.rglob("*")]
    assert not any(value in f"{stored} {done.output} {json.dumps(done.results)}" for value in env.values())
    assert "env.txt holds the secret A_TOKEN" in str(stored)
