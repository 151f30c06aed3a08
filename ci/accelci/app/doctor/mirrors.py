"""Whether the mirrors of apt, yum and conda answer where the tests run."""

import re
from collections.abc import Iterable
from pathlib import Path

from accelci.backends.environments import inside_network
from accelci.config.settings import Suite

# It runs with the tests' Python, which may be 3.8.
_ASK = """\
import configparser, glob, json, re, shutil, subprocess, sys
from inside_network import mirror_trouble

def said(*argv):
    return subprocess.run(argv, capture_output=True, text=True, timeout=60).stdout if shutil.which(argv[0]) else ""

def addresses(tool):
    if tool.startswith("apt"):
        return said("apt-get", "update", "--print-uris", "-o", "Debug::NoLocking=1")
    if tool.endswith(("conda", "mamba")):
        return " ".join(json.loads(said(tool, "info", "--json") or "{}").get("channels", ()))
    repos = configparser.RawConfigParser(strict=False)
    repos.read(glob.glob("/etc/yum.repos.d/*.repo"))
    enabled = (repo for repo in repos.values() if repo.getboolean("enabled", True))
    return " ".join(repo.get("baseurl") or repo.get("metalink") or repo.get("mirrorlist", "") for repo in enabled)

found = re.findall(r"(https?://)(?:[^/\\s]*@)?([^/\\s']+)([^\\s']*)", " ".join(map(addresses, sys.argv[1:])))
sites = {site: scheme + site + path for scheme, site, path in found}
trouble = mirror_trouble(list(sites.values()))
print(trouble or ", ".join(sites) or "none is set")
sys.exit(70 if trouble else 0)
"""
MIRROR_DOWN = 70  # its exit status
FILES = {"ask_mirrors.py": _ASK, "inside_network.py": Path(inside_network.__file__).read_text()}
_INSTALLING = re.compile(r"(?<![\w.-])(apt|yum|dnf|conda|mamba|micromamba)\b[^\n;&|]*\s(?:install|create|update)\b")


def package_managers(suites: Iterable[Suite]) -> set[str]:
    """Those that their set-ups and builds install with."""
    return {tool for suite in suites for tool in _INSTALLING.findall(f"{suite.setup}\n{suite.build}")}
