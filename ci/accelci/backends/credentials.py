"""Keeps the credentials of an Actions job away from the code under test."""

from collections.abc import Mapping

_TOKENS = (
    *("GITHUB_TOKEN", "GH_TOKEN", "GH_ENTERPRISE_TOKEN", "GITHUB_ENTERPRISE_TOKEN"),
    *("ACCELCI_APP_ID", "ACCELCI_APP_KEY", "ACCELCI_NOTIFY"),
)
# Whoever can write to these files runs code in the job's later steps, which have the tokens.
_COMMAND_FILES = ("GITHUB_ENV", "GITHUB_PATH", "GITHUB_OUTPUT", "GITHUB_STATE", "GITHUB_STEP_SUMMARY")
_PREFIXES = ("ACTIONS_", "INPUT_")
_SHORTEST_TOKEN = 8


def tokens_in(environ: Mapping[str, str]) -> list[str]:
    return [
        value
        for name, value in environ.items()
        if len(value) >= _SHORTEST_TOKEN and (name in _TOKENS or (name.startswith("ACTIONS_") and "TOKEN" in name))
    ]


def without_credentials(environ: Mapping[str, str]) -> dict[str, str]:
    """Also drops a token that was passed on under another name."""
    tokens = tokens_in(environ)
    return {
        name: value
        for name, value in environ.items()
        if name not in _TOKENS + _COMMAND_FILES
        and not name.startswith(_PREFIXES)
        and not any(token in value for token in tokens)
    }
