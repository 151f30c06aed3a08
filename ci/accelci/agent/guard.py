"""The agent's first process. It outlives the server, whatever kills that, and exits 0 only once nobody is left."""

from __future__ import annotations

import os
import shutil
import signal
import stat
import traceback

from . import tree


def remove_folder(folder: str) -> None:
    """Also where a test took away its own permission to."""
    shutil.rmtree(folder, ignore_errors=True)
    for parent, folders, _ in os.walk(folder):
        for path in (os.path.join(parent, name) for name in folders):
            if not os.path.islink(path) and os.lstat(path).st_uid == os.geteuid():
                os.chmod(path, stat.S_IRWXU)
    shutil.rmtree(folder, ignore_errors=True)


def main(scratch: str) -> None:
    tree.adopt_orphans()
    server = os.fork()
    if not server:
        try:
            from .server import serve

            serve(scratch)
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(0)
    os.close(0)
    os.close(1)
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, lambda *_: tree.signal_all([server], signal.SIGKILL))
    while os.wait()[0] != server:
        pass
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)
    while tree.end_descendants():
        pass
    remove_folder(scratch)
    os._exit(0)
