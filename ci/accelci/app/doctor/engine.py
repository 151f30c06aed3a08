"""The Docker engine: its age, the runtime and the image."""

import threading
from collections.abc import Generator
from typing import Any

from accelci.app.doctor.findings import Finding
from accelci.backends.base import Task
from accelci.backends.docker.engine import Engine
from accelci.config.settings import Runner
from accelci.errors import MachineError
from accelci.hosts.base import Host
from accelci.hosts.locks import new_run_tag


def check_engine(host: Host, runner: Runner, slices: bool) -> Generator[Finding, None, bool]:
    """Pulls the image, as a run would. Returns whether a container is worth trying."""
    try:
        engine = Engine(host)
        engine.check_age(runner.vendor)
        with engine.doing("describe itself"):
            version, info = engine.api.version(), engine.api.info()
    except MachineError as error:
        yield Finding("problem", "engine", str(error))
        return False
    yield Finding("ok", "engine", f"Docker {version['Version']} (API {version['ApiVersion']})")
    yield (runtime := _runtime(runner, info, slices))
    try:
        image = yield from _image(engine, runner, version["Arch"])
    except MachineError as error:
        image = Finding("problem", "image", str(error))
    yield image
    return "problem" not in (runtime.state, image.state)


def _image(engine: Engine, runner: Runner, architecture: str) -> Generator[Finding, None, Finding]:
    assert runner.image
    if runner.pull == "always" or not engine.has_image(runner.image):
        if runner.pull == "never":
            remedy = "Build it there, or bring it with `docker load`."
            return Finding("problem", "image", f"{runner.image} is missing, and `pull` is never", remedy)
        yield Finding("note", "image", f"pulling {runner.image}, which may take minutes")
        quiet = Task(stop=threading.Event(), emit=lambda event: None, new_tag=new_run_tag, hide=lambda secret: None)
        engine.pull(runner.image, quiet)
    with engine.doing(f"inspect the image {runner.image}"):
        built_for = engine.api.inspect_image(runner.image)["Architecture"]
    if built_for != architecture:
        text = f"{runner.image} is for {built_for}, and the host is {architecture}"
        return Finding("problem", "image", text, f"Build or pull it with --platform linux/{architecture}.")
    return Finding("ok", "image", f"{runner.image}, for {architecture}")


def _runtime(runner: Runner, info: dict[str, Any], slices: bool) -> Finding:
    offered = sorted(info.get("Runtimes") or ())
    if runner.runtime and runner.runtime not in offered:
        text = f"the engine has no {runner.runtime}, only {', '.join(offered)}"
        return Finding("problem", "runtime", text, "Install it and name it in daemon.json, or remove `runtime`.")
    if slices and runner.vendor == "ascend" and "ascend" not in offered:
        remedy = "Install the Ascend container runtime, or make static vNPUs."
        return Finding("note", "runtime", "without the runtime `ascend`, no slice can be made", remedy)
    if runner.privileged:
        text = "its containers are privileged, so they see every card, and leases are only advisory"
        return Finding("note", "runtime", text, "Remove `privileged`, unless the driver works only that way.")
    return Finding("ok", "runtime", runner.runtime or info.get("DefaultRuntime") or "the engine's default")
