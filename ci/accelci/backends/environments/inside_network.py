"""Runs where a set-up or a build has failed, as `inside` does. It asks whether an index or a mirror is down."""

from __future__ import annotations

import http.client
import importlib
import re
import shutil
import subprocess
import urllib.error
import urllib.request
from typing import Any


def index_trouble(indexes: list[str]) -> str | None:
    """Asks as pip does, so with its proxy, certificates and, unless `indexes` are given, its addresses."""
    try:
        command: Any = importlib.import_module("pip._internal.commands").create_command("install")
        options = command.parse_args([])[0]
        session = command._build_session(options, retries=0, timeout=10)
    except Exception:  # with no pip that we understand, nothing shows that the index is down
        return None
    for index in indexes or ([] if options.no_index else [options.index_url, *options.extra_index_urls]):
        if index.startswith("http"):
            address = re.sub(r"(?<=://)[^/]*@", "", index)
            try:
                status = session.head(f"{index.rstrip('/')}/pip/").status_code
            except Exception as error:
                refusal = re.search(r"too many (\d+) error|Tunnel connection failed: (\d+)", str(error))
                if not refusal:
                    return f"{address} cannot be reached ({type(error).__name__})"
                return f"{address} answers with status {refusal[1] or refusal[2]}"
            if _means_down(status):
                return f"{address} answers with status {status}"
    return None


def _means_down(status: int) -> bool:
    return status in (407, 429) or (status >= 500 and status != 501)


def _proxies() -> dict[str, str]:
    """Those of the variables, unless apt has its own."""
    proxies = urllib.request.getproxies()
    for scheme in ("http", "https") if shutil.which("apt-config") else ():
        argv = ["apt-config", "dump", "--format", "%v%n", "--no-empty", f"Acquire::{scheme}::Proxy"]
        said = subprocess.run(argv, capture_output=True, text=True, check=False).stdout.split()
        proxies.update({scheme: said[0]} if said and said[0].startswith("http") else {})
    return proxies


def mirror_trouble(addresses: list[str], proxies: dict[str, str] | None = None) -> str | None:
    """A file that a mirror does not have is no trouble of the mirror's."""
    opener = urllib.request.build_opener(urllib.request.ProxyHandler(_proxies() if proxies is None else proxies))
    for address in addresses:
        site = "/".join(address.split("/")[:3])
        try:
            opener.open(address, timeout=10).close()
        except urllib.error.HTTPError as error:
            if _means_down(error.code):
                return f"{site} answers with status {error.code}"
        except (OSError, http.client.HTTPException) as error:
            return f"{site} cannot be reached ({getattr(error, 'reason', error)})"
    return None
