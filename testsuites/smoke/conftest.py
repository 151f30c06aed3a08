import json
import os
import subprocess
import sys
import time
from pathlib import Path

import pytest


@pytest.fixture(params=[pytest.param(width, marks=pytest.mark.devices(width)) for width in (1, 2, 4)])
def width(request):
    leased = int(os.environ["ACCELCI_DEVICE_COUNT"])
    assert leased >= request.param, f"asked for {request.param} devices and was given {leased}"
    return request.param


@pytest.fixture
def on_ranks(width, tmp_path):
    """Calls a method of `Ring` in one process per device, with `arguments(rank)`, and returns each rank's result."""
    processes = []

    def run(operation, arguments):
        for rank in range(width):
            (tmp_path / f"{rank}.in").write_text(json.dumps(arguments(rank)))
            script = Path(__file__).with_name("rank.py")
            processes.append(subprocess.Popen([sys.executable, script, str(rank), str(width), operation, tmp_path]))
        while None in (statuses := [process.poll() for process in processes]) and not any(statuses):
            time.sleep(0.01)
        assert statuses == [0] * width, f"exit statuses by rank: {statuses}"
        return [json.loads((tmp_path / f"{rank}.out").read_text()) for rank in range(width)]

    yield run
    for process in processes:
        process.kill()
        process.wait()
