import pytest

from support.project import REPOSITORY

PYTHON = REPOSITORY / ".venv-frameworks/bin/python"
# As much of torchrun as accelci relies on: the ranks' variables, and ending the others once one has failed.
# With PATIENT it only makes that file instead, and the ranks before FIRST never come up.
LAUNCHER = """
    import os, subprocess, sys
    width, _, *command = sys.argv[1:]
    width = width.partition("=")[2]
    env = dict(os.environ, WORLD_SIZE=width, MASTER_PORT=os.environ["PET_MASTER_PORT"])
    numbers = range(int(env.get("FIRST", 0)), int(width))
    ranks = [subprocess.Popen(command, env=dict(env, RANK=str(rank))) for rank in numbers]
    failed = any(os.wait()[1] for _ in ranks)
    for rank in ranks:
        open(env["PATIENT"], "w").close() if "PATIENT" in env else rank.terminate()
        rank.wait()
    sys.exit(failed and "FORGIVE" not in env)
"""
JOB = """
    import os, sys, time
    rank, mode = int(os.environ["RANK"]), sys.argv[1]
    print("I am", rank, "of", os.environ["WORLD_SIZE"], sys.argv[2:], flush=True)
    open(f"{mode}.{rank}", "w").close()
    def load_batch(): time.sleep(600)
    def all_reduce(): time.sleep(600)
    def after(file):
        while not os.path.exists(file): time.sleep(0.02)
    if mode == "hangs": (load_batch if rank == 1 else all_reduce)()
    if mode == "crashes": (after("crashes.1"), os.abort()) if rank == 2 else all_reduce()
    if mode == "fails" and rank == 1: sys.exit("bad loss")
    if mode == "echoes" and rank == 0: sys.exit("Connection closed by peer")
    if mode == "echoes" and rank == 2:
        after("echoed")
        sys.exit("the real cause")
"""


@pytest.fixture
def job(project):
    project.write("torch/distributed/run.py", LAUNCHER)
    project.write("job.py", JOB)


def ranks_of(test):
    return [case["outcome"] for case in test["attempts"][0]["cases"]]


def logs_of(run, name):
    return [(run.folder / case["log"]).read_text() for case in run.test(name)["attempts"][0]["cases"]]


def test_every_rank_counts(project, job):
    project.write("test_skips.py", "import pytest\ndef test_it(): pytest.skip()")
    launches = {
        "passes": {"command": "-m job passes 'a b'", "args": ["c"]},
        "fails": {"command": "job.py fails", "env": {"PATIENT": "failed", "FORGIVE": "1"}},
        "crashes": {"command": "job.py crashes", "env": {"FIRST": "1"}},
        "echoes": {"command": "job.py echoes", "env": {"PATIENT": "echoed"}},
        "skips": {"command": "-m pytest test_skips.py", "devices": 1},
        "no_program": {"command": ["no-such-program"], "devices": 1},
        "no_torch": {"command": "job.py", "root": "torch"},
    }
    project.workflow(
        {name: {"kind": "torchrun", "devices": 3, **keys} for name, keys in launches.items()}, {"devices": 9}
    )
    run = project.accelci("run").expect(1)
    assert {name: ranks_of(test) for name, test in run.tests().items()} == {
        "passes": ["passed"] * 3,
        "fails": ["passed", "failed", "passed"],
        "crashes": ["not_run", "not_run", "error"],
        "echoes": ["failed", "passed", "failed"],
        "skips": ["skipped"],
        "no_program": ["error"],
        "no_torch": [],
    }
    for name, (outcome, cause) in {
        "fails": ("failed", "rank 1 failed first: it exited with status 1: bad loss"),
        "crashes": ("error", "rank 2 failed first: it was killed by SIGABRT"),
        "echoes": ("failed", "rank 2 failed first"),
        "skips": ("skipped", "it skipped every case"),
        "no_program": ("error", "no-such-program: No such file"),
        "no_torch": ("error", "has no torch"),
    }.items():
        assert run.test(name)["outcome"] == outcome
        assert cause in run.test(name)["message"]
    assert run.test("crashes")["attempts"][0]["seconds"] >= 2  # which rank 1 had to end by itself
    assert logs_of(run, "passes") == [f"I am {rank} of 3 ['a b', 'c']\n" for rank in range(3)]


@pytest.mark.extended
def test_a_hang_names_the_rank_that_is_elsewhere(project, job):
    cause = "rank 1 is in `load_batch`; ranks 0 and 2 wait in `all_reduce`"
    for timeout in (2, 10, 60):  # on a busy machine, the ranks need longer to get there
        suite = {"kind": "torchrun", "devices": 3, "command": "job.py hangs", "timeout": timeout}
        project.workflow({"hangs": suite}, {"devices": 3})
        run = project.accelci("run").expect(1)
        if cause in run.test("hangs")["message"]:
            break
    assert cause in run.test("hangs")["message"]
    assert (run.test("hangs")["outcome"], ranks_of(run.test("hangs"))) == ("error", ["not_run"] * 3)
    assert logs_of(run, "hangs") == [f"I am {rank} of 3 []\n" for rank in range(3)]


def test_the_ways_to_say_what_a_rank_runs(project):
    project.write("torch/distributed/run.py", LAUNCHER)
    project.write("job.py", "import sys\nprint(*sys.argv[1:])")
    ways = {
        "shell": {"command": "job.py rank$RANK && echo more"},
        "program": {"command": ["python", "job.py", "$RANK"]},
        "paths": {"paths": ["job.py"], "args": ["-x"]},
        "comments": {"command": "# don't\n\nA=b.py job.py '#1' # it's quick\n# the end\n", "args": ["-x"]},
    }
    suites = {name: {"kind": "torchrun", **way} for name, way in ways.items()}
    project.workflow(suites | {"plain": {"kind": "command", "command": "test a = # it's not over", "args": ["a"]}})
    run = project.accelci("run").expect(0)
    logs = {name: logs_of(run, name)[0] for name in ways}
    assert logs == {"shell": "rank0\nmore\n", "program": "$RANK\n", "paths": "-x\n", "comments": "#1 -x\n"}
    for command, cause in {"# ours\ntorchrun job.py": "starts torchrun itself", "# job.py": "names no program"}.items():
        project.workflow({"job": {"kind": "torchrun", "command": command}})
        assert cause in project.accelci("plan").expect(2).output


@pytest.mark.extended
@pytest.mark.frameworks
@pytest.mark.slow
def test_real_launches_side_by_side(project):
    if not PYTHON.exists():
        pytest.skip("needs `make frameworks`")
    project.write(
        "job.py",
        """
        import os, sys, torch, torch.distributed as dist
        assert sys.argv[2:] == ["--m", "--log", "--", "$$", "$local_rank"]
        dist.init_process_group("gloo")
        print("port", os.environ["MASTER_PORT"])
        if sys.argv[1] == "fails" and dist.get_rank() == 1:
            raise ValueError("bad loss")
        total = torch.ones(1)
        dist.all_reduce(total)
        assert total == 2
        dist.destroy_process_group()
        """,
    )
    keys = {"kind": "torchrun", "devices": 2, "args": ["--m", "--log", "--", "$$", "$local_rank"]}
    suites = {mode: keys | {"command": ["job.py", mode]} for mode in ("passes", "fails")}
    project.workflow(suites, {"devices": 4, "python": str(PYTHON), "env": {"GLOO_SOCKET_IFNAME": "lo"}})
    run = project.accelci("run").expect(1)
    assert run.outcomes() == {"passes": "passed", "fails": "failed"}
    assert run.test("fails")["message"].startswith("rank 1 failed first")
    assert "bad loss" in run.test("fails")["attempts"][0]["details"]
    ports = {run.log(name).partition("port ")[2].split()[0] for name in suites}
    assert len(ports - {"29500"}) == 2


@pytest.mark.extended
def test_a_metrics_pattern_reads_every_rank(project, job):
    metrics = {"loss": {"max": 1, "pattern": r"loss (\S+)"}}
    scripts = {"last": "[ $RANK = 0 ] || echo loss 0.5", "nan": "[ $RANK = 0 ] && echo loss 0.5 || echo loss nan"}
    keys = {"kind": "torchrun", "devices": 2, "metrics": metrics}
    project.workflow({name: {"command": script, **keys} for name, script in scripts.items()})
    run = project.accelci("run").expect(1)
    assert run.outcomes() == {"last": "passed", "nan": "error"}
    assert [metric["value"] for metric in run.test("last")["attempts"][0]["metrics"]] == [0.5]
