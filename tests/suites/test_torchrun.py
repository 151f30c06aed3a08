import pytest

from support.project import REPOSITORY

PYTHON = REPOSITORY / ".venv-frameworks/bin/python"
# As much of torchrun as accelci relies on: the ranks' variables, and ending the others once one has failed.
LAUNCHER = """
    import os, subprocess, sys
    width, _, *command = sys.argv[1:]
    width = width.partition("=")[2]
    env = dict(os.environ, WORLD_SIZE=width, MASTER_PORT=os.environ["PET_MASTER_PORT"])
    ranks = [subprocess.Popen(command, env=dict(env, RANK=str(rank))) for rank in range(int(width))]
    failed = any(os.wait()[1] for _ in ranks)
    for rank in ranks:
        rank.terminate()
        rank.wait()
    sys.exit(failed and "FORGIVE" not in env)
"""


def ranks_of(test):
    return [case["outcome"] for case in test["attempts"][0]["cases"]]


@pytest.mark.slow
def test_every_rank_counts(project):
    project.write("torch/distributed/run.py", LAUNCHER)
    project.write(
        "job.py",
        """
        import os, sys, time
        rank, mode = int(os.environ["RANK"]), sys.argv[1]
        print("I am", rank, "of", os.environ["WORLD_SIZE"], sys.argv[2:])
        def load_batch(): time.sleep(60)
        def all_reduce(): time.sleep(60)
        if mode == "hangs": (load_batch if rank == 1 else all_reduce)()
        if mode == "crashes": os.abort() if rank == 2 else all_reduce()
        if mode == "fails" and rank == 1: sys.exit("bad loss")
        if mode == "echoes" and rank == 0: sys.exit("Connection closed by peer")
        if mode == "echoes" and rank == 2:
            time.sleep(0.3)
            sys.exit("the real cause")
        """,
    )
    modes = ("hangs", "crashes", "fails", "echoes")
    suites = {mode: {"kind": "torchrun", "devices": 3, "command": f"job.py {mode}"} for mode in modes}
    suites["hangs"]["timeout"] = 8
    suites["fails"]["env"] = {"FORGIVE": "1"}
    suites["passes"] = {"kind": "torchrun", "devices": 3, "command": "-m job passes 'a b'", "args": ["c"]}
    suites["no_torch"] = {"kind": "torchrun", "command": "job.py", "root": "torch"}
    project.workflow(suites, {"devices": 9})
    run = project.accelci("run").expect(1)
    assert {name: ranks_of(test) for name, test in run.tests().items()} == {
        "passes": ["passed"] * 3,
        "fails": ["passed", "failed", "passed"],
        "crashes": ["not_run", "not_run", "error"],
        "echoes": ["failed", "passed", "failed"],
        "hangs": ["not_run"] * 3,
        "no_torch": [],
    }
    for name, (outcome, cause) in {
        "fails": ("failed", "rank 1 failed first: it exited with status 1: bad loss"),
        "crashes": ("error", "rank 2 failed first: it was killed by SIGABRT"),
        "echoes": ("failed", "rank 2 failed first"),
        "hangs": ("error", "rank 1 is in `load_batch`; ranks 0 and 2 wait in `all_reduce`"),
        "no_torch": ("error", "has no torch"),
    }.items():
        assert run.test(name)["outcome"] == outcome
        assert cause in run.test(name)["message"]
    for name, rest in {"passes": ["a b", "c"], "hangs": []}.items():
        logs = [(run.folder / case["log"]).read_text() for case in run.test(name)["attempts"][0]["cases"]]
        assert logs == [f"I am {rank} of 3 {rest}\n" for rank in range(3)]


def test_the_ways_to_say_what_a_rank_runs(project):
    project.write("torch/distributed/run.py", LAUNCHER)
    project.write("job.py", "import sys\nprint(*sys.argv[1:])")
    ways = {
        "shell": {"command": "job.py rank$RANK && echo more"},
        "program": {"command": ["python", "job.py", "$RANK"]},
        "paths": {"paths": ["job.py"], "args": ["-x"]},
    }
    project.workflow({name: {"kind": "torchrun", **way} for name, way in ways.items()})
    run = project.accelci("run").expect(0)
    logs = {
        name: (run.folder / test["attempts"][0]["cases"][0]["log"]).read_text() for name, test in run.tests().items()
    }
    assert logs == {"shell": "rank0\nmore\n", "program": "$RANK\n", "paths": "-x\n"}
    project.workflow({"job": {"kind": "torchrun", "command": "torchrun job.py"}})
    assert "starts torchrun itself" in project.accelci("plan").expect(2).output


@pytest.mark.frameworks
@pytest.mark.slow
def test_real_launches_side_by_side(project):
    if not PYTHON.exists():
        pytest.skip("needs `make frameworks`")
    project.write(
        "job.py",
        """
        import os, sys, torch, torch.distributed as dist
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
    suites = {mode: {"kind": "torchrun", "devices": 2, "command": ["job.py", mode]} for mode in ("passes", "fails")}
    project.workflow(suites, {"devices": 4, "python": str(PYTHON), "env": {"GLOO_SOCKET_IFNAME": "lo"}})
    run = project.accelci("run").expect(1)
    assert run.outcomes() == {"passes": "passed", "fails": "failed"}
    assert run.test("fails")["message"].startswith("rank 1 failed first")
    assert "bad loss" in run.test("fails")["attempts"][0]["details"]
    ports = {run.log(name).partition("port ")[2].split()[0] for name in suites}
    assert len(ports - {"29500"}) == 2
