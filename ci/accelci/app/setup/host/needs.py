"""What an Actions runner and accelci's jobs need on a host, each tried as the runner's user. It changes nothing."""

import re
from collections.abc import Iterator

from accelci.app.doctor import Finding
from accelci.app.setup.host.actions_runner import LISTENER, ActionsRunner
from accelci.hosts.docker_context import ASK_FOR_ENGINE, DEFAULT_ENGINE

_GLIBC = "2.28"  # for the Node 24 that the runner brings
_RUNNER = "2.327.1"  # the first with Node 24, on which the actions that we call run
_GIT = "2.18"  # with an older one, actions/checkout downloads an archive, which has no history
_PYTHON = "3.10"
_LIBICU = r"""PATH=$PATH:/sbin:/usr/sbin:/bin:/usr/bin IFS=:
{ ldconfig -p; for folder in $LD_LIBRARY_PATH; do ls "$folder"; done; } | grep -q libicu"""
_PING = """import socket, sys
engine = socket.socket(socket.AF_UNIX)
engine.settimeout(20)
try:
    engine.connect(sys.argv[1])
    engine.sendall(b"GET /_ping HTTP/1.0\\r\\n\\r\\n")
    sys.exit(0 if b" 200" in engine.makefile("rb").readline() else "it is no container engine")
except OSError as error:
    sys.exit(type(error).__name__)"""
# Prints the first folder that is in the way. One that is missing is made by the first run.
_CLOSED_FOLDER = """for folder in "$1" "$1/leases" "$1/claims" "$1/quarantine"; do
  while [ ! -e "$folder" ]; do folder=${folder%/*}; folder=${folder:-/}; done
  [ -d "$folder" ] && [ -w "$folder" ] && [ -x "$folder" ] || { echo "$folder"; exit 1; }
done"""


def check_needs(runner: ActionsRunner) -> Iterator[Finding]:
    if runner.url is None:
        yield Finding("problem", "runner", "it is not registered", "Run its `config.sh`, and then this command again.")
    listener = str(runner.folder / LISTENER)
    yield _version("runner", runner.call('"$1" --version', listener), _RUNNER, "Install a newer Actions runner.")
    glibc = runner.call("PATH=$PATH:/bin:/usr/bin getconf GNU_LIBC_VERSION")
    yield _version("glibc", glibc, _GLIBC, "Put the runner on a newer system. It can reach this host by `hosts`.")
    if runner.call(_LIBICU)[0]:
        yield Finding("ok", "libicu", "it is installed")
    else:
        remedy = "Run the runner's `bin/installdependencies.sh` as root. On openEuler: dnf install libicu."
        yield Finding("problem", "libicu", "it is missing, so the runner cannot be registered or started", remedy)
    yield _version("git", runner.call("git --version"), _GIT, f"Install it, or {_edit_path(runner)}")
    yield _accelci(runner)
    yield _engine(runner)
    yield _lock_folder(runner)


def _edit_path(runner: ActionsRunner) -> str:
    file = ".env" if "PATH" in runner.env_file.variables else ".path"
    return f"add its folder to {runner.folder / file} and restart the runner. That file fixes the jobs' PATH."


def _numbers(text: str) -> list[int]:
    return [int(part) for part in text.split(".")]


def _version(check: str, answer: tuple[bool, str], least: str, remedy: str) -> Finding:
    worked, said = answer
    if not (worked and (found := re.search(r"\d+(\.\d+)+", said.rpartition("\n")[2]))):
        return Finding("problem", check, f"it does not run: {said}", remedy)
    if _numbers(found[0]) < _numbers(least):
        return Finding("problem", check, f"it is {found[0]}, and {least} is needed", remedy)
    return Finding("ok", check, found[0])


def _accelci(runner: ActionsRunner) -> Finding:
    """The action uses the host's accelci, or else installs its own."""
    found, path = runner.call("command -v accelci")
    if found:
        worked, said = runner.call("accelci --version")
        if worked:
            return Finding("ok", "accelci", f"{said}, at {path}")
        return Finding("problem", "accelci", f"{path} does not run: {said}", "Install it again, or remove it.")
    remedy = f"Install accelci, or Python {_PYTHON} with venv. Then {_edit_path(runner)}"
    python = _version("python3", runner.call("python3 -I --version"), _PYTHON, remedy)
    if python.state != "ok":
        return python
    if not runner.call("python3 -I -c 'import venv, ensurepip'")[0]:
        return Finding("problem", "python3", "it has no venv", "Install it. On Debian and Ubuntu, it is python3-venv.")
    return Finding("ok", "python3", f"{python.text}, with venv, so each job can install accelci")


def _engine(runner: ActionsRunner) -> Finding:
    address, user = runner.call(ASK_FOR_ENGINE)[1] or DEFAULT_ENGINE, runner.user.pw_name
    if not address.startswith("unix://"):
        return Finding(
            "note", "engine", "it is on another machine, and is not tried here", "`accelci doctor` tries it."
        )
    worked, said = runner.call('python3 -I -c "$1" "$2"', _PING, socket := address.removeprefix("unix://"))
    if worked:
        return Finding("ok", "engine", f"{user} can use {address}")
    if said == "FileNotFoundError":
        remedy = "For `backend: docker`, which forks need, install Docker or set DOCKER_HOST in the runner's .env."
        return Finding("note", "engine", f"there is none at {address}", remedy)
    if said == "PermissionError":
        known, group = runner.call('stat -L -c %G "$1"', socket)
        remedy = f"As root: usermod -aG {group if known and group != 'root' else 'docker'} {user}. Restart the runner."
        return Finding("problem", "engine", f"{user} may not use {address}", remedy)
    return Finding("problem", "engine", f"{address} does not answer: {said}", "Start the engine.")


def _lock_folder(runner: ActionsRunner) -> Finding:
    folder, user = runner.environ.get("ACCELCI_LOCKS", "/var/tmp/accelci"), runner.user.pw_name
    if not folder.startswith("/"):
        return Finding("problem", "lock folder", f"{folder} is not an absolute path", "Correct ACCELCI_LOCKS in .env.")
    if not runner.call("command -v flock")[0]:
        return Finding("problem", "lock folder", "there is no flock", f"Install util-linux, or {_edit_path(runner)}")
    is_open, closed = runner.call(_CLOSED_FOLDER, folder)
    if not is_open:
        remedy = f"As root: install -d -m 777 {closed if closed.startswith(folder) else folder}. All users share it."
        return Finding("problem", "lock folder", f"{user} cannot write to {closed}", remedy)
    return Finding("ok", "lock folder", f"{user} can write to {folder}")
