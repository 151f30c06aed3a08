"""A program that runs if accelci ends without calling it off, even by SIGKILL."""

import subprocess
import sys
from collections.abc import Sequence


class ExitGuard:
    """Only a waiting shell, until its pipe closes without a word. Then it becomes `python -m MODULE ARGS`."""

    def __init__(self, module: str, *args: str, pass_fds: Sequence[int] = ()) -> None:
        name = f"accelci-{module.rpartition('.')[2]}"
        wait = 'unset TMOUT; read -r dismissed || exec "$@"'  # in bash, TMOUT would end the wait
        self._shell = subprocess.Popen(
            ["/bin/sh", "-c", wait, name, sys.executable, "-m", module, *args],
            cwd="/",
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            pass_fds=pass_fds,
            start_new_session=True,
        )

    def dismiss(self) -> None:
        self._shell.communicate(b"\n")
