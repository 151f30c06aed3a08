"""Old engines, foreign images and closed nodes."""

import io
import subprocess
import tarfile
from contextlib import contextmanager

import pytest

from rig import old_engine
from rig.registry import Registry
from support.backends import in_rig
from support.doctor import JOB, findings, with_runners

pytestmark = pytest.mark.engine


def test_the_oldest_api_that_doctor_accepts_is_enough_for_a_test(project, rig):
    in_rig(project, rig)
    project.workflow({"job": JOB})
    with old_engine.with_api_version("1.30", rig.docker_host) as address:
        done = project.accelci("doctor", env={"DOCKER_HOST": address}).expect(0)
    assert "(API 1.30)" in findings(done, check="engine")[0].text
    assert "on device 0: Python 3" in findings(done, check="test")[0].text


@pytest.mark.parametrize(
    ("command", "api", "vendor", "release"),
    [("doctor", "1.29", "cpu", "17.06"), ("doctor", "1.39", "nvidia", "19.03"), ("run", "1.23", "cpu", "17.06")],
)
def test_an_older_engine_is_named_as_the_cause(project, rig, command, api, vendor, release):
    in_rig(project, rig, vendor)
    project.workflow({"job": JOB})
    with old_engine.with_api_version(api, rig.docker_host) as address:
        done = project.accelci(command, env={"DOCKER_HOST": address}).expect(3)
    assert f"is too old. Install Docker {release} " in done.output


def test_an_image_for_another_architecture_is_found_before_and_after_its_pull(project, rig, tmp_path):
    own = rig.client.version()["Arch"]
    other = "amd64" if own == "arm64" else "arm64"
    with tarfile.open(tmp_path / "layer.tar", "w") as layer:
        program = tarfile.TarInfo("usr/bin/python3")
        program.mode, program.size = 0o755, 4
        layer.addfile(program, io.BytesIO(b"\x7fELF"))
    in_rig(project, rig, "cpu")
    with Registry(tmp_path / "layer.tar", other) as registry:
        with_runners(
            project,
            {**JOB, "devices": 0},
            pulls={"image": registry.image},
            has={"image": registry.image, "pull": "never"},
        )
        done = project.accelci("doctor").expect(3)
    rig.client.images.remove(registry.image)
    for runner in ("pulls", "has"):
        [image] = findings(done, runner=runner, check="image", state="problem")
        assert image.text.endswith(f"is for {other}, and the host is {own}")
        assert f"--platform linux/{own}" in image.remedy
    assert not findings(done, check="test")


@contextmanager
def nodes_owned(rig, changes):
    """Each node gets an owner and a mode for a while."""

    def give(node, owner, mode):
        subprocess.run([*rig.prefix, "sh", "-ec", 'chown "$1" "$0"; chmod "$2" "$0"', node, owner, mode], check=True)

    try:
        for node, (owner, mode) in changes.items():
            give(node, owner, mode)
        yield
    finally:
        for node in changes:
            give(node, f"0:{rig.node_group}", "660")


def test_nodes_that_the_tests_user_may_not_open_get_the_remedy_that_fits(project, rig):
    in_rig(project, rig)
    # Without these capabilities, a node's mode binds root as it does any user.
    project.prefix = [*rig.prefix, "setpriv", "--bounding-set=-dac_override,-dac_read_search"]
    container = project.runner | {"user": "tester", "devices": [0, 4, 6]}
    project.runner = {"vendor": "ascend"}
    with_runners(project, local={"devices": [4, 6]}, container=container)
    with nodes_owned(rig, {"/dev/davinci4": ("77:4343", "660"), "/dev/davinci6": ("77:4343", "600")}):
        done = project.accelci("doctor").expect(3)
    group, mode, container = findings(done, state="problem")
    assert group.text == "this user may not open /dev/davinci4 (mode 660, group 4343)"
    assert "usermod -aG 4343 " in group.remedy
    assert "chmod ug+rw /dev/davinci6" in mode.remedy
    assert container.text == "the containers' user, 1500, may not open /dev/davinci6 (mode 600, group 4343)"
    assert "chmod ug+rw /dev/davinci6" in container.remedy
