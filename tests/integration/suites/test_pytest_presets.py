"""The presets `deepspeed` and `checkpoint-engine`, on small imitations of those projects' conventions."""

import glob
import os
import signal

import pytest

from support.project import wait_until

HARNESS = """
    import os
    import pytest

    def get_master_port():
        return "29500"

    class DistributedTest:
        is_dist_test, world_size, reuse_dist_env, _pool_cache = True, 2, False, {}

    def distributed_fixture(name, size):
        def fixture(): pass
        fixture.is_dist_fixture, fixture.world_size = True, size
        return pytest.fixture(fixture, name=name)

    def make_buffer():
        path = f"/dev/shm/deepspeed_allreduce_buffer_{os.getuid()}_{os.environ['TAG']}_{get_master_port()}_0"
        open(path, "w").close()
"""
HEAD = """
        import os, subprocess, sys, time, pytest
        from unit.common import *
"""


@pytest.fixture
def deepspeed(project):
    project.write("unit/__init__.py", "")
    project.write("unit/common.py", HARNESS)

    def suite(source, runner=None, **keys):
        project.write("test_it.py", HEAD + source)
        project.workflow({"unit": {"preset": "deepspeed", **keys}}, runner)

    return suite


@pytest.fixture
def buffers(project):
    project.env["TAG"] = f"test{os.getpid()}"
    prefix = f"/dev/shm/deepspeed_allreduce_buffer_{os.getuid()}_{project.env['TAG']}_"
    yield prefix
    for path in glob.glob(f"{prefix}*"):
        os.unlink(path)


@pytest.mark.slow
def test_deepspeed_widths_and_order(project, deepspeed):
    deepspeed(
        """
        wide = distributed_fixture("wide", 3)
        @pytest.fixture(autouse=True)
        def journal(request):
            with open("journal", "ab", buffering=0) as file:
                file.write(f"{request.node.name} ".encode())
                yield
                file.write(f"{request.node.name} ".encode())
        def test_plain(): assert os.environ["DS_ACCELERATOR"] == "cpu"
        def test_plain_with_fixture(wide): pass
        @pytest.mark.sequential
        def test_sequential(): time.sleep(0.2)

        class TestDefault(DistributedTest):
            def test_default(self): pass
        class TestSizes(DistributedTest):
            world_size = [3, 1]
            def test_list(self): pass
            @pytest.mark.parametrize("world_size", [1, 8])
            def test_argument(self, world_size): pass
            @pytest.mark.world_size(2)
            @pytest.mark.parametrize("world_size", [1])
            def test_marker(self, world_size): pass
            @pytest.mark.world_size(1)
            def test_fixture(self, wide): pass
            @pytest.mark.devices(1)
            def test_own_mark(self): pass
            @pytest.mark.world_size([1, 2, 8, 3])
            def test_list_that_partly_fits(self): assert False
            @pytest.mark.world_size([1, 8])
            def test_list_and_fixture(self, wide): pass
            @pytest.mark.world_size([8, 1])
            def test_list_that_starts_too_wide(self): pass
            @pytest.mark.world_size("two")
            def test_bad(self): pass
        class TestSelfSized(DistributedTest):
            world_size = [n for n in (1, 2, 4) if n <= int(os.environ["LOCAL_SIZE"])]
            def test_self_sized(self): assert self.world_size == [1, 2, 4]

        class Pool(list):
            def terminate(self): pass
        class TestReuse(DistributedTest):
            reuse_dist_env = True
            @pytest.mark.parametrize("step", range(3))
            def test_reuse(self, step):
                pool = self._pool_cache.setdefault(2, Pool())
                assert pool == [*range(step)]
                pool.append(step)
        class TestReuseAgain(TestReuse): pass
        """,
        {"devices": 4},
    )
    run = project.accelci("run").expect(1)
    assert {name: got for name, got in run.outcomes().items() if got != "passed"} == {
        "test_argument[8]": "skipped",
        "test_list_that_starts_too_wide": "skipped",
        "test_list_that_partly_fits": "failed",
        "test_bad": "error",
    }
    assert all(test["outcome"] == "passed" for name, test in run.tests().items() if "Reuse" in name)
    widths = {"plain": 1, "plain_with_fixture": 3, "default": 2, "list": 3, "argument[1]": 1, "marker[1]": 2}
    widths |= {"list_that_partly_fits": 2, "list_and_fixture": 3}
    for name, width in (widths | {"fixture": 3, "own_mark": 1, "self_sized": 4}).items():
        assert len(run.test(f"test_{name}")["attempts"][0]["devices"]) == width, name
    assert (project.root / "journal").read_text().split()[-2:] == ["test_sequential"] * 2


def test_a_list_of_sizes_is_not_cut_short_by_a_quarantine(project, deepspeed):
    deepspeed(
        """
        class TestSizes(DistributedTest):
            world_size = [1, 2]
            def test_list(self): pass
        """
    )
    project.accelci("quarantine", 1, "--vendor", "cpu", "--reason", "hot").expect(0)
    assert project.accelci("run").expect(3).outcomes() == {"test_list": "not_run"}


@pytest.mark.extended
@pytest.mark.slow
def test_deepspeed_ports_buffers_and_build_lock(project, deepspeed, buffers):
    project.write(
        "torch/utils/file_baton.py",
        """
        class FileBaton:
            def __init__(self, lock_file_path): self.lock_file_path = lock_file_path
            def try_acquire(self): return False  # as torch's does, for ever, after a killed build
        """,
    )
    project.write("mine/sitecustomize.py", "import os; os.environ['MINE'] = 'loaded'")
    stranger = f"{buffers}29500_0"
    open(stranger, "w").close()
    project.write(
        "test_it.py",
        HEAD
        + """
        from torch.utils.file_baton import FileBaton
        def test_killed_while_building():
            make_buffer()
            assert FileBaton("lock").try_acquire()
            os.abort()
        def test_builds_after_it():
            make_buffer()
            baton = FileBaton("lock")
            assert baton.try_acquire()
            baton.release()
        def test_hangs():
            make_buffer()
            time.sleep(60)
        def test_ranks_get_leased_ports():
            ours = int(os.environ["MASTER_PORT"])
            ask = [sys.executable, "-c", "from unit.common import *; print(get_master_port())"]
            assert ours <= int(subprocess.check_output(ask, env=dict(os.environ, MASTER_PORT="1"))) < ours + 16
        def test_settings():
            assert os.environ["TORCH_EXTENSIONS_DIR"].startswith(os.environ["ACCELCI_CACHE"])
            assert os.environ["MINE"] == "loaded"
        """,
    )
    suite = {"preset": "deepspeed", "env": {"PYTHONPATH": "mine", "ACCELCI_CACHE": "cache"}}
    hangs = suite | {"args": "-k hangs"}
    project.workflow({"unit": suite | {"args": "-k 'not hangs'"}, "hangs": hangs | {"timeout": 5}})
    run = project.accelci("run").expect(1)
    red = {name: got for name, got in run.outcomes().items() if got != "passed"}
    assert red == {"test_killed_while_building": "error", "test_hangs": "error"}
    assert "SIGABRT" in run.test("test_killed_while_building")["message"]
    assert "`test_hangs`" in run.test("test_hangs")["message"]
    assert not any(test.get("leaks") for test in run.tests().values())
    assert glob.glob(f"{buffers}*") == [stranger]

    project.workflow({"hangs": hangs})
    process = project.start("run")
    wait_until(lambda: len(glob.glob(f"{buffers}*")) == 2)
    process.send_signal(signal.SIGKILL)
    wait_until(lambda: glob.glob(f"{buffers}*") == [stranger])


@pytest.mark.extended
def test_deepspeed_splits_the_ports_between_xdist_workers(project, deepspeed):
    deepspeed(
        """
        @pytest.mark.parametrize("n", range(4))
        def test_port(n):
            offset = int(get_master_port()) - int(os.environ["MASTER_PORT"])
            assert f"gw{offset // 8}" == os.environ["PYTEST_XDIST_WORKER"]
        """,
        {"devices": 1},
        workers=2,
    )
    assert len(project.accelci("run").expect(0).outcomes()) == 4


@pytest.mark.engine
def test_deepspeed_on_simulated_mlus(project, deepspeed, rig):
    deepspeed(
        """
        class TestIt(DistributedTest):
            def test_it(self):
                names = "DS_ACCELERATOR", "LOCAL_SIZE", "CUDA_VISIBLE_DEVICES"
                assert [os.environ[name] for name in names] == ["mlu", "2", "0,1"]
        """,
        {"backend": "docker", "vendor": "mlu", "image": rig.image, "network": "none", "devices": [3, 5]},
    )
    project.prefix, project.env["DOCKER_HOST"] = rig.prefix, rig.docker_host
    assert project.accelci("run").expect(0).outcomes() == {"test_it": "passed"}


def test_checkpoint_engines_ranks_import_the_checkout_and_not_an_installed_release(project, tmp_path):
    (tmp_path / "checkpoint_engine.py").write_text("BROKEN = False")
    project.write("checkpoint_engine/__init__.py", "BROKEN = True")
    project.write("tests/rank.py", "import checkpoint_engine; assert not checkpoint_engine.BROKEN")
    project.write(
        "tests/test_update.py",
        """
        import subprocess, sys
        def test_update(): subprocess.run([sys.executable, "tests/rank.py"], check=True)
        """,
    )
    project.workflow({"unit": {"preset": "checkpoint-engine", "paths": ["tests"]}})
    run = project.accelci("run", env={"PYTHONPATH": str(tmp_path)}).expect(1)
    assert "assert not checkpoint_engine.BROKEN" in run.log("test_update")


@pytest.mark.extended
@pytest.mark.slow
def test_checkpoint_engine_across_two_runs(project):
    project.write(
        "test_update.py",
        """
        import os, time, pytest
        def test_parser(): pass
        @pytest.mark.gpu
        @pytest.mark.parametrize("test_name,rank_list", [("test_no_error", [[0], []]), ("remote_error", [[]])])
        def test_update(test_name, rank_list):
            os.mkdir("the_fixed_port")
            os.makedirs("/dev/shm/checkpoint_engine_tests", exist_ok=True)
            time.sleep(0.7)
            os.rmdir("the_fixed_port")
        """,
    )
    project.write("p2p/mooncake/__init__.py", "raise SystemExit('a preset imports no framework')")
    suite = {"preset": "checkpoint-engine", "paths": ["test_update.py"]}
    project.workflow({"unit": suite}, {"devices": 8})
    project.workflow({"unit": suite | {"devices": 3, "env": {"PYTHONPATH": "p2p"}}}, {"devices": 8}, file="p2p.yaml")
    scratch_was_there = os.path.exists("/dev/shm/checkpoint_engine_tests")
    both = project.start("run", "--out", "plain"), project.start("run", "p2p.yaml", "--out", "with")
    plain, with_p2p = (project.finish(process).expect(0) for process in both)
    p2p, broadcast = "test_update[test_no_error-rank_list0]", "test_update[remote_error-rank_list1]"
    assert plain.outcomes() == {"test_parser": "passed", p2p: "skipped", broadcast: "passed"}
    assert os.path.exists("/dev/shm/checkpoint_engine_tests") == scratch_was_there
    assert "Mooncake" in plain.test(p2p)["message"]
    assert [plain.test(name)["width"] for name in ("test_parser", broadcast)] == [1, 2]
    assert (with_p2p.test(p2p)["outcome"], with_p2p.test(p2p)["width"]) == ("passed", 3)
