import signal
import threading

import pytest

from accelci.backends.base import Launch, Task, WorkspaceSpec
from accelci.backends.environments.builder import EnvironmentBuilder
from accelci.backends.registry import Backends
from accelci.config.settings import Runner, Suite
from accelci.dispatch.providers.base import Tags
from accelci.hosts.base import LocalHost
from support.project import wait_until

pytestmark = [pytest.mark.engine, pytest.mark.slow]


def command(line, **keys):
    return {"kind": "command", "command": line, **keys}


def images(rig):
    return rig.client.images.list("accelci-environment")


def test_setup_runs_once_as_root_and_caches_belong_to_the_user(project, engine, index):
    project.write("requirements.txt", "tiny==1\n")
    places = "$ACCELCI_CACHE ~/.cache/pip build/deep"
    line = f"python -c 'import tiny'; cat /opt/who; id -un; touch ~/.cache/a build/a; for p in {places}; do "
    line += "echo x >> $p/n; wc -l < $p/n; done"
    keys = {"requirements": "requirements.txt", "setup": "id -un > /opt/who", "caches": ["~/.cache/pip", "build/deep"]}
    project.workflow({"one": command(line, **keys)}, {"user": "tester"})
    project.commit()
    for run in [project.start("run", "--out", f"../{out}") for out in "ab"]:
        project.finish(run).expect(0)
    project.write("unrelated.txt", "")
    project.commit()
    assert project.accelci("run").expect(0).log("one").split() == ["root", "tester", "3", "3", "3"]
    assert index.downloads == ["tiny-1"]
    assert engine.containers() == []
    [image] = images(engine)
    config = image.attrs["Config"]
    assert (config["Entrypoint"] or None, config["Cmd"]) == (None, ["bash"])
    assert [variable for variable in config["Env"] if not variable.startswith("PATH=")] == ["ACCELCI_LEASE="]
    assert not config["Labels"]["accelci.run"] + config["Labels"]["accelci.lease"]

    engine.client.volumes.create("someone-elses")
    assert "freed 0 bytes" in project.accelci("clean").expect(0).output
    assert project.accelci("clean", "--older-than", "0").expect(0).output.count("removed cache") == 3
    assert ([volume.name for volume in engine.volumes()], images(engine)) == (["someone-elses"], [])
    assert engine.client.images.get(engine.image)


@pytest.mark.extended
def test_the_commit_under_test_is_built_and_its_wheel_handed_on(package, engine):
    mine = "python -c 'import mine'"
    package.workflow(
        {
            "installed": command(mine, setup="pip install .", build="touch other-environment"),
            "wheel": command("python -c 'import backend; backend.build_wheel(\".\")'", artifacts=["*.whl"]),
            "user": command(
                f"{mine}; test ! -e other-environment",
                setup="true",
                build="pip install *.whl",
                needs=["wheel", "installed"],
            ),
        }
    )
    for text in ("first", "second"):
        package.write("src/mine.py", f"print({text!r})")
        package.commit()
        run = package.accelci("run").expect(0)
        assert run.log("installed") == run.log("user") == f"{text}\n"
    assert [file.name for file in run.folder.glob("artifacts/*/*")] == ["mine-1-py3-none-any.whl"]
    assert len(images(engine)) == 3
    assert engine.volumes() == []  # not even the caches, since they are empty


@pytest.mark.extended
def test_a_failed_or_killed_setup_leaves_nothing(project, engine):
    project.write("src/code.py", "")
    project.workflow({"fails": command("true", setup="exit 7"), "hides": command("true", caches=["src"])})
    project.commit()
    run = project.accelci("run").expect(1)
    assert run.outcomes("fails/box") == run.outcomes("hides/box") == {"setup": "error"}
    assert "would hide files of the source" in run.output

    project.workflow({"one": command("true", setup="sleep 99")})
    process = project.start("run")
    wait_until(engine.client.api.containers)
    process.send_signal(signal.SIGKILL)
    project.finish(process)
    wait_until(lambda: not engine.containers() and not engine.volumes(), 30)
    assert images(engine) == []


@pytest.mark.extended
def test_clean_spares_what_a_live_run_waits_to_use(project, engine, index):
    gate = (
        f"until python -c 'import urllib.request as u; u.urlopen(\"http://{index.address}/tiny\")'; do sleep .3; done"
    )
    project.workflow({"gate": command(gate), "one": command("cat /made", setup="touch /made", needs=["gate"])})
    index.down = True
    process = project.start("run")
    next(line for line in process.stdout if "made the environment" in line)
    assert "removed" not in project.accelci("clean", "--max-size", "0", "--older-than", "0").expect(0).output
    index.down = False
    project.finish(process).expect(0)


def test_nothing_passes_from_an_untrusted_run_to_any_other(project, engine, monkeypatch):
    project.write("../user/accelci/host.yaml", "proxy: http://me:s3cret@127.0.0.1:9\n")
    for name in ("DOCKER_HOST", "XDG_CONFIG_HOME", "XDG_CONFIG_DIRS"):
        monkeypatch.setenv(name, project.env[name])
    runner = Runner(backend="docker", image=engine.image, network="none")
    suite = Suite(
        kind="command", root=project.root, source=project.root, setup="echo $http_proxy >/made", caches=["/c"]
    )

    def seen(fork):
        task = Task(stop=threading.Event(), emit=[].append, new_tag=Tags().new, hide=[].append)
        place = Backends(LocalHost(), [runner], [], fork).of(runner).prepare("one", suite, task, WorkspaceSpec())
        channel = place.start(Launch(tag=task.new_tag()))
        bench = EnvironmentBuilder.open(place, channel, task)
        script = "cat /made; find /c $ACCELCI_CACHE -type f; touch /c/mark $ACCELCI_CACHE/mark"
        output = bench.run(["sh", "-c", script], project.root, 60).exit.output
        channel.close()
        return output.decode().split()

    assert seen(fork="one") == ["http://127.0.0.1:9"]
    assert seen(fork="") == ["http://me:s3cret@127.0.0.1:9"]
    assert seen(fork="one") == ["http://127.0.0.1:9", "/c/mark", "/accelci/cache/mark"]
    assert seen(fork="two") == ["http://127.0.0.1:9"]


@pytest.mark.extended
def test_what_the_setup_installs_wins_over_the_users_own_packages(project, engine, index):
    old = """
        site=$(python3 -m site --user-site); mkdir -p $site/tiny-1.dist-info; cd $site
        echo VERSION=1 | tee tiny.py copied.py
        printf 'Name: tiny\\nVersion: 1\\n' > tiny-1.dist-info/METADATA
        printf 'tiny.py,,\\ntiny-1.dist-info/METADATA,,\\n' > tiny-1.dist-info/RECORD
    """
    as_tester = {"user": "tester", "network_mode": "none", "detach": True}
    container = engine.client.containers.run(engine.image, ["sh", "-ec", old], **as_tester)
    assert container.wait()["StatusCode"] == 0
    image = container.commit("with-user-site")
    container.remove()
    project.write("requirements.txt", "tiny==2\n")
    setup = "echo VERSION=2 > $(python3 -c 'import site; print(site.getsitepackages()[0])')/copied.py"
    line = "python3 -c 'import tiny, copied; print(tiny.VERSION, copied.VERSION)'"
    project.workflow({"one": command(line, requirements="requirements.txt", setup=setup)}, {"image": image.tags[0]})
    assert project.accelci("run").expect(0).log("one") == "2 2\n"


@pytest.mark.extended
def test_a_copy_of_the_source_outlasts_a_prune_or_its_cell_is_not_run(project, engine, index):
    fetch = f"python -c 'import urllib.request as u; u.urlopen(\"http://{index.address}/tiny\")'"
    gate = f"until {fetch}; do sleep .3; done"
    project.workflow({"gate": command(gate), "check": command("true", needs=["gate"], artifacts=["accelci.yaml"])})
    index.down = True
    process = project.start("run")
    wait_until(lambda: sum("accelci.original" in volume.attrs["Labels"] for volume in engine.volumes()) == 2)
    wait_until(lambda: len(engine.client.api.containers()) == 1 and len(engine.containers()) == 4)
    assert not engine.client.volumes.prune()["VolumesDeleted"]
    engine.client.containers.prune()
    assert engine.client.volumes.prune()["VolumesDeleted"]
    index.down = False
    assert "was removed from the Docker engine" in project.finish(process).expect(3).test("check")["message"]
    assert not any("accelci.run" in volume.attrs["Labels"] for volume in engine.volumes())
