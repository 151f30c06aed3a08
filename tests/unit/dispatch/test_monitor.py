"""Readings of a slow tool, which several leases share."""

import queue
import threading
import time
from concurrent.futures import ThreadPoolExecutor

from accelci.dispatch.health.monitor import CardMonitor
from accelci.model import Device
from accelci.vendors.ascend import Ascend


class SlowTool(Ascend):
    """Each call but the first waits until it is given the memory in use."""

    def __init__(self):
        self.calls, self._first = queue.SimpleQueue(), threading.Lock()

    def discover_again(self, machine, known):
        answer = queue.SimpleQueue()
        answer.put(0) if self._first.acquire(blocking=False) else self.calls.put(answer)
        return [Device(id=0, logical_id=0, model="910B", memory_used_mb=answer.get(timeout=30))]


def test_a_lease_waits_only_for_a_reading_that_can_serve_it_and_an_older_one_replaces_nothing():
    monitor = CardMonitor(None, tool := SlowTool())
    with ThreadPoolExecutor(3) as threads:
        early = threads.submit(monitor.read, time.monotonic())
        first_call, freed = tool.calls.get(timeout=30), time.monotonic()
        late = [threads.submit(monitor.read, freed) for _ in range(2)]
        tool.calls.get(timeout=30).put(3000)
        for reading in late:
            reading.result(30)
        first_call.put(60000)
        early.result(30)
    assert (monitor.devices[0].memory_used_mb, tool.calls.empty()) == (3000, True)
