"""A host's own settings, kept outside any repository: how it reaches the network."""

import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from accelci.config.document import Node, absolute, read_document


@dataclass(frozen=True, kw_only=True)
class HostSettings:
    """A host's proxy, package index and certificates."""

    proxy: str | None = None
    no_proxy: tuple[str, ...] = ()
    index: str | None = None
    ca_bundle: Path | None = None


def load_host_settings() -> HostSettings:
    """A later file wins, key by key. There, a key with no value takes the earlier one back."""
    # The system's, then the user's. The XDG specification says to ignore a relative path.
    system = [Path(folder) for folder in (os.environ.get("XDG_CONFIG_DIRS") or "/etc/xdg").split(":")]
    user = Path(os.environ.get("XDG_CONFIG_HOME", ""))
    folders = [*reversed(system), user if user.is_absolute() else Path(os.path.expanduser("~/.config"))]
    files = [folder / "accelci" / "host.yaml" for folder in folders if folder.is_absolute()]
    values: dict[str, Any] = {}
    for file in filter(os.path.lexists, files):
        for key, node in read_document(file).mapping("the host's settings", _READERS).items():
            values.pop(key, None)
            if not node.null:
                values[key] = _READERS[key](key, node)
    return HostSettings(**values)


def _address(key: str, node: Node) -> str:
    text = node.text(key).strip()
    try:
        parts = urlsplit(text)
        sound = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
        sound = sound and "@" not in parts.path + parts.query + parts.fragment and len(text.split()) == 1
    except ValueError:
        sound = False
    if not sound:  # the value is not shown, since it may hold a password
        form = "http://HOST:PORT or https://USER:PASSWORD@HOST/PATH"
        raise node.place.error(f"{key} must be an address such as {form}. In a password, write / as %2F, and so on.")
    return text


def _names(key: str, node: Node) -> tuple[str, ...]:
    return tuple(name for item in node.sequence(key) for name in re.findall(r"[^,\s]+", item.text(key)))


def _certificates(key: str, node: Node) -> Path:
    file = absolute(node.text(key), node.place.file.parent)
    try:
        if b"-----BEGIN " not in file.read_bytes():
            raise node.place.error(f"{key}: {file} holds no certificate in PEM form.")
    except OSError as error:
        raise node.place.error(f"{key}: cannot read {file}: {error.strerror}.") from None
    return file


_READERS = {"proxy": _address, "no_proxy": _names, "index": _address, "ca_bundle": _certificates}
