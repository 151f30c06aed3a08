"""Installs the job-started hook where only root can edit it, and names it in the runner's `.env`."""

import os
import re
import stat
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from accelci.app.doctor import Finding
from accelci.app.setup import Change, Check, Stopped
from accelci.app.setup.host.actions_runner import ActionsRunner
from accelci.app.setup.host.env_file import HOOK_VARIABLE
from accelci.github import hook

FOLDERS = Path("/opt/accelci-hook")
_CHECK = "hook"
_SOURCE = Path(hook.__file__).parent
_SCRIPT, _PROGRAM, _TOKEN = "job-started.sh", "admit.py", "token"
# Not through the script, which after a failure would end the job that this command may be running in.
_TRIAL = 'test -r "$1/job-started.sh" && bash -c \'python3 -I "$0/admit.py"\' "$1"'


def check_hook(runner: ActionsRunner, folder: Path | None, token: bytes | None, *, apply: bool) -> Check:
    try:
        yield from _check_hook(runner, (folder or _folder_for(runner)).resolve(), token, apply)
    except OSError as error:
        raise Stopped(_CHECK, f"cannot read {error.filename}: {error.strerror}", "Use sudo.") from None


def _check_hook(runner: ActionsRunner, folder: Path, token: bytes | None, apply: bool) -> Check:
    if editable := _editable(folder):
        remedy = "Let only root write there, or choose another --hook-folder."
        raise Stopped(_CHECK, f"a job could replace the hook, since others than root can change {editable}", remedy)
    if runner.user.pw_uid == 0:
        text = "the runner runs as root, so a job that is admitted can edit the hook"
        yield Finding("note", _CHECK, text, "Register the runner as a user of its own.")
    script = folder / _SCRIPT
    named = [*runner.hooks_of_service, *runner.env_file.hooks]
    others = [path for path in map(Path, named) if path != script and not _is_ours(path)]
    if script.exists() and not _is_ours(script) and not (folder / _PROGRAM).exists():
        raise Stopped(_CHECK, f"{script} is another hook", "Choose another --hook-folder.")

    changes = [*_changes_of_files(folder), *_check_token(runner, folder / _TOKEN, token)]
    yield from changes
    if apply or not any(isinstance(each, Change) for each in changes):
        worked, said = runner.call(_TRIAL, str(folder), GITHUB_EVENT_NAME="push")
        if not (worked and "Admitted" in said):
            remedy = "It needs bash and Python 3.6 on the runner's PATH, and a folder that the runner's user can read."
            raise Stopped(_CHECK, f"it would refuse every job: {said or 'it cannot be read'}", remedy)

    active = runner.env_file.variables.get(HOOK_VARIABLE) or next(reversed(runner.hooks_of_service), None)
    if others and active and _calls(Path(active), script):
        yield Finding("note", _CHECK, f"{active} calls {script}", "Keep that file where no job can edit it.")
    elif others:
        remedy = f"A runner has only one. Remove that setting, or begin that script with: bash {script} || exit 1"
        raise Stopped(_CHECK, f"another hook is set, and stays: {others[-1]}", remedy)
    elif active == str(script) and len(runner.env_file.hooks) < 2:
        yield Finding("ok", _CHECK, f"{script} is set, and admits a push")
    else:
        text = f"set {HOOK_VARIABLE}={script} in {runner.folder / '.env'}"
        yield Change(_CHECK, text, partial(_set, runner, script))
        if apply:
            yield Finding("note", _CHECK, "the runner reads .env only as it starts", f"Restart it: {runner.restart}.")


def _folder_for(runner: ActionsRunner) -> Path:
    """One that is in use is upgraded in place, and keeps its token."""
    for script in map(Path, reversed([*runner.hooks_of_service, *runner.env_file.hooks])):
        if _is_ours(script) and not script.is_symlink() and not _editable(script.parent.resolve()):
            return script.parent
    return FOLDERS / runner.scope


def _is_ours(script: Path) -> bool:
    """One that somebody has edited is theirs."""
    plain = script.is_absolute() and script.name == _SCRIPT and script.is_file()
    return plain and script.read_bytes() == (_SOURCE / _SCRIPT).read_bytes()


def _calls(other: Path, script: Path) -> bool:
    text = other.read_text(errors="replace") if other.is_file() else ""
    return re.search(rf"(?m)^[^#\n]*{re.escape(str(script))}", text) is not None


def _editable(folder: Path) -> Path | None:
    """The folder, or one above it, that others than root can change. In a sticky one, they cannot move root's."""
    for each in filter(Path.exists, (folder, *folder.parents)):
        found = each.stat()
        sticky = found.st_mode & stat.S_ISVTX and each != folder
        if found.st_uid != 0 or (found.st_mode & (stat.S_IWGRP | stat.S_IWOTH) and not sticky):
            return each
    return None


def _changes_of_files(folder: Path) -> Iterator[Change]:
    for name in (_PROGRAM, _SCRIPT):
        path, data = folder / name, (_SOURCE / name).read_bytes()
        if not (_has_modes(path, 0o755, 0) and path.read_bytes() == data):
            text = f"{'renew' if path.exists() else 'install'} {path}"
            yield Change(_CHECK, text, partial(_install, path, data, 0o755, 0))


def _check_token(runner: ActionsRunner, path: Path, token: bytes | None) -> Check:
    group = path.stat().st_gid if path.exists() else None
    if group not in (None, 0, *runner.groups):
        raise Stopped(_CHECK, f"{path} is another user's token", "Give this runner its own --hook-folder.")
    if token is None and group is None:
        remedy = "To test forks, give --token-file a token that only reads contents and pull requests."
        yield Finding("note", _CHECK, "it has no token, so it refuses every fork", remedy)
        return
    group, data = group or runner.user.pw_gid, token or path.read_bytes()
    if not (_has_modes(path, 0o640, group) and path.read_bytes().strip() == data.strip()):
        text = f"write {path}, which only root and the runner's group can read"
        yield Change(_CHECK, text, partial(_install, path, data, 0o640, group))


def _has_modes(path: Path, mode: int, group: int) -> bool:
    if not os.path.lexists(path):
        return False
    found = path.lstat()
    return (found.st_mode, found.st_uid, found.st_gid) == (stat.S_IFREG | mode, 0, group)


def _install(path: Path, data: bytes, mode: int, group: int) -> None:
    """A job that starts meanwhile sees the old file or the new one."""
    try:
        for folder in reversed(path.parents):
            if not folder.exists():
                folder.mkdir(0o755)
                folder.chmod(0o755)  # whatever the umask
        with tempfile.TemporaryDirectory(dir=path.parent) as private:
            draft = Path(private, path.name)
            draft.write_bytes(data)
            os.chown(draft, 0, group)
            draft.chmod(mode)
            draft.replace(path)
    except OSError as error:
        raise Stopped(_CHECK, f"cannot write {path}: {error.strerror}") from None


def _set(runner: ActionsRunner, script: Path) -> None:
    try:
        runner.write_env(runner.env_file.with_hook(str(script)))
    except OSError as error:
        remedy = f"Add this line yourself, and restart the runner: {HOOK_VARIABLE}={script}"
        raise Stopped(_CHECK, f"cannot write {runner.folder / '.env'}: {error.strerror}", remedy) from None
