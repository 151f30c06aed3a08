"""Reads from the output of apt, yum, dnf, conda or mamba which addresses it could not fetch."""

import re

_LAST_LINES = 20  # conda explains an error at length
_MOST_SITES = 3
_COLOURS = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")
_ADDRESS = re.compile(r"https?://[^\s<>\[\]'\"]+(?<![:,.])")
# How each tool names an address that it could not fetch, and how it gives up. `apt-get update` only warns, and dnf may
# pass over a repository. Then it is the package that is not found.
_TOOLS = (
    (r"^[WE]: ", r"^E: "),  # apt, in any language
    (
        r"Curl error|Status code: |\[Errno \d+\]|Could not retrieve mirrorlist",  # dnf and yum
        r"^Error: (Failed to download|Error downloading|Unable to find a match)|^错误：|No more mirrors to try"
        r"|Cannot find a valid baseurl|No match for argument",
    ),
    (
        r"CondaHTTPError|Download error|Transfer finalized",  # conda and mamba
        r"Conda(HTTP|Multi)Error|critical +libmamba|RuntimeError: (Multi-download|Download error)",
    ),
)


def unfetched_addresses(output: bytes) -> list[str]:
    """One for each site, and only if the script ended with an error of the tool that named it."""
    lines = [line for line in _COLOURS.sub("", output.decode(errors="replace")).splitlines() if line.strip()]
    end = "\n".join(lines[-_LAST_LINES:])
    signs = [unfetched for unfetched, gave_up in _TOOLS if re.search(gave_up, end, re.MULTILINE)]
    found = (address for sign in signs for line in lines if re.search(sign, line) for address in _ADDRESS.findall(line))
    addresses = (re.sub(r"(?<=://)[^/]*@", "", address) for address in found)
    return list({address.split("/")[2]: address for address in addresses}.values())[-_MOST_SITES:]
