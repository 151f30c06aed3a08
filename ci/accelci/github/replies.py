"""What GitHub's replies mean: try again, and when; or give up, and why."""

from __future__ import annotations

import time
from typing import TYPE_CHECKING, Any

from accelci.errors import PublishError

if TYPE_CHECKING:  # every run reads its job's environment, and few need the API
    import requests

_RATE_LIMIT_SECONDS = 60.0


class TransientError(Exception):
    """Worth another try: after `seconds`, where GitHub says how long."""

    def __init__(self, cause: str, *, seconds: float | None = None, backoff: float = 1.0) -> None:
        super().__init__(cause)
        self.seconds = seconds
        self.backoff = backoff


class Refused(PublishError):
    """GitHub said no, and would say so again."""

    def __init__(self, message: str, status: int) -> None:
        super().__init__(message)
        self.status = status


def at(value: Any, *keys: str) -> Any:
    """A field of a reply or an event, or None: many that are usually there can be null."""
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def fault_of(response: requests.Response, answer: str, permission: str, credentials: str) -> Exception:
    """`answer` is what GitHub said, fit to show. `credentials` names the variables that it may not have liked."""
    status = response.status_code
    if status >= 500:
        return TransientError(answer, seconds=_number(response, "Retry-After"))
    if status in (403, 429):
        seconds = _rate_limit_seconds(response)
        if status == 429 or seconds is not None or "rate limit" in answer.lower():
            return TransientError(f"rate limit: {answer}", seconds=seconds, backoff=_RATE_LIMIT_SECONDS)
    needed = response.headers.get("X-Accepted-GitHub-Permissions", "").replace("_", "-").replace("=", ": ")
    needed = needed.replace(";", " or") if needed and needed.isprintable() else permission
    advice = {
        401: f"{credentials} is wrong or has expired.",
        403: f"The token needs the permission `{needed}`. That of a pull request from a fork is always read-only.",
        404: f"Check the repository's name and GITHUB_API_URL, and that the token has `{needed}` there.",
        410: "It is gone for good.",
        422: "Check that the commit has been pushed to that repository.",
    }
    return Refused(f"{answer}. {advice.get(status, 'Check GITHUB_API_URL.')}", status)


def message_of(response: requests.Response) -> str:
    try:
        reply = response.json()
        errors = reply.get("errors", [])
        details = [errors] if isinstance(errors, str) else errors
        said = [reply["message"], *(item.get("message", item) if isinstance(item, dict) else item for item in details)]
    except (ValueError, AttributeError, KeyError, TypeError):
        return response.reason
    return "; ".join(map(str, said))


def root_cause(error: BaseException) -> str:
    while deeper := error.__cause__ or error.__context__:
        error = deeper
    return str(error)


def _number(response: requests.Response, header: str) -> float | None:
    value = response.headers.get(header, "")
    return float(value) if value.isdecimal() else None


def _rate_limit_seconds(response: requests.Response) -> float | None:
    if (seconds := _number(response, "Retry-After")) is not None:
        return seconds
    if _number(response, "X-RateLimit-Remaining") == 0 and (reset := _number(response, "X-RateLimit-Reset")):
        return max(reset - time.time(), 0) + 1
    return None
