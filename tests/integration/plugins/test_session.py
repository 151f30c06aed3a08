"""A cell's one session, where the comparison with other tools cannot reach: stops, retries, shards and lost hosts."""

import os
import signal
import subprocess

import pytest

from differential.compare import junit_outcomes
from support.backends import in_rig, processes_marked, wait_for_start
from support.project import BIN, wait_until

pytestmark = pytest.mark.slow

STEPS = "import pytest\n@pytest.mark.parametrize('n', range(4))\ndef test_step(n): pass"
FAILS_ONCE = """
    import os, ops
    def test_steady(): ops.first()
    def test_shaky():
        ops.second()
        if not os.path.exists(os.environ["TRIED"]):
            os.mkdir(os.environ["TRIED"])
            assert False
"""
OPS = "def first():\n    return 1\ndef second():\n    return 2"


def own_report(project):
    return {name.split("::")[-1]: outcome for name, outcome in junit_outcomes(project.root / "own.xml").items()}


@pytest.mark.parametrize(
    "conftest",
    [
        "def pytest_runtest_teardown(item): item.session.shouldstop = 'dirty'",
        "import pytest\ndef pytest_runtest_call(): pytest.exit('dirty', returncode=0)",
    ],
    ids=["shouldstop", "exit"],
)
def test_a_worker_that_stops_its_session_stops_the_cell_and_the_report_is_written(project, conftest):
    project.write("conftest.py", conftest)
    project.pytest_suite(STEPS, {"devices": 1}, retries=1, mute=["test_step*"], args=["--junitxml=own.xml"])
    run = project.accelci("run").expect(1)
    assert "dirty" in run.test("session")["message"]
    assert [run.outcomes()[f"test_step[{n}]"] for n in (1, 2, 3)] == ["not_run"] * 3
    assert [*own_report(project)] == ["test_step[0]"]


@pytest.mark.parametrize(
    "hook",
    [
        "def pytest_testnodeready(node): node.config.pluginmanager.getplugin('dsession').shouldstop = 'dirty'",
        "def pytest_testnodeready(): raise RuntimeError('dirty')",
        "def pytest_sessionfinish(session):\n  if 'workerinput' not in vars(session.config): pytest.exit('dirty', 1)",
    ],
    ids=["stops", "raises", "fails"],
)
def test_what_only_the_controller_finds_makes_the_cell_red(project, hook):
    project.write("conftest.py", f"import pytest\n{hook}")
    project.pytest_suite(STEPS)
    assert "dirty" in project.accelci("run").expect(1).test("session")["message"]


@pytest.mark.parametrize("session", ["spread", "plain"])
def test_the_projects_reports_hold_each_tests_last_attempt(project, tmp_path, session):
    project.write("ops.py", OPS)
    keys = {"args": "--junitxml=own.xml --cov=ops --cov-fail-under=100", "env": {"TRIED": str(tmp_path / "tried")}}
    project.pytest_suite(FAILS_ONCE, retries=1, session=session, **keys)
    assert project.accelci("run").expect(0).outcomes() == {"test_steady": "passed", "test_shaky": "flaky"}
    assert own_report(project) == {"test_steady": "passed", "test_shaky": "passed"}
    assert (project.root / "own.xml").read_text().count("<testcase") == 2


@pytest.mark.extended
def test_a_coverage_target_holds_over_shards_and_a_rerun(project, tmp_path):
    project.write("ops.py", OPS)
    keys = {"args": "--cov=ops --cov-fail-under=100", "env": {"TRIED": str(tmp_path / "tried")}}
    project.pytest_suite(FAILS_ONCE, artifacts=["ops.py"], **keys)  # so it has a workspace
    project.commit()
    statuses = [project.accelci("run", "--shard", f"{n}/2", "--out", tmp_path / str(n)).status for n in (1, 2)]
    assert sorted(statuses) == [0, 1]
    project.accelci("merge", tmp_path / "1", tmp_path / "2", "--out", tmp_path / "merged").expect(1)
    run = project.accelci("rerun", tmp_path / "merged").expect(0)
    assert run.test("test_steady")["carried_from"]
    data = sorted(run.folder.glob("outputs/*/*/.coverage"))
    for command in (["combine", "--keep", *data], ["report", "--fail-under=100"]):
        subprocess.run([BIN / "coverage", *command], cwd=project.root, check=True)
    assert len(data) == 3


@pytest.mark.parametrize("keys", [{}, {"isolate": "file"}])
def test_a_process_that_runs_no_test_cannot_fail_the_session_for_that(project, keys):
    project.write(
        "conftest.py",
        """
        def pytest_sessionfinish(session):
            if "passed" not in session.config.pluginmanager.get_plugin("terminalreporter").stats: session.exitstatus = 1
        """,
    )
    project.write("test_later.py", "import pytest\n@pytest.mark.skip\ndef test_later(): pass")
    project.pytest_suite("def test_it(): pass", {"devices": 1}, **keys)
    project.accelci("run").expect(0)


def test_a_property_of_the_suite_reaches_the_results_and_the_projects_junit(project):
    project.write(
        "conftest.py",
        """
        import pytest
        @pytest.fixture(scope="session", autouse=True)
        def driver(record_testsuite_property): record_testsuite_property("driver", 25.2)
        """,
    )
    project.pytest_suite("def test_a(): pass\ndef test_b(): pass", isolate="test", args="--junitxml=own.xml")
    run = project.accelci("run").expect(0)
    assert run.test("test_a")["attempts"][0]["properties"] == [{"name": "driver", "value": "25.2"}]
    assert (project.root / "own.xml").read_text().count('<property name="driver" value="25.2"') == 1


@pytest.mark.variants
@pytest.mark.parametrize(
    "clears",
    [
        "@pytest.fixture(scope='session', autouse=True)\ndef plots(): shutil.rmtree('plots', True); os.mkdir('plots')",
        "@pytest.fixture(scope='session', autouse=True)\ndef plots(): [*map(os.remove, glob.glob('plots/*'))]",
        "def pytest_configure(): subprocess.run('rm -rf ./plots && mkdir plots', shell=True, check=True)",
        "def pytest_sessionstart(): os.system('rm -f plots/*')",
    ],
    ids=["fixture", "fixture by file", "command", "command by file"],
)
def test_a_late_worker_that_clears_a_folder_keeps_only_what_this_session_wrote(project, clears):
    project.write("conftest.py", f"import glob, os, pytest, shutil, subprocess\n{clears}")
    project.write("plots/old", "")
    os.utime(project.root / "plots/old", (0, 0))
    tests = "import pytest\n@pytest.mark.parametrize('n', '01')\ndef test_plot(n): open(f'plots/{n}', 'w').close()"
    project.pytest_suite(tests, {"devices": 1}, isolate="test")
    project.accelci("run").expect(0)
    assert sorted(os.listdir(project.root / "plots")) == ["0", "1"]
    assert not [*project.root.glob(".accelci-*")]


def test_what_a_sessions_fixtures_make_and_remove_stays_removed(project):
    project.write(
        "conftest.py",
        """
        import os, pytest, shutil
        @pytest.fixture(scope="session")
        def archive(): open("data.tar", "w").close()
        @pytest.fixture(scope="session", autouse=True)
        def data(archive):
            os.system("mkdir data && touch data/part")
            os.system("rm data.tar")
            shutil.rmtree("data")
        """,
    )
    project.pytest_suite("import glob\ndef test_it(): assert not glob.glob('data*')", {"devices": 1})
    project.accelci("run").expect(0)


def test_two_cells_in_one_checkout_keep_their_folder_and_their_reports(project):
    project.write(
        "conftest.py",
        """
        import os, shutil
        def pytest_addoption(parser): parser.addoption("--names")
        def pytest_sessionstart(session):
            global NAMES
            NAMES = not hasattr(session.config, "workerinput") and open(session.config.option.names, "w", buffering=1)
            if NAMES: os.makedirs("models", exist_ok=True)
        def pytest_runtest_logfinish(nodeid):
            if NAMES: print(nodeid, file=NAMES)
        def pytest_sessionfinish():
            if NAMES: shutil.rmtree("models")
        """,
    )
    project.write(
        "test_it.py",
        """
        import glob, os, time
        def wait_for(pattern):
            while not glob.glob(pattern): time.sleep(0.05)
        def test_quick(): wait_for("models/slow")
        def test_slow():
            open("models/slow", "w").close()
            wait_for("reports/*/outputs/quick*")
            assert os.path.exists("models/slow")
        """,
    )
    suites = {n: {"kind": "pytest", "args": f"--names=names.txt -k {n}", "timeout": 60} for n in ("quick", "slow")}
    project.workflow(suites, {"devices": 2})
    run = project.accelci("run").expect(0)
    assert not (project.root / "models").exists()
    reports = [path.read_text() for path in sorted(run.folder.glob("outputs/*/*/names.txt"))]
    assert reports == ["test_it.py::test_quick\n", "test_it.py::test_slow\n"]


def test_a_controller_that_is_alone_removes_files_during_its_session(project):
    project.write(
        "conftest.py",
        """
        import os, shutil
        def pytest_configure_node(node): os.makedirs(f"db-{node.gateway.id}", exist_ok=True)
        def pytest_testnodedown(node): shutil.rmtree(f"db-{node.gateway.id}", ignore_errors=True)
        """,
    )
    project.pytest_suite("import os\ndef test_it(worker_id): assert os.path.isdir(f'db-{worker_id}')", {"devices": 1})
    project.accelci("run").expect(0)
    assert not [*project.root.glob("db-*")]


def test_a_controller_can_remove_files_in_a_pool_of_processes(project):
    project.write(
        "conftest.py",
        """
        import multiprocessing, os
        def pytest_sessionfinish(session):
            if not hasattr(session.config, "workerinput"):
                with multiprocessing.Pool(1) as pool: pool.map(os.remove, ["weights"])
        """,
    )
    project.pytest_suite("def test_it(): open('weights', 'w').close()", {"devices": 1})
    project.accelci("run").expect(0)
    assert not (project.root / "weights").exists()


def test_a_conftest_that_finds_xdist_may_add_any_of_its_hooks(project):
    project.write(
        "conftest.py",
        """
        class WithXdist:
            def pytest_xdist_auto_num_workers(self, config): return 2
            def pytest_xdist_make_scheduler(self, config, log): pass
            def pytest_handlecrashitem(self, crashitem, report, sched): pass
        def pytest_configure(config):
            if config.pluginmanager.hasplugin("xdist"): config.pluginmanager.register(WithXdist())
        """,
    )
    project.pytest_suite("def test_it(): pass", {"devices": 1}, args="-p no:xdist")
    project.accelci("run").expect(0)


def test_basetemp_holds_only_the_last_run_and_is_no_output(project):
    project.pytest_suite("def test_it(tmp_path): (tmp_path / 'weights').touch()", {"devices": 1}, args="--basetemp=tmp")
    runs = [project.accelci("run").expect(0) for _ in range(2)]
    assert len({path.resolve() for path in project.root.glob("tmp/**/weights")}) == 1
    assert not [*runs[1].folder.glob("outputs/**/weights")]


def test_the_hooks_of_a_cancelled_session_are_not_told_of_a_success(project):
    project.write("conftest.py", "def pytest_sessionfinish(exitstatus): open('status', 'w').write(f'{exitstatus:d}')")
    project.pytest_suite("import time\ndef test_it(): time.sleep(60)", {"devices": 1})
    process = project.start("run")
    wait_for_start(project, "test_it")
    process.send_signal(signal.SIGTERM)
    run = project.finish(process)
    assert ((project.root / "status").read_text(), run.outcomes()) == ("1", {"test_it": "not_run"})


@pytest.mark.parametrize(("installed", "taken"), [("old", "src"), ("new", "site-packages")])
def test_a_package_in_src_wins_over_an_installed_one_that_differs(project, tmp_path, installed, taken):
    subprocess.run([BIN / "python", "-m", "venv", "--without-pip", tmp_path / "image"], check=True)
    [site] = tmp_path.glob("image/lib/*/site-packages")
    (site / "pytest.pth").write_text(os.path.dirname(pytest.__path__[0]))
    project.write(site / "ops/__init__.py", f"CODE = '{installed}'")
    project.write("src/ops/__init__.py", "CODE = 'new'")
    runner = {"devices": 1, "python": str(tmp_path / "image/bin/python")}
    project.pytest_suite(f"import ops\ndef test_it(): assert ops.__file__.split('/')[-3] == '{taken}'", runner)
    project.accelci("run").expect(0)


def test_a_conftest_that_needs_a_card_gets_a_plain_session(project):
    project.write("conftest.py", "import os\nassert os.environ.get('MASTER_PORT', '0') != '0', 'no card is here'")
    project.pytest_suite("def test_it(request): assert not hasattr(request.config, 'workerinput')")
    [warning] = project.accelci("run").expect(0).results["warnings"]
    assert "plain session" in warning
    assert "no card is here" in warning


def test_workers_inherit_what_the_controller_chose_for_them_but_not_that_it_has_no_card(project, fake_tools):
    fake_tools.ascend([0])
    project.env["PATH"] = f"{fake_tools.path}:{project.env['PATH']}"
    project.runner = {"vendor": "ascend"}
    project.write(
        "conftest.py",
        """
        import os, uuid
        NAME = os.environ.get("PYTEST_XDIST_WORKER")
        CARDS = os.environ["ASCEND_RT_VISIBLE_DEVICES"]
        os.environ.setdefault("DEVICE", "npu" if CARDS else "cpu")
        os.environ.setdefault("TOKENS", "8192" if CARDS else "1024")
        os.environ.setdefault("RUN", uuid.uuid4().hex)
        if not NAME: os.environ["SAME_RUN"], os.environ["BY_NAME"] = os.environ["RUN"], "1"
        def start(): os.environ["AFTER_RETURN"] = "1"
        def pytest_configure(config):
            if not CARDS: os.environ["INTERPRET"] = "1"
            if hasattr(config, "workerinput"): return
            start()
        def pytest_configure_node(): os.environ["IN_HOOK"] = "1"
        """,
    )
    project.pytest_suite(
        """
        from os import environ
        def test_it():
            assert (environ["DEVICE"], environ.get("INTERPRET"), environ["RUN"]) == ("npu", None, environ["SAME_RUN"])
            assert environ["TOKENS"] == "8192"
            assert environ["BY_NAME"] == environ["AFTER_RETURN"] == environ["IN_HOOK"] == "1"
        """
    )
    project.accelci("run").expect(0)


def test_late_workers_keep_a_file_that_each_starts_anew_and_stay_on_their_cards(project):
    project.write(
        "conftest.py",
        """
        import os
        def pytest_configure(config):
            with open("losses.csv", "w") as file: file.write("step\\n")
            os.environ["CUDA_VISIBLE_DEVICES"] = "7"
        """,
    )
    project.pytest_suite(
        """
        import os, pytest
        @pytest.mark.parametrize("n", range(2))
        def test_step(n):
            assert os.environ["CUDA_VISIBLE_DEVICES"] != "7"
            with open("losses.csv", "a") as file: print(n, file=file)
        """,
        {"devices": 1},
        isolate="test",
    )
    project.accelci("run").expect(0)
    assert (project.root / "losses.csv").read_text().split() == ["step", "0", "1"]


@pytest.mark.parametrize("keeps", ["items", "items[1::2]"], ids=["alike", "split"])
def test_an_isolated_process_collects_other_files_only_if_they_change_its_tests(project, keeps):
    project.write("conftest.py", f"def pytest_collection_modifyitems(items): items[:] = {keeps}")
    project.write("test_a.py", "print(file=open('imported', 'a'))\ndef test_a(): pass")
    project.pytest_suite("def test_b(): pass", {"devices": 1}, isolate="file")
    assert project.accelci("run").expect(0).outcomes()["test_b"] == "passed"
    assert len((project.root / "imported").read_text()) == 2  # by the listing, and by one of the two files' processes


@pytest.mark.engine
def test_a_controller_that_is_lost_starts_again_and_is_told_everything(project, rig):
    in_rig(project, rig)
    project.pytest_suite(
        """
        import os, time
        def test_before(): pass
        def test_after():
            time.sleep(3)
        """,
        {"devices": [4]},
        args=["--junitxml=own.xml"],
    )
    process = project.start("run")
    wait_for_start(project, "test_after")
    [pid] = wait_until(lambda: [p for p, c in processes_marked(f"{project.root}").items() if "pytest.controller" in c])
    with open(f"/proc/{pid}/stat") as status:
        os.kill(int(status.read().rpartition(")")[2].split()[1]), signal.SIGKILL)  # its agent
    project.finish(process).expect(0)
    assert own_report(project) == {"test_before": "passed", "test_after": "passed"}
