"""What goes wrong with a mirror or an engine is the machine's fault, and every wait for it ends."""

import json
import subprocess

import pytest

from accelci.backends.base import Launch
from accelci.backends.docker.engine import Engine
from accelci.backends.docker.launcher import DockerLauncher
from accelci.config.host import HostSettings
from accelci.config.settings import Runner
from accelci.hosts.base import LocalHost
from accelci.vendors.base import ContainerAccess
from rig import old_engine
from support.backends import processes_marked, wait_for_start
from support.project import wait_until

pytestmark = [pytest.mark.engine, pytest.mark.slow]


def command(line, **keys):
    return {"kind": "command", "command": line, **keys}


def words(run):
    return " ".join(run.output.split())


@pytest.mark.extended
@pytest.mark.parametrize("step", ["build", pytest.param("setup", marks=pytest.mark.extended)])
def test_a_missing_package_is_red_only_where_the_mirror_is_up(project, index, step):
    options = "-o Dir=$PWD -o Dir::Etc::sourcelist=$PWD/list -o Acquire::Retries=0 -o Acquire::http::Proxy=DIRECT"
    script = f"""
        mkdir -p var/lib/apt/lists/partial var/cache/apt var/lib/dpkg; touch var/lib/dpkg/status
        echo 'deb [trusted=yes] http://{index.address}/debian stable main' > list
        apt-get {options} update; apt-get {options} --simulate install libabsent-dev
    """
    project.workflow({"unit": command("true", **{step: script})})
    assert "404" in project.accelci("run").expect(1).log(step)
    index.down = True
    [test] = project.accelci("run").expect(3).tests().values()
    assert test["reason"] == "machine"
    assert f"the package mirror http://{index.address} answers with status 503" in test["message"]


def test_doctor_asks_the_mirror_that_a_set_up_would(project, index):
    project.write("list", f"deb [trusted=yes] http://{index.address}/debian stable main\n")
    sources = f'Dir::Etc::sourcelist "{project.root}/list"; Dir::Etc::sourceparts "-"; Acquire::http::Proxy "DIRECT";'
    project.write("apt.conf", sources.replace("; ", ";\n") + "\n")
    runner = {"env": {"APT_CONFIG": f"{project.root}/apt.conf"}}
    project.workflow({"unit": command("true", setup="apt-get -y install libaio-dev")}, runner)
    assert index.address in words(project.accelci("doctor").expect(0))
    index.down = True
    assert f"http://{index.address} answers with status 503" in words(project.accelci("doctor").expect(3))


@pytest.mark.extended
@pytest.mark.parametrize(
    ("program", "limit"),
    [
        ("dockerd", {"timeout": "15s"}),
        pytest.param("dockerd", {}, marks=pytest.mark.extended),
        pytest.param("containerd", {"timeout": "15s"}, marks=pytest.mark.extended),
    ],
)
def test_a_run_ends_with_its_reports_while_the_engine_is_frozen(project, engine, program, limit):
    project.write("test_it.py", "import time\ndef test_a(): time.sleep(300)\ndef test_b(): pass")
    project.workflow({"unit": {"kind": "pytest"}}, {"devices": 1}, **limit)
    process = project.start("run")
    wait_for_start(project, "test_a")
    with engine.frozen(program):
        run = project.finish(process, 150).expect(3)
        wait_until(lambda: not any("pytest" in each for each in processes_marked(str(project.root.parent)).values()))
    assert run.outcomes() == {"test_a": "not_run", "test_b": "not_run"}
    assert limit or "is frozen or overloaded" in words(run)
    project.workflow({"next": command("sleep 1")})
    project.accelci("run").expect(0)
    wait_until(lambda: not engine.containers())


@pytest.mark.extended
def test_a_credential_store_that_is_missing_is_named_and_the_pull_goes_on_without_it(project, engine, tmp_path):
    project.write("../docker/config.json", json.dumps({"credsStore": "gone"}))
    project.env["DOCKER_CONFIG"] = str(tmp_path / "docker")
    runners = {
        name: project.runner | {"image": image}
        for name, image in [("public", engine.registry.image), ("private", engine.registry.absent_image)]
    }
    project.workflow({"one": command("true")}, runners=runners)
    run = project.accelci("run").expect(3)
    assert run.outcomes("one/public") == {"one": "passed"}, run.output
    engine.client.images.remove(engine.registry.image)
    [test] = run.tests("one/private").values()
    assert "it had no login, since the credential store docker-credential-gone" in test["message"]
    assert "UserWarning" not in run.output


def test_a_node_with_a_colon_in_its_name_reaches_the_container(engine, tmp_path):
    subprocess.run(["cp", "--archive", "/dev/null", node := str(tmp_path / "cambr-msgq:0")], check=True)
    launcher = DockerLauncher(
        engine=Engine(LocalHost(engine.docker_host)),
        runner=Runner(backend="docker", image=engine.image, network="none"),
        image=engine.image,
        python="python3",
        host_settings=HostSettings(),
        written={},
    )
    settings = launcher.settings(Launch(tag="0" * 12 + "-1", access=ContainerAccess(nodes=(node,))))
    settings["host_config"]["AutoRemove"] = False
    container = engine.client.api.create_container(**settings | {"entrypoint": ["test", "-c", node]})
    engine.client.api.start(container)
    assert engine.client.api.wait(container)["StatusCode"] == 0


@pytest.mark.extended
def test_clean_reads_the_sizes_of_volumes_where_api_1_52_has_them(project, engine):
    project.workflow({"one": command("head -c 3000000 /dev/zero > $ACCELCI_CACHE/file")})
    project.accelci("run").expect(0)
    with old_engine.with_moved_disk_usage(engine.docker_host) as address:
        said = project.accelci("clean", "--older-than", "0", env={"DOCKER_HOST": address}).expect(0)
    assert "(3.0 MB, last used" in words(said)
