"""Each shipped suite goes red, and for the right reason, when the library under it is broken."""

import contextlib
import os
import random
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from junitparser import JUnitXml

from support.project import REPOSITORY

SUITES = REPOSITORY / "testsuites"
FRAMEWORKS = REPOSITORY / ".venv-frameworks" / "bin"
frameworks = [
    pytest.mark.frameworks,
    pytest.mark.skipif(not FRAMEWORKS.exists(), reason="`make frameworks` has not installed the frameworks"),
]


def free_port_block():
    for first in random.sample(range(12000, 19000, 16), 100):
        with contextlib.suppress(OSError), contextlib.ExitStack() as stack:
            for port in range(first, first + 16):
                stack.enter_context(socket.socket()).bind(("127.0.0.1", port))
            return first
    raise AssertionError("no block of ports is free")


class Lease:
    """Runs a suite's own tool with the variables that a test gets on two devices."""

    def __init__(self, scratch, *faults, vendor="cpu"):
        self.scratch = scratch
        self.env = {name: value for name, value in os.environ.items() if not name.startswith("PYTEST_")} | {
            "ACCELCI_VENDOR": vendor,
            "ACCELCI_DEVICE_COUNT": "2",
            "CUDA_VISIBLE_DEVICES": "",
            "DS_ACCELERATOR": "cpu",
            "FAULTS": " ".join(faults),
            "LOCAL_SIZE": "2",
            "MASTER_ADDR": "127.0.0.1",
            "MASTER_PORT": str(free_port_block()),
            "PATH": f"{FRAMEWORKS}:{os.environ['PATH']}",
            "PYTHONPATH": str(Path(__file__).with_name("faults")),
        }

    def run(self, suite, *command):
        return subprocess.run(command, cwd=SUITES / suite, env=self.env, capture_output=True, text=True, timeout=600)

    def failures(self, suite, *command):
        """Each test's failure as text, or None if it passed."""
        report = self.scratch / "junit.xml"
        done = self.run(suite, *command, report)
        assert done.returncode != 0, done.stdout
        assert report.exists(), done.stdout + done.stderr
        return {
            case.name: None if case.is_passed else f"{case.result[0].text} {case.system_out}"
            for cases in JUnitXml.fromfile(str(report))
            for case in cases
        }

    def pytest(self, suite, *tests, python="python3"):
        return self.failures(suite, python, "-m", "pytest", "--tb=short", *tests, "--junitxml")

    def ctest(self, names):
        build = self.scratch / "build"
        self.run("paddle_ops", "cmake", "-S", ".", "-B", build).check_returncode()
        return self.failures("paddle_ops", "ctest", "--test-dir", build, "-R", names, "--output-junit")


def test_smoke_sees_a_changed_digit(tmp_path):
    tests = [f"test_collectives.py::{name}" for name in ("test_broadcast[2-first]", "test_sharded_matrix_product[2]")]
    failures = Lease(tmp_path, "socket_changes_a_digit").pytest("smoke", *tests, python=sys.executable)
    assert "assert [1] == []" in failures["test_broadcast[2-first]"]
    assert "assert [0, 1] == []" in failures["test_sharded_matrix_product[2]"]


class TestFaults:
    pytestmark = frameworks

    def test_deepspeed(self, tmp_path):
        lease = Lease(tmp_path, "gradients_are_summed", "checkpoint_loses_optimizer_state", "reduction_is_always_a_sum")
        failures = lease.pytest("deepspeed", "-k", "2-zero1 or 2-int32 or broadcast[2]")
        assert failures["test_broadcast[2]"] is None
        assert '"MAX"' in failures["test_all_reduce[2-int32]"]
        assert "assert_allclose(trained, expected" in failures["test_training_equals_one_process[2-zero1]"]
        assert "assert_allclose(resumed, uninterrupted" in failures["test_resuming_equals_never_stopping[2-zero1]"]

    def test_paddle_ops(self, tmp_path):
        lease = Lease(tmp_path, "gather_ignores_index_order", "huber_gradient_is_off", "all_gather_swaps_ranks")
        failures = lease.ctest("gather|huber|one_hot")
        assert failures["test_one_hot_op"] is None
        assert "FAIL: test_output" in failures["test_gather_op"]
        assert "FAIL: test_gradient_of_the_prediction" in failures["test_huber_loss_op"]
        assert "FAIL: test_output" not in failures["test_huber_loss_op"]
        assert "Arrays are not equal" in failures["test_collective_allgather"]

    def test_broadcast_update(self, tmp_path):
        lease = Lease(tmp_path, "broadcast_flips_a_bit")
        failures = lease.pytest("broadcast_update", "-k", "mixed_dtypes[2] or source[2]")
        assert failures["test_last_rank_as_the_source[2]"] is None
        assert "assert receivers == [expected_digests" in failures["test_mixed_dtypes[2]"]

    def test_broadcast_to_the_whole_host(self, tmp_path):
        lease = Lease(tmp_path, "broadcast_flips_a_bit")
        group = ["--nproc-per-node=2", "--master-addr=127.0.0.1", f"--master-port={lease.env['MASTER_PORT']}"]
        done = lease.run("broadcast_update", "torchrun", *group, "whole_host.py")
        assert done.returncode == 1
        assert "rank 1 holds wrong bits from rank 0 in layer0" in done.stderr


class TestNoFallBackToTheCpu:
    pytestmark = frameworks

    def test_deepspeed(self, tmp_path):
        failures = Lease(tmp_path, vendor="nvidia").pytest("deepspeed", "-k", "detected or card[1]")
        assert "assert 'cuda' in [" in failures["test_accelerator_is_detected_without_a_hint"]
        assert "rank 0 has no card" in failures["test_each_rank_has_its_own_leased_card[1]"]

    def test_paddle_ops(self, tmp_path):
        failures = Lease(tmp_path, vendor="mlu").ctest("one_hot")
        assert "in claim_device" in failures["test_one_hot_op"]

    def test_broadcast_update(self, tmp_path):
        failures = Lease(tmp_path, vendor="ascend").pytest("broadcast_update", "test_update.py::test_mixed_dtypes[2]")
        assert "No module named 'torch_npu'" in failures["test_mixed_dtypes[2]"]
