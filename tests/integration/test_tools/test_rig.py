import subprocess

import docker
import pytest

pytestmark = [pytest.mark.root, pytest.mark.engine]


def test_the_prefix_enters_the_host_in_the_same_process_and_folder(rig, tmp_path):
    script = "echo $$; pwd -P; stat -c '%a %g' /dev/davinci6 /dev/cambricon_dev5; cnmon | grep -c MLU370"
    process = subprocess.Popen([*rig.prefix, "sh", "-c", script], cwd=tmp_path, stdout=subprocess.PIPE, text=True)
    node = f"660 {rig.node_group}"
    assert process.communicate()[0].splitlines() == [str(process.pid), str(tmp_path.resolve()), node, node, "4"]
    assert process.returncode == 0


def test_a_container_gets_the_node_that_it_is_given(rig):
    output = rig.client.containers.run(
        rig.image,
        ["sh", "-ec", "ls /dev/davinci*; : >/dev/davinci4; id -un; python3 -m pytest --version; ctest --version"],
        devices=["/dev/davinci4"],
        user="tester",
        group_add=[rig.node_group],
        network_mode="none",
        remove=True,
    )
    assert output.decode().splitlines()[:2] == ["/dev/davinci4", "tester"]


@pytest.mark.extended
@pytest.mark.slow
def test_a_pulled_image_outlasts_a_restart(rig):
    with pytest.raises(docker.errors.NotFound):
        rig.client.images.pull(rig.registry.absent_image)
    rig.client.images.pull(rig.registry.image)
    rig.restart_engine()
    assert rig.client.containers.run(rig.registry.image, "echo hello", network_mode="none", remove=True) == b"hello\n"
    rig.client.images.remove(rig.registry.image)
