import signal
import threading

import pytest

from accelci.backends.base import BuildKey, Launch, Task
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


def test_nothing_passes_from_an_untrusted_run_to_a_trusted_one(project, engine, monkeypatch):
    project.write("../user/accelci/host.yaml", "proxy: http://me:s3cret@127.0.0.1:9\n")
    for name in ("DOCKER_HOST", "XDG_CONFIG_HOME", "XDG_CONFIG_DIRS"):
        monkeypatch.setenv(name, project.env[name])
    runner = Runner(backend="docker", image=engine.image, network="none")
    suite = Suite(
        kind="command", root=project.root, source=project.root, setup="echo $http_proxy >/made", caches=["/c"]
    )

    def seen(untrusted):
        task = Task(stop=threading.Event(), emit=[].append, new_tag=Tags().new, hide=[].append)
        place = Backends(LocalHost(), [runner], [], untrusted).of(runner).prepare("one", suite, task, BuildKey())
        channel = place.start(Launch(tag=task.new_tag()))
        bench = EnvironmentBuilder.open(place, channel, task)
        script = "cat /made; find /c $ACCELCI_CACHE -type f; touch /c/mark $ACCELCI_CACHE/mark"
        output = bench.run(["sh", "-c", script], project.root, 60).exit.output
        channel.close()
        return output.decode().split()

    assert seen(untrusted=True) == ["http://127.0.0.1:9"]
    assert seen(untrusted=False) == ["http://me:s3cret@127.0.0.1:9"]
    assert seen(untrusted=True) == ["http://127.0.0.1:9", "/c/mark", "/accelci/cache/mark"]
