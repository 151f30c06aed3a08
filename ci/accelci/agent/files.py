"""Files in and out, a chunk at a time."""

from __future__ import annotations

import glob
import os
from typing import Callable, Iterator

from .wire import CHUNK_BYTES, Message


def matching_files(root: str, patterns: list[str]) -> Iterator[str]:
    """Relative to `root`. A folder stands for every file below it."""
    for pattern in patterns:
        for match in sorted(glob.glob(os.path.join(glob.escape(root), pattern), recursive=True)):
            below = [os.path.join(parent, name) for parent, _, names in os.walk(match) for name in names]
            for path in sorted(below) or [match]:
                if os.path.isfile(path):
                    yield os.path.relpath(path, root)


def serve(request: Message, payload: bytes, send: Callable[[Message, bytes], None]) -> None:
    reply: Message = {"op": "done"}
    try:
        if request["op"] == "list":
            root = request["root"]
            found = {path: os.stat(os.path.join(root, path)) for path in matching_files(root, request["patterns"])}
            reply["files"] = {path: [s.st_mode, s.st_size, s.st_ctime_ns] for path, s in found.items()}
        elif request["op"] == "get":
            with open(request["path"], "rb") as source:
                for chunk in iter(lambda: source.read(CHUNK_BYTES), b""):
                    send({"op": "chunk"}, chunk)
        else:
            os.makedirs(os.path.dirname(request["path"]), exist_ok=True)
            draft = f"{request['path']}.{os.environ['ACCELCI_LEASE']}"  # another cell may be reading the file
            with open(draft, "ab") as target:
                target.write(payload)
            if not payload:
                os.chmod(draft, request["mode"])
                os.replace(draft, request["path"])
    except OSError as error:
        reply["error"] = f"{error.filename or request.get('path')}: {error.strerror}"
    send(reply, b"")
