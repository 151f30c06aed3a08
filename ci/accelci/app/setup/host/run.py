"""Reads what was given, and checks each runner."""

import os
import re
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from accelci.app.doctor import Finding
from accelci.app.setup import findings_of
from accelci.app.setup.host.actions_runner import ActionsRunner
from accelci.app.setup.host.hook import check_hook
from accelci.app.setup.host.needs import check_needs
from accelci.config.document import decode
from accelci.errors import UsageError


def set_up_host(
    folders: Sequence[Path], token_file: Path | None, hook_folder: Path | None, *, apply: bool
) -> Iterator[str | Finding]:
    """Yields a title for each runner, and then its findings."""
    runners = {runner.folder: runner for runner in map(ActionsRunner, folders)}
    token = _token_in(token_file) if token_file else None
    if hook_folder and not re.fullmatch(r"[\w/.+@-]+", str(hook_folder.resolve())):
        raise UsageError("--hook-folder may have only letters, digits and /._+@-, since the runner does not quote it.")
    if apply and os.geteuid() != 0:
        raise UsageError("the hook must belong to root, so that no job can edit it. Use sudo, or give --check.")
    for runner in runners.values():
        yield f"{runner.folder}, as {runner.user.pw_name}"
        yield from check_needs(runner)
        yield from findings_of(check_hook(runner, hook_folder, token, apply=apply), apply=apply)


def _token_in(file: Path) -> bytes:
    """Never GITHUB_TOKEN: jobs can read this token, and that one may be an administrator's."""
    try:
        data = sys.stdin.buffer.read() if str(file) == "-" else file.read_bytes()
    except OSError as error:  # without the name, which may be the token itself
        raise UsageError(
            f"--token-file takes the path of a file, and cannot read this one: {error.strerror}."
        ) from None
    if not re.fullmatch(r"[\w.-]+", token := decode(data, file).strip(), re.ASCII):
        raise UsageError(f"--token-file: {file} must hold one token, and nothing else.")
    return f"{token}\n".encode()
