"""A cancel does not wait for a registry."""

import signal
import socket
import time

import pytest

from support.backends import in_rig


@pytest.mark.engine
@pytest.mark.slow
def test_a_cancel_during_a_pull_reports_in_time(project, rig):
    in_rig(project, rig)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        silent.settimeout(60)
        image = f"127.0.0.1:{silent.getsockname()[1]}/rig/slow:latest"
        project.workflow({"job": {"kind": "command", "command": "true"}}, {"image": image})
        process = project.start("run")
        with silent.accept()[0]:
            began = time.monotonic()
            process.send_signal(signal.SIGINT)
            run = project.finish(process).expect(130)
    assert time.monotonic() - began < 7.5
    assert (run.results["verdict"], run.test("job")["reason"]) == ("cancelled", "cancelled")
