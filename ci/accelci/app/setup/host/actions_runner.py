"""An Actions runner's folder on this host, and the user, PATH and variables that its jobs get."""

import contextlib
import json
import os
import pwd
import re
import stat
import subprocess
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import urlsplit

from accelci.app.setup.host.env_file import HOOK_VARIABLE, EnvFile
from accelci.errors import UsageError
from accelci.github.context import at

LISTENER = "bin/Runner.Listener"
_UNITS = Path("/etc/systemd/system")
_SERVICE_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"  # systemd's
_ANSWER_SECONDS = 60


def _owner_of(*paths: Path) -> pwd.struct_passwd:
    """root only if no other user has one of them. An archive that root unpacked can leave an id that nobody has."""
    for uid in filter(None, (path.lstat().st_uid for path in paths if path.exists())):
        with contextlib.suppress(KeyError):
            return pwd.getpwuid(uid)
    return pwd.getpwuid(0)


class ActionsRunner:
    """Owns all access to one runner's folder. Its jobs can write there, so root acts there as the runner's user."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder.resolve()
        try:
            if not any((self.folder / name).exists() for name in (".runner", LISTENER)):
                raise UsageError(f"{folder} is not an Actions runner's folder: it has neither .runner nor {LISTENER}.")
            self._become(_owner_of(self.folder / ".runner", self.folder))
            self.service = self._text(".service").strip()
            unit = self._unit()
            if users := re.findall(r"(?m)^User=(\S+)", unit):
                self._become(pwd.getpwuid(int(users[-1])) if users[-1].isdecimal() else pwd.getpwnam(users[-1]))
            self.hooks_of_service = re.findall(rf"""(?m)^Environment=.*\b{HOOK_VARIABLE}=["']?([^\s"']+)""", unit)
            self.env_file = EnvFile.parse(self._bytes(".env"))
            # As `runsvc.sh` sets it. A PATH in `.env` is read later, and wins.
            path = os.fsdecode(self._bytes(".path")).rstrip("\n").replace("\0", "") or _SERVICE_PATH
            registration = self._text(".runner")
            self.url = str(at(json.loads(registration), "gitHubUrl") or "") if registration else None
        except OSError as error:
            raise UsageError(f"cannot read {error.filename}: {error.strerror}.") from None
        except KeyError as error:
            raise UsageError(f"the user of {folder} does not exist on this host: {error.args[0]}.") from None
        except ValueError as error:
            raise UsageError(f"{folder} has a damaged .env or .runner: {error}.") from None
        self.environ = {"HOME": self.user.pw_dir, "USER": self.user.pw_name, "PATH": path} | self.env_file.variables

    def _become(self, user: pwd.struct_passwd) -> None:
        if os.geteuid() not in (0, user.pw_uid):
            raise UsageError(f"{self.folder} runs as {user.pw_name}. Use sudo, so that accelci can check as that user.")
        self.user, self.groups = user, os.getgrouplist(user.pw_name, user.pw_gid)

    def _unit(self) -> str:
        """The service's settings, with those that `systemctl edit` has added."""
        files = [_UNITS / self.service, *sorted((_UNITS / f"{self.service}.d").glob("*.conf"))]
        named = re.fullmatch(r"[\w.@-]+\.service", self.service)
        unit = "\n".join(file.read_text(errors="replace") for file in files if named and file.is_file())
        # A job can edit `.service`, and must not get its programs run as the user of some other service.
        if self.folder not in (Path(path).resolve() for path in re.findall(r"(?m)^WorkingDirectory=(.+)", unit)):
            self.service = unit = ""
        return unit

    @property
    def scope(self) -> str:
        """Its user and its repository or organisation, as a folder's name. Runners that agree in it share a token."""
        return re.sub(r"[^\w.-]+", "+", self.user.pw_name + urlsplit(self.url or "").path, flags=re.ASCII)

    @property
    def restart(self) -> str:
        return f"`sudo systemctl restart {self.service}`" if self.service else "stop `run.sh`, and start it again"

    def call(self, script: str, *args: str, **variables: str) -> tuple[bool, str]:
        """Whether a shell script succeeds as a job's step would run it, and what it prints."""
        root = os.geteuid() == 0
        try:
            done = subprocess.run(
                ["/bin/sh", "-c", script, "sh", *args],
                env=self.environ | variables,
                cwd="/",
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                timeout=_ANSWER_SECONDS,
                start_new_session=True,  # a job may have left a program on its PATH, which must not get root's terminal
                user=self.user.pw_uid if root else None,
                group=self.user.pw_gid if root else None,
                extra_groups=self.groups if root else None,
            )
        except subprocess.TimeoutExpired:
            return False, f"no answer in {_ANSWER_SECONDS} s"
        return done.returncode == 0, done.stdout.decode(errors="replace").strip()

    def write_env(self, data: bytes) -> None:
        """In place, so that the file keeps its owner, its mode and its links."""
        with open(self._open(".env", os.O_WRONLY | os.O_CREAT), "wb") as file:
            file.write(data)
            file.truncate()
        self.env_file = EnvFile.parse(data)

    def _text(self, name: str) -> str:
        return self._bytes(name).decode("utf-8-sig", "replace")

    def _bytes(self, name: str) -> bytes:
        try:
            with open(self._open(name, os.O_RDONLY), "rb") as file:
                return file.read()
        except FileNotFoundError:
            return b""

    def _open(self, name: str, flags: int) -> int:
        path, flags = self.folder / name, flags | os.O_NONBLOCK
        try:
            with self._as_its_user():
                descriptor = os.open(path, flags, 0o644)
        except PermissionError:
            # An administrator may have taken the file from the user. But a job's link must not lead root elsewhere.
            if not flags & os.O_WRONLY or path.is_symlink():
                raise
            descriptor = os.open(path, flags | os.O_NOFOLLOW, 0o644)
        if not stat.S_ISREG(os.fstat(descriptor).st_mode):
            os.close(descriptor)
            raise UsageError(f"{path} is not a plain file.")
        return descriptor

    @contextlib.contextmanager
    def _as_its_user(self) -> Iterator[None]:
        with contextlib.ExitStack() as back:
            if os.geteuid() == 0:
                back.callback(os.setgroups, os.getgroups())
                os.setgroups(self.groups)
                back.callback(os.setegid, os.getegid())
                os.setegid(self.user.pw_gid)
                back.callback(os.seteuid, 0)
                os.seteuid(self.user.pw_uid)
            yield
