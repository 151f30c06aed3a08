import contextlib
import json
import shutil
import sqlite3
import subprocess
import sys

import pytest

from rig.needs import require

GUARDED = "import pytest\nops = pytest.importorskip('ops')\ndef test_it(): pass\n"
SOURCES = {
    "ops.py": "",
    "conftest.py": "",
    "probe.py": "try: import ops; BROKEN = False\nexcept ImportError: BROKEN = True\n",
    "raises.py": "import pytest\ndef need_ops(): pytest.importorskip('ops')\n",
    "refuses.py": "import probe, unittest\ndef need_ops():\n    if probe.BROKEN: raise unittest.SkipTest('no')\n",
    "marks.py": "import probe, pytest\nneeds_ops = pytest.mark.skipif(probe.BROKEN, reason='no ops')\n",
    "unused.py": "import pytest\nnever = pytest.mark.skipif(False, reason='never')\n",
    "tests/test_plain.py": "def test_it(): pass\n",
    "tests/test_module.py": GUARDED,
    "tests/test_helper.py": "import raises\ndef test_it(): raises.need_ops()\n",
    "tests/test_mark.py": "import marks, unused\n@unused.never\n@marks.needs_ops\ndef test_it(): pass\n",
    "tests/test_case.py": """
        import refuses, unittest
        class T(unittest.TestCase):
            def test_it(self): refuses.need_ops()
        """,
    "tests/test_cases.py": """
        import probe, pytest
        @pytest.mark.parametrize("n", [] if probe.BROKEN else [1])
        def test_it(n): pass
        """,
    "tests/folder/conftest.py": "import pytest\npytest.importorskip('ops')\n",
    "tests/folder/test_in_folder.py": "def test_it(): pass\n",
    "tests/fixture/conftest.py": """
        import pytest
        @pytest.fixture(scope="session")
        def ops(): pytest.importorskip("ops")
        """,
    "tests/fixture/test_fixture.py": "def test_first(ops): pass\ndef test_cached(ops): pass\n",
    "tests/hook/conftest.py": """
        import probe
        def pytest_collection_modifyitems(items):
            for item in items:
                if probe.BROKEN and item.name == "test_hooked": item.add_marker("skip")
        """,
    "tests/hook/test_hook.py": "def test_hooked(): pass\n",
}
SKIPPED_BY = {
    "tests/test_module.py::test_it": "tests/test_module.py",
    "tests/test_helper.py::test_it": "raises.py",
    "tests/test_mark.py::test_it": "marks.py",
    "tests/test_case.py::T::test_it": "refuses.py",
    "tests/test_cases.py::test_it[1]": "tests/test_cases.py",
    "tests/folder/test_in_folder.py::test_it": "tests/folder/conftest.py",
    "tests/fixture/test_fixture.py::test_first": "tests/fixture/conftest.py",
    "tests/fixture/test_fixture.py::test_cached": "tests/fixture/conftest.py",
    "tests/hook/test_hook.py::test_hooked": "tests/hook/conftest.py",
}
PULL = {"GITHUB_BASE_REF": "main"}


def excuses(run):
    changes = run.results["comparison"]["changes"]
    return {change["test"]: change["excuse"] for change in changes if change["kind"] == "now_skipped"}


def touch(project, *names):
    for name in names:
        with (project.root / name).open("a") as file:
            file.write("# on purpose\n")


def pass_on_main(project, sources):
    for name, text in sources.items():
        project.write(name, text)
    project.commit()
    run = project.accelci("run", "--out", "reports/main").expect(0)
    project.write("ops.py", "import no_such_module\n")
    return run


def test_a_broken_import_is_red_until_the_files_that_skip_are_edited(project, tmp_path):
    project.workflow({"unit": {"kind": "pytest", "paths": ["tests"]}})
    pass_on_main(project, SOURCES)
    touch(project, "probe.py", "unused.py", "conftest.py", "accelci.yaml", "tests/test_plain.py")
    red = project.accelci("run", "--out", "reports/red").expect(1)
    assert excuses(red) == dict.fromkeys(SKIPPED_BY)
    assert "9 tests used to run" in red.output
    assert "To accept a skip" in red.output
    assert 'failures="1"' in (red.folder / "junit.xml").read_text()

    elsewhere = {"ACCELCI_STATE": str(tmp_path / "elsewhere")}
    gate = project.accelci("merge", red.folder, "--out", "reports/gate", env=elsewhere).expect(1)
    assert excuses(project.accelci("rerun", gate.folder, env=elsewhere).expect(1)) == excuses(red)

    touch(project, *set(SKIPPED_BY.values()))
    accepted = project.accelci("run").expect(0)
    assert excuses(accepted) == dict.fromkeys(SKIPPED_BY, "asked_for")
    assert "the change asks for it" in accepted.output


@pytest.mark.slow
@pytest.mark.extended
def test_shards_in_a_shallow_clone_and_a_gate_without_a_checkout_know_the_change(project, tmp_path):
    project.workflow({"unit": {"kind": "pytest"}})
    tests = {"test_a.py": GUARDED, "test_b.py": GUARDED, "test_c.py": "def test_it(): pass\n"}
    baseline = pass_on_main(project, {"ops.py": "", **tests}).folder
    touch(project, "test_a.py")
    project.commit()
    expected = {"test_a.py::test_it": "asked_for", "test_b.py::test_it": None}
    origin, project.root = project.root, tmp_path / "shallow"
    subprocess.run(["git", "clone", "-q", "--depth=1", origin.as_uri(), project.root], check=True)
    shards = [project.accelci("run", f"--shard={n}/2", "--out", tmp_path / f"shard{n}", env=PULL) for n in (1, 2)]
    assert [excuses(shard) for shard in shards] == [{}, {}]  # this clone is another project, with no history
    shutil.rmtree(project.root)
    shutil.rmtree(origin / ".git")
    project.root.mkdir()
    gate = project.accelci("merge", *(shard.folder for shard in shards), "--baseline", baseline, "--out", "gate")
    assert excuses(gate.expect(1)) == expected


@pytest.mark.extended
@pytest.mark.slow
def test_git_tells_the_change_where_the_baseline_has_no_fingerprints(project):
    project.workflow({"unit": {"kind": "pytest"}})
    main = pass_on_main(project, {"ops.py": "", "test_a.py": GUARDED, "test_b.py": GUARDED})
    with contextlib.closing(sqlite3.connect(f"{project.env['ACCELCI_STATE']}/history.db")) as history:
        history.executescript("DROP TABLE commits; DROP TABLE skips")
    touch(project, "test_a.py")
    expected = {"test_a.py::test_it": "asked_for", "test_b.py::test_it": None}
    assert excuses(project.accelci("run").expect(1)) == expected
    (main.folder / "events.jsonl").unlink()
    info = main.results["info"] | {"fingerprints": "", "commit": "0" * 40}
    (main.folder / "results.json").write_text(json.dumps(main.results | {"info": info}))
    assert "The changed files are not known" in project.accelci("report", "--baseline", main.folder).expect(0).output


@pytest.mark.extended
@pytest.mark.slow
def test_lists_widths_result_files_and_ctest_entries(project):
    require(shutil.which("cmake"), "cmake is not installed")
    script = "try: import ops\nexcept ImportError: import sys, traceback; traceback.print_exc(); sys.exit(77)\n"
    entries = "".join(
        f"add_test(NAME {name} COMMAND {sys.executable} ${{CMAKE_SOURCE_DIR}}/{name}.py)\n"
        f"set_tests_properties({name} PROPERTIES SKIP_RETURN_CODE 77)\n"
        for name in ("kept", "edited")
    )
    command = "python -m pytest inner --junitxml=reports/inner.xml"
    suites = {
        "unit": {"kind": "pytest", "paths": ["tests"], "disable": "disabled.txt"},
        "inner": {"kind": "command", "command": command, "results": ["reports/inner.xml"]},
        "native": {
            "kind": "ctest",
            "root": "reports/build",
            "build": "cmake -S ../.. -B .",
        },
    }
    project.workflow(suites)
    plain = "def test_it(): pass\n"
    sources = {"ops.py": "", "disabled.txt": "", "kept.py": script, "edited.py": script}
    sources |= {"CMakeLists.txt": f"cmake_minimum_required(VERSION 3.14)\nproject(p NONE)\nenable_testing()\n{entries}"}
    sources |= {f"tests/test_{name}.py": plain for name in ("plain", "listed", "wide")}
    sources |= {"inner/test_kept.py": GUARDED, "inner/test_edited.py": GUARDED, "inner/test_plain.py": plain}
    pass_on_main(project, sources)
    touch(project, "edited.py", "inner/test_edited.py")
    project.write("disabled.txt", "tests/test_listed.py\n")
    project.write("tests/test_wide.py", f"import pytest\n@pytest.mark.devices(9)\n{plain}")
    asked_for = ["tests/test_listed.py::test_it", "tests/test_wide.py::test_it", "inner.test_edited::test_it", "edited"]
    run = project.accelci("run").expect(1)
    assert excuses(run) == dict.fromkeys(asked_for, "asked_for") | {"inner.test_kept::test_it": None, "kept": None}
    assert {cell["name"] for cell in run.results["cells"] if cell["verdict"] == "passed"} == {"unit/box"}
