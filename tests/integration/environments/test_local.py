import json
import py_compile
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from support.project import wait_until

TINY = "python -c 'import tiny; print(tiny.VERSION)'"


def command(line, **keys):
    return {"kind": "command", "command": line, **keys}


def environments(project):
    return list(project.state.glob("environments/*"))


@pytest.mark.slow
@pytest.mark.extended
def test_an_environment_is_made_once_for_two_runs_and_again_when_an_included_file_changes(project, index):
    project.write("requirements.txt", "-r more/all.txt  # the rest\n")
    project.write("more/all.txt", "--constraint=pins.txt\ntiny\n")
    project.write("more/pins.txt", "tiny==1\n")
    project.write("test_it.py", "def test_both_are_seen():\n    import tiny, yaml\n")
    needs = {"requirements": "requirements.txt"}
    project.workflow({"one": command(TINY, **needs), "script": command("pytest -q -p no:cacheprovider", **needs)})
    runs = [project.start("run", "--out", f"../{out}") for out in "ab"]
    assert [project.finish(run).expect(0).log("one") for run in runs] == ["1\n", "1\n"]
    assert index.downloads == ["tiny-1"]

    project.write("more/pins.txt", "tiny==2\n")
    assert project.accelci("run", "--suite", "one").expect(0).log("one") == "2\n"
    assert len(environments(project)) == 2


@pytest.mark.slow
def test_the_commit_under_test_is_never_a_cached_one(package):
    package.write("editable.txt", "-e .\n")
    mine = "python -c 'import mine'"
    package.workflow(
        {
            "editable": command(mine, requirements="editable.txt"),
            "copied": command(mine, setup='cp src/mine.py "$VIRTUAL_ENV"/lib/*/site-packages/'),
            "built": command(mine, build="pip install ."),
            "without": command(f"! {mine}", needs=["built"]),
        }
    )
    for text in ("first", "second"):
        package.write("src/mine.py", f"print({text!r})")
        package.commit()
        run = package.accelci("run").expect(0)
        assert [run.log(suite) for suite in ("editable", "copied", "built")] == [f"{text}\n"] * 3
    assert "making the environment of editable" not in run.output


@pytest.mark.slow
@pytest.mark.extended
def test_setup_runs_again_only_for_a_file_that_it_read_or_by_age(project, tmp_path):
    project.write("tools/setup.sh", f'python -c "import json"; echo made >> {tmp_path}/count')

    def times_made(**keys):
        project.workflow({"one": command("true", setup="sh tools/setup.sh", **keys)})
        project.accelci("run").expect(0)
        return (tmp_path / "count").read_text().count("made")

    assert times_made() == 1
    project.write("tools/unrelated.py", "")
    assert times_made(refresh="1h") == 1
    project.write("tools/setup.sh", f"echo made >> {tmp_path}/count")
    assert times_made() == 2
    assert times_made(refresh="10ms") == 3


def test_a_failed_or_hung_setup_is_red_with_its_log_even_with_the_index_down(project, index):
    index.down = True
    project.workflow(
        {
            "fails": command("true", setup="echo the cause; exit 7"),
            "hangs": command("true", setup="python -c 'import time; time.sleep(99)'", setup_timeout=1),
        }
    )
    run = project.accelci("run").expect(1)
    assert run.outcomes("fails/box") == run.outcomes("hangs/box") == {"setup": "error"}
    failed, hung = (run.test("setup", f"{suite}/box")["attempts"][0] for suite in ("fails", "hangs"))
    assert "status 7" in failed["message"]
    assert (run.folder / failed["log"]).read_text() == "the cause\n"
    assert "timed out" in hung["message"]
    assert environments(project) == []


@pytest.mark.slow
@pytest.mark.extended
def test_an_index_that_is_down_is_tried_again_and_then_the_machines_fault(project, index):
    project.write("requirements.txt", "tiny\n")
    project.workflow({"one": command(TINY, requirements="requirements.txt")})
    index.down = True
    run = project.accelci("run").expect(3)
    [test] = run.tests().values()
    assert (test["outcome"], test["reason"]) == ("not_run", "machine")
    assert "answers with status 503" in run.output

    index.probes_until_up = 1
    assert project.accelci("run").expect(0).output.count("trying again") == 1

    project.write("requirements.txt", "tiny==9\n")
    assert "No matching distribution" in project.accelci("run").expect(1).log("setup")


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_a_setup_that_is_cut_short_leaves_nothing(project, tmp_path, number):
    project.workflow({"one": command("true", setup=f"echo $$ > {tmp_path}/pid; sleep 99")})
    process = project.start("run")
    pid = wait_until(lambda: (tmp_path / "pid").exists() and (tmp_path / "pid").read_text().strip())
    process.send_signal(number)
    project.finish(process)
    wait_until(lambda: not Path("/proc", pid).exists() and not environments(project), 30)


def test_a_full_disk_is_the_machines_fault(project):
    project.workflow({"one": command("true", setup="cat /etc/passwd > /dev/full")})
    assert "the disk filled up" in project.accelci("run").expect(3).output


@pytest.mark.extended
@pytest.mark.slow
def test_replacing_the_interpreters_torch_is_warned_of(project, tmp_path):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "base"], check=True)
    [site] = (tmp_path / "base").glob("lib/*/site-packages")
    project.write(site / "torch-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: torch\nVersion: 1\n")
    project.write(site / "pip.pth", next(path for path in sys.path if path.endswith("site-packages")))
    project.write("requirements.txt", "torch==2\n")
    project.workflow(
        {"one": command("true", requirements="requirements.txt")}, {"python": f"{tmp_path}/base/bin/python"}
    )
    for _ in ("made", "reused"):
        assert "replaces torch 1 with 2" in json.dumps(project.accelci("run").expect(0).results)
    assert (site / "torch-1.dist-info").exists()


def test_caches_outlast_a_wiped_checkout(project):
    line = "echo x >> data/deep/n; echo y >> $ACCELCI_CACHE/n; cat data/deep/n $ACCELCI_CACHE/n"
    project.workflow({"one": command(line, caches=["data/deep"])})
    project.commit()
    project.accelci("run").expect(0)
    assert project.git("status", "--porcelain") == ""
    project.git("clean", "-ffdx")
    assert project.accelci("run").expect(0).log("one").split() == ["x", "x", "y", "y"]


def test_a_build_runs_once_and_a_failed_one_is_red(project):
    shared = {"build": "echo $ACCELCI_DEVICE_COUNT >> built", "command": "cat built", "kind": "command"}
    project.workflow({"a": shared, "b": shared, "broken": command("true", build="echo no compiler; exit 2")})
    run = project.accelci("run").expect(1)
    assert run.log("a") == run.log("b") == "0\n"
    assert run.outcomes("broken/box") == {"build": "error"}
    assert run.log("build") == "no compiler\n"


def test_bytecode_does_not_hide_the_source_that_a_setup_imports(project):
    project.workflow({"one": command("true", setup="python3 -c 'import pin'")})
    project.git("init", "-q")
    py_compile.compile(project.write("pin.py", "VERSION = 1"))
    project.accelci("run").expect(0)
    project.write("pin.py", "raise SystemExit('the new pin')")
    assert "the new pin" in project.accelci("run").expect(1).output


@pytest.mark.extended
def test_setup_runs_again_for_a_variable_or_a_path_that_it_names_but_not_for_a_jobs_id(project, tmp_path):
    script = f'echo "$FLAVOUR $(env | grep -c ^JOB_)" >> {tmp_path}/count'
    project.write("deps.sh", f"{script}; [ -e extra.txt ] || [ -e {tmp_path}/flag ] || :")
    project.workflow({"one": command("true", setup="sh deps.sh")})

    def made(job, flavour="a"):
        project.accelci("run", "--out", f"../{job}", env={"FLAVOUR": flavour, "JOB_NUMBER": job}).expect(0)
        return (tmp_path / "count").read_text().splitlines()

    assert made("1") == made("2") == ["a 0"]
    assert made("3", "b") == ["a 0", "b 0"]
    project.write("extra.txt", "")
    assert len(made("4")) == 3
    project.write("../flag", "")
    assert len(made("5")) == 4


@pytest.mark.extended
def test_setup_runs_again_for_what_a_glob_or_a_makefile_names(project):
    globs = 'echo *.patch fixes/*.diff > "$VIRTUAL_ENV/seen"'
    project.write("Makefile", 'all:\n\techo $(WANTED) > "$(VIRTUAL_ENV)/seen"')

    def seen(setup, **env):
        project.workflow({"unit": {"kind": "command", "setup": setup, "command": 'cat "$VIRTUAL_ENV/seen"'}})
        return project.accelci("run", env=env).expect(0).log("unit").split()

    assert seen(globs) == ["*.patch", "fixes/*.diff"]
    project.write("a.patch", "")
    assert seen(globs) == ["a.patch", "fixes/*.diff"]
    project.write("fixes/b.diff", "")
    assert seen(globs) == ["a.patch", "fixes/b.diff"]
    assert seen("make -s", WANTED="2") == ["2"]
