"""Widths and artifacts. The other tests that every backend passes carry the same mark."""

import pytest


@pytest.mark.everywhere
def test_each_test_sees_as_many_devices_as_it_asked_for(backend):
    backend.project.pytest_suite(
        """
        import os, pytest
        def check(width):
            assert os.environ["ACCELCI_DEVICE_COUNT"] == str(width)
            assert len({*filter(None, os.environ["ACCELCI_DEVICES"].split(","))}) == width
        @pytest.mark.devices(0)
        def test_none(): check(0)
        def test_one(): check(1)
        @pytest.mark.devices(2)
        def test_two(): check(2)
        @pytest.mark.devices(3)
        def test_three(): check(3)
        """
    )
    run = backend.project.accelci("run").expect(0)
    assert run.outcomes() == {
        "test_none": "passed",
        "test_one": "passed",
        "test_two": "passed",
        "test_three": "skipped",
    }
    assert "needs 3 devices" in run.test("test_three")["message"]


@pytest.mark.everywhere
def test_artifacts_come_back_whole_and_reach_the_suite_that_needs_them(backend):
    make = "mkdir -p out && seq 500000 >out/numbers && echo true >'out/a tool' && chmod +x 'out/a tool'"
    backend.project.workflow(
        {
            "make": {"kind": "command", "command": make, "artifacts": ["out/*"]},
            "use": {"kind": "command", "command": "seq 500000 | cmp - out/numbers && 'out/a tool'", "needs": ["make"]},
        }
    )
    run = backend.project.accelci("run").expect(0)
    assert run.outcomes() == {"make": "passed", "use": "passed"}
    [numbers] = run.folder.glob("artifacts/*/out/numbers")
    assert numbers.read_text().split() == [str(n) for n in range(1, 500001)]


def test_a_test_that_leased_no_card_sees_none_of_any_vendor(backend):
    names = ["ASCEND_RT_VISIBLE_DEVICES", "MLU_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES"]
    line = "echo " + " ".join(f"${{{name}-unset}}" for name in names) + " $NVIDIA_VISIBLE_DEVICES"
    suite = {"kind": "command", "command": line, "env": dict.fromkeys(names, "0")}
    runner = backend.project.runner
    runners = {"own": runner, "cpu": runner | {"vendor": "cpu", "devices": 1}}
    matrix = {"include": [{"suite": "none", "runner": "own"}, {"suite": "slot", "runner": "cpu"}]}
    backend.project.workflow({"none": suite | {"devices": 0}, "slot": suite}, runners=runners, matrix=matrix)
    run = backend.project.accelci("run").expect(0)
    assert run.log("none") == run.log("slot") == "void\n"
