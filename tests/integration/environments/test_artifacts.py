"""Artifacts arrive as they were made: in the run's folder, in other cells, and in a re-run."""

import os
import stat

import pytest

from support.backends import EVERY_BACKEND, backend_named

MAKE = """
    mkdir -p out/lib out/empty; cd out; echo code > lib/k.so.1; ln -s k.so.1 lib/k.so; ln -s lib lib64; ln -s .. lib/top
    ln -s "$PWD/lib/k.so.1" absolute; echo other > ../elsewhere; ln -s ../elsewhere copied; ln -s /etc outside
    touch fixed shared tool; chmod 444 fixed; chmod 664 shared; chmod 750 tool; touch -d @1000000000 tool
    touch -d @1100000000 . lib empty; chmod 555 lib; chmod 700 empty; chmod 750 .
"""
LOOK = """
    cd out; readlink lib/k.so lib64 lib/top absolute; cat copied
    stat -c %a fixed shared; stat -c %a:%Y tool . lib empty
"""
LINKS = {"lib/k.so": "k.so.1", "lib64": "lib", "lib/top": "..", "absolute": "lib/k.so.1"}
SEEN = [*LINKS.values(), "other", "444", "664", "750:1000000000"]
FOLDERS = {".": 0o750, "lib": 0o555, "empty": 0o700}
SEEN += [f"{mode:o}:1100000000" for mode in FOLDERS.values()]


def command(script, **keys):
    return {"kind": "command", "command": script, **keys}


def kept(run):
    """The files and links of all cells."""
    found = (os.path.join(at, name) for at, _, names in os.walk(run.folder / "artifacts") for name in names)
    return sorted(os.path.relpath(path, run.folder).split("/", 2)[2] for path in found)


def assert_as_made(run):
    [out] = run.folder.glob("artifacts/*/out")
    assert {name: os.readlink(out / name) for name in LINKS} == LINKS
    assert ((out / "copied").is_symlink(), (out / "empty").is_dir(), os.path.lexists(out / "outside")) == (0, 1, 0)
    assert [stat.S_IMODE((out / name).stat().st_mode) for name in ("fixed", "shared", "tool")] == [0o444, 0o644, 0o750]
    assert (out / "tool").stat().st_mtime == 1e9
    assert {name: stat.S_IMODE((out / name).stat().st_mode) for name in FOLDERS} == FOLDERS
    assert {(out / name).stat().st_mtime for name in FOLDERS} == {1.1e9}


@pytest.fixture(params=EVERY_BACKEND)
def anywhere(request, project):
    return backend_named(request.param, project, request).project


def test_modes_times_and_links_arrive_and_dumps_come_only_from_a_failure(anywhere):
    dumps = {"failure_artifacts": ["core.*", "never"]}
    suites = {
        "make": command(f"touch core.1; {MAKE}", artifacts=["out"], optional_artifacts=["none/*"], **dumps),
        "use": command(f"touch core.2; {LOOK} false", needs=["make"], **dumps),
    }
    anywhere.workflow(suites)
    run = anywhere.finish(anywhere.start("run", umask=0o022)).expect(1)
    assert (run.outcomes(), run.log("use").split()) == ({"make": "passed", "use": "failed"}, SEEN)
    assert_as_made(run)
    assert [name for name in kept(run) if "core" in name] == ["on-failure.accelci/core.2"]
    assert "the link out/outside is not kept" in " ".join(run.output.split())


def without_roots_powers(project):
    """A read-only folder then stops root as it does any user."""
    project.prefix = ["setpriv", "--bounding-set=-dac_override"] if os.geteuid() == 0 else []


@pytest.mark.extended
def test_a_rerun_and_a_merge_keep_them_so_and_clean_removes_them(project):
    without_roots_powers(project)
    project.workflow({"make": command(MAKE, artifacts=["out"]), "use": command(f"{LOOK} false", needs=["make"])})
    project.commit()
    first = project.finish(project.start("run", umask=0o022)).expect(1)
    again = project.accelci("rerun").expect(1)
    assert again.log("use").split() == ["644" if each == "664" else each for each in SEEN]
    assert_as_made(again)
    assert_as_made(project.accelci("merge", first.folder, again.folder, "--out", "../merged").expect(1))
    project.accelci("clean", "--older-than", "0")
    assert not first.folder.exists()


@pytest.mark.extended
def test_a_read_only_folder_is_filled_by_two_suites_and_handed_on_again(anywhere):
    if anywhere.runner.get("backend", "local") == "local":
        without_roots_powers(anywhere)
    else:
        anywhere.runner["user"] = "1500"
    make = "mkdir -p out/ro; touch out/ro/{}; touch -d @1100000000 out/ro; chmod 555 out/ro"
    suites = {name: command(make.format(name), artifacts=["out/*/*"]) for name in "ab"}
    suites["edit"] = command("echo more >>out/ro/b", build="echo new >out/ro/a", needs=["a", "b"], artifacts=["out"])
    suites["use"] = command("cat out/ro/*; stat -c %a:%Y out/ro", needs=["edit"])
    anywhere.workflow(suites)
    assert anywhere.accelci("run").expect(0).log("use").split() == ["new", "more", "555:1100000000"]


def test_no_wildcard_follows_a_link_to_a_folder_but_a_name_does(project):
    make = "mkdir -p out/v1 real; touch out/v1/a.so real/b.so; ln -s v1 out/current; ln -s real named"
    project.workflow({"make": command(make, artifacts=["out/*/*.so", "named/*.so"])})
    assert kept(project.accelci("run").expect(0)) == ["named/b.so", "out/v1/a.so"]


def test_an_optional_artifact_is_handed_on_and_a_flaky_tests_dump_is_not(project):
    flaky = "touch made; test -e core || { touch core; false; }"
    suites = {
        "make": command(flaky, retries=1, optional_artifacts=["made", "absent"], failure_artifacts=["core"]),
        "use": command("ls -A", needs=["make"]),
    }
    project.workflow(suites)
    run = project.accelci("run").expect(0)
    assert kept(run) == ["made", "on-failure.accelci/core"]
    assert {"made", "core", "on-failure.accelci"}.intersection(run.log("use").split()) == {"made"}


@pytest.mark.variants
@pytest.mark.parametrize(
    ("suite", "arguments"),
    [
        ({"build": "touch core; false"}, []),
        ({"args": "-x"}, []),
        ({}, ["--max-failures", "1"]),
        ({"build": "touch core; false"}, ["--max-failures", "1"]),
    ],
)
def test_dumps_are_kept_from_a_failed_build_and_from_a_cell_that_stops_early(project, suite, arguments):
    tests = "import time\ndef test_a(): open('core', 'w'); assert False\ndef test_b(): time.sleep(60)"
    project.pytest_suite(tests, {"devices": 1}, failure_artifacts=["core"], **suite)
    run = project.accelci("run", *arguments).expect(1)
    assert kept(run) == ["on-failure.accelci/core"]
    assert not (project.root / "core").exists()


@pytest.mark.parametrize("target", ["../build/missing.so", "../build"])
def test_a_link_that_leads_to_no_artifact_is_none(project, target):
    project.workflow({"make": command(f"mkdir dist build; ln -s {target} dist/k.so", artifacts=["dist/*.so"])})
    assert "dist/k.so leads to no artifact" in " ".join(project.accelci("run").expect(1).output.split())


@pytest.mark.extended
def test_each_run_keeps_its_own_dumps_and_the_source_is_none(project):
    tests = "def test_a(): pass\ndef test_b(): open('core.dump', 'w'); assert False"
    project.write("core.py", "")
    project.pytest_suite(tests, failure_artifacts=["core*"])
    project.commit()
    project.accelci("run").expect(1)
    names = kept(project.accelci("rerun").expect(1))
    assert (len(names), {name.partition("/")[2] for name in names}) == (2, {"core.dump"})


@pytest.mark.extended
def test_the_dump_of_a_listing_is_kept(anywhere):
    anywhere.pytest_suite("import os; open('core', 'w'); os._exit(3)", failure_artifacts=["core"])
    assert kept(anywhere.accelci("run").expect(1)) == ["on-failure.accelci/core"]


def test_a_link_with_a_secret_is_not_kept(project):
    suite = command("mkdir out; touch out/file; ln -s $KEY out/link", artifacts=["out"])
    project.workflow({"make": suite}, {"secrets": ["KEY"]})
    assert kept(project.accelci("run", env={"KEY": "hunter2-hunter2"}).expect(0)) == ["out/file"]
