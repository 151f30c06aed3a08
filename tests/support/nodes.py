"""What the tests of several hosts share, on SSH hosts and on the cluster."""

import pytest

from support import project
from support.backends import journal
from support.doctor import SITE_PACKAGES

SECONDS = 400  # several engines start at once, which is slow on a busy machine

needs_frameworks = pytest.mark.skipif(not SITE_PACKAGES, reason="`make frameworks` has not installed the frameworks")

ALL_REDUCE = """
    import os, sys, time, torch, torch.distributed as dist
    def load_shard(): time.sleep(600)
    def add_up(tensor): dist.all_reduce(tensor)
    dist.init_process_group("gloo")
    rank, does = dist.get_rank(), "".join(sys.argv[1:])
    if rank == dist.get_world_size() - 1 and does == "raise":
        raise ValueError("a bad shard")
    if rank == dist.get_world_size() - 1 and does == "hang":
        load_shard()
    tensor = torch.tensor([10.0 ** rank])
    add_up(tensor)
    print(f"rank {rank} at {os.environ['ACCELCI_NODE_ADDRESS']} has {tensor.item():g}")
    dist.destroy_process_group()
"""
# A round trip between the nodes, which needs no framework. It returns what the other node sent.
EXCHANGE = """
    import os, socket, time
    def exchange(word):
        place = os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"])
        if os.environ["ACCELCI_NODE_RANK"] == "0":
            with socket.create_server(place) as server:
                peer = server.accept()[0]
        else:
            while (peer := socket.socket()).connect_ex(place):
                time.sleep(0.05)
        peer.sendall(word.encode())
        return peer.recv(100).decode()
"""


def with_frameworks():
    """A runner's keys that give its image the frameworks of `make frameworks`."""
    return {"mounts": [f"{SITE_PACKAGES.resolve()}:/frameworks:ro"], "env": {"PYTHONPATH": "/frameworks"}}


def nodes_of(attempt):
    return [(node["host"], node["outcome"]) for node in attempt["nodes"]]


def case_logs(run, test):
    """Of its last attempt, by the name of each node and rank."""
    cases = run.test(test)["attempts"][-1]["cases"]
    return {case["name"]: (run.folder / case["log"]).read_text() for case in cases if case.get("log")}


def wait_until(condition):
    return project.wait_until(condition, SECONDS)


def events_so_far(of, kind):
    return [event for event in journal(of.root / "reports/latest") if event["event"] == kind]
