"""What doctor checks on a lease: the index, PyTorch, requirements and the probe."""

import http.server
import socket
import threading
import zipfile
from functools import partial

import pytest

from support.backends import in_rig, wait_for_start
from support.doctor import JOB, SITE_PACKAGES, findings, with_runners

# A stand-in for the plugin. It opens the card's node, and has the real torch compute on the CPU.
TORCH_NPU = """
import atexit, os, torch
open("/dev/davinci" + os.environ["ACCELCI_DEVICES"], "w").close()
atexit.register(print, "a parting word")
ones = torch.ones
def on_card(size, device):
    assert device == "npu"
    return ones(size)
torch.ones = on_card
"""


@pytest.fixture
def index(tmp_path):
    """The address of one that holds only a wheel named pip."""
    (folder := tmp_path / "index/simple/pip").mkdir(parents=True)
    with zipfile.ZipFile(folder / "pip-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr("pip-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: pip\nVersion: 1\n")
        wheel.writestr("pip-1.dist-info/WHEEL", "Wheel-Version: 1.0\n")
    handler = partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path / "index")
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        yield f"127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.mark.engine
def test_the_index_is_asked_from_inside_a_container(project, rig, index):
    in_rig(project, rig, "cpu")
    project.runner["network"] = "host"
    project.write("../user/accelci/host.yaml", f"index: http://{index}/simple\n")
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        down = {"PIP_INDEX_URL": f"http://me:hush-hush@127.0.0.1:{closed.getsockname()[1]}/simple"}
        with_runners(project, JOB | {"setup": "python3 -m pip install mine"}, up={}, down={"env": down})
        done = project.accelci("doctor").expect(3)
    up, down = findings(done, check="package index")
    assert (up.state, down.state) == ("ok", "problem")
    assert "Connection refused" in down.text
    assert "host.yaml" in down.remedy
    assert "hush-hush" not in done.output


@pytest.mark.extended
@pytest.mark.engine
@pytest.mark.frameworks
@pytest.mark.skipif(not SITE_PACKAGES, reason="`make frameworks` has not installed the frameworks")
def test_pytorch_adds_up_a_tensor_and_one_that_does_not_load_is_a_problem(project, rig):
    in_rig(project, rig)
    plugin = project.write("../plugin/torch_npu.py", TORCH_NPU).parent
    project.runner["mounts"] = [f"{SITE_PACKAGES}:/frameworks:ro", f"{plugin}:/plugin:ro"]
    project.runner["env"] = {"PYTHONPATH": "/plugin:/frameworks"}
    project.write("../plugin/broken/torch.py", "raise RuntimeError('no backend') from OSError('no libhccl.so')")
    with_runners(project, sound={"devices": [4]}, wrong={"env": {"PYTHONPATH": "/plugin/broken:/plugin"}})
    done = project.accelci("doctor").expect(3)
    sound, wrong = findings(done, check="test")
    assert (sound.state, sound.text) == ("ok", "on device 4: torch_npu added up a tensor on the card")
    assert (wrong.state, wrong.text) == ("problem", "on device 0: OSError: no libhccl.so")
    assert "torch 2." in findings(done, check="versions")[0].text


@pytest.mark.engine
def test_each_suites_requirements_are_checked_and_a_sliced_suite_gets_a_slice(project, rig):
    in_rig(project, rig)
    wanted = {"model": "310*", "driver": ">=99", "cann": ">=8"}
    suites = {key: JOB | {"requires": {key: value}} for key, value in wanted.items()}
    project.workflow(suites | {"fits": JOB | {"requires": {"model": "910B*"}, "memory": "8g"}}, {"devices": [4]})
    done = project.accelci("doctor").expect(3)
    assert [each.text for each in findings(done, check="requires")] == [
        "met for fits/box",
        "model/box can run on none of its hosts. Here the model 310* is required, but device 4 is 910B2",
        "driver/box can run on none of its hosts. Here driver >=99 is required, but it is 25.2.0",
        "cann/box can run on none of its hosts. Here CANN >=8 is required, but its version is unknown",
    ]
    assert rig.runtime_requests() == [{"ASCEND_VISIBLE_DEVICES": "4", "ASCEND_VNPU_SPECS": "vir03_1c_8g"}]


@pytest.mark.slow
def test_every_free_card_is_probed_and_no_other(project, fake_tools, tmp_path):
    fake_tools.ascend(range(6), processes={3: 4242}, health={5: "Alarm"})
    project.env["PATH"] = f"{fake_tools.path}:{project.env['PATH']}"
    holds = f"until test -e {tmp_path}/done; do sleep 0.05; done"
    project.workflow({"holds": JOB | {"command": holds}}, {"vendor": "ascend", "devices": [1]}, file="other.yaml")
    other = project.start("run", "other.yaml")
    wait_for_start(project, "holds")
    probe = f"touch {tmp_path}/probed-$ACCELCI_DEVICES; test $ACCELCI_DEVICES != 4"
    project.workflow({"job": JOB}, {"vendor": "ascend", "devices": [*range(6)], "probe": probe})
    done = project.accelci("doctor").expect(3)
    (tmp_path / "done").touch()
    project.finish(other).expect(0)
    assert sorted(path.name for path in tmp_path.glob("probed-*")) == ["probed-0", "probed-2", "probed-4"]
    assert [(each.state, each.text) for each in findings(done, check="probe")] == [
        ("ok", "it passes on devices 0, 2"),
        ("problem", "device 4: the probe exited with status 1"),
        ("note", "device 1 was not probed: it is leased"),
        ("note", "device 3 was not probed: it is busy"),
        ("note", "device 5 was not probed: it is sick"),
    ]
    assert not list(project.locks.glob("quarantine/*"))
