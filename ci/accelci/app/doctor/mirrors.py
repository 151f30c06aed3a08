"""Whether the mirrors of apt, yum and conda answer where the tests run."""

import re
from collections.abc import Iterable
from pathlib import Path

from accelci.backends.environments import inside_network
from accelci.config.settings import Suite

# It runs with the tests' Python, which may be 3.8.
# Each source is the addresses that can stand in for one another, with the tool's proxies.
_ASK = """\
import configparser, glob, json, re, shutil, subprocess, sys
from urllib.request import getproxies
from inside_network import mirror_trouble

def said(*argv):
    if not shutil.which(argv[0]):
        sys.exit("there is no %s on the PATH" % argv[0])
    return subprocess.run(argv, capture_output=True, text=True, timeout=60).stdout

def of_apt():
    return [(line, None) for line in said("apt-get", "update", "--print-uris", "-o", "Debug::NoLocking=1").splitlines()]

def of_conda(tool):
    config = json.loads(said(tool, "config", "--show" if tool == "conda" else "list", "--json") or "{}")
    proxies, mirrors = {**getproxies(), **(config.get("proxy_servers") or {})}, config.get("mirrored_channels") or {}
    channels = json.loads(said(tool, "info", "--json"))["channels"]
    return [(" ".join(mirrors.get(channel.split("/")[-2], [channel])), proxies) for channel in channels]

def of_dnf():
    files = configparser.RawConfigParser(strict=False)
    files.read(["/etc/yum.conf", "/etc/dnf/dnf.conf", *glob.glob("/etc/yum.repos.d/*.repo")], "latin-1")
    for repo in (repo for repo in files.values() if repo.getboolean("enabled", True)):
        proxy = repo.get("proxy", files.get("main", "proxy", fallback=""))
        proxies = {} if proxy == "_none_" else dict(http=proxy, https=proxy) if proxy else getproxies()
        yield " ".join(repo.get(key, "") for key in ("baseurl", "metalink", "mirrorlist")), proxies

troubles = {}
for tool in sys.argv[1:]:
    for text, proxies in of_apt() if tool == "apt" else of_dnf() if tool in ("yum", "dnf") else of_conda(tool):
        found = re.findall(r"(https?://)(?:[^/\\s]*@)?([^/\\s',]+)([^\\s',]*)", text)
        for scheme, site, path in found:
            if site not in troubles:
                troubles[site] = mirror_trouble([scheme + site + path], proxies)
            if not troubles[site]:
                break
        else:
            if found:
                print(troubles[site])
                sys.exit(1 if "CERTIFICATE_VERIFY_FAILED" in troubles[site] else 70)  # the tool may trust it
print(", ".join(site for site in troubles if not troubles[site]) or "none is set")
"""
MIRROR_DOWN = 70  # its exit status
FILES = {"ask_mirrors.py": _ASK, "inside_network.py": Path(inside_network.__file__).read_text()}
_INSTALLING = re.compile(
    r"(?<![\w.-])(apt|yum|dnf|conda|mamba|micromamba)\b[^\n;&|]*\s(?:(?:group)?install|create|update)\b"
)
_CHOOSING = {
    ("apt",): r"sources\.list",
    ("yum", "dnf"): r"yum\.repos\.d|config-manager|--disablerepo",
    ("conda", "mamba", "micromamba"): r"condarc|(conda|mamba) config\b|--override-channels",
}


def package_managers(suites: Iterable[Suite]) -> set[str]:
    """Those that their set-ups and builds install with, unless such a script chooses its own mirror."""
    found: set[str] = set()
    for script in (f"{suite.setup}\n{suite.build}" for suite in suites):
        chosen = {tool for tools, sign in _CHOOSING.items() if re.search(sign, script) for tool in tools}
        found |= set(_INSTALLING.findall(script)) - chosen
    return found
