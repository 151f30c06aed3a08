"""Reads from the output of apt, yum, dnf, conda or mamba which addresses it could not fetch."""

import re

_LAST_LINES = 20  # conda explains an error at length
_MOST_SITES = 3
_COLOURS = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")
_ADDRESS = re.compile(r"https?://[^\s<>\[\]'\"]+(?<![:,.])")
_COULD_NOT_FETCH = re.compile(
    r"^[WE]: "  # apt, in any language
    r"|Curl error|Status code: |\[Errno \d+\]|Could not retrieve mirrorlist"  # dnf and yum
    r"|CondaHTTPError|Download error|Transfer finalized"  # conda and mamba
)
# `apt-get update` only warns, and dnf may pass over a repository. Then it is the package that is not found.
_GAVE_UP = re.compile(
    r"^E: |^(Error|错误)[:：]|No more mirrors to try|Cannot find a valid baseurl|No match for argument"
    r"|Conda(HTTP|Multi)Error|critical +libmamba|RuntimeError: (Multi-download|Download error)",
    re.MULTILINE,
)


def unfetched_addresses(output: bytes) -> list[str]:
    """One for each site, and only if the script ended with such a tool's error."""
    lines = [line for line in _COLOURS.sub("", output.decode(errors="replace")).splitlines() if line.strip()]
    if not _GAVE_UP.search("\n".join(lines[-_LAST_LINES:])):
        return []
    found = (address for line in lines if _COULD_NOT_FETCH.search(line) for address in _ADDRESS.findall(line))
    addresses = (re.sub(r"(?<=://)[^/]*@", "", address) for address in found)
    return list({address.split("/")[2]: address for address in addresses}.values())[-_MOST_SITES:]
