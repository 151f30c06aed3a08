"""Which engine the `docker` command would use."""

import hashlib
import json
import os
from pathlib import Path

from accelci.errors import UsageError

DEFAULT_ENGINE = "unix:///var/run/docker.sock"
# Prints the same on another machine. It prints nothing where Docker is older than 19.03, which brought contexts.
ASK_FOR_ENGINE = (
    """echo "${DOCKER_HOST:-$(docker context inspect --format '{{.Endpoints.docker.Host}}' 2>/dev/null)}\""""
)


def current_engine() -> str:
    """DOCKER_HOST goes before DOCKER_CONTEXT, and that before `docker context use`. Raises UsageError."""
    if address := os.environ.get("DOCKER_HOST"):
        return address
    folder = Path(os.environ.get("DOCKER_CONFIG") or os.path.expanduser("~/.docker"))
    name = os.environ.get("DOCKER_CONTEXT") or _text_in(folder / "config.json", "currentContext")
    if not name or name == "default":
        return DEFAULT_ENGINE
    stored = folder / "contexts/meta" / hashlib.sha256(os.fsencode(name)).hexdigest() / "meta.json"
    if address := _text_in(stored, "Endpoints", "docker", "Host"):
        return address
    raise UsageError(f"the Docker context {name!r} is not in {folder}. See `docker context ls`, or set DOCKER_HOST.")


def _text_in(file: Path, *keys: str) -> str | None:
    try:
        value = json.loads(file.read_bytes())
        for key in keys:
            value = value[key]
    except (OSError, ValueError, LookupError, TypeError):
        return None
    return value if isinstance(value, str) else None
