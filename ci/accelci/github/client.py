"""GitHub's REST API, with the retries and pauses that GitHub asks for."""

import time
from collections.abc import Callable, Mapping
from typing import Any
from urllib.parse import urljoin, urlsplit

import requests

from accelci import __version__
from accelci.errors import PublishError, UsageError
from accelci.report.text import duration, one_line

_PUBLIC_API = "https://api.github.com"
_API_VERSION = "2022-11-28"
_TIMEOUT_SECONDS = 20.0  # GitHub itself gives up after 10
_ATTEMPTS = 4
_REDIRECTS = 5
_RATE_LIMIT_SECONDS = 60.0
_WAIT_IN_ALL_SECONDS = 300.0
# GitHub allows 80 writes a minute: a first burst, and then one a second, stay within that.
_UNPACED_WRITES = 20


class _Transient(Exception):
    """Worth another try: after `seconds`, where GitHub says how long."""

    def __init__(self, cause: str, *, seconds: float | None = None, backoff: float = 1.0) -> None:
        super().__init__(cause)
        self.seconds = seconds
        self.backoff = backoff


class Client:
    def __init__(
        self,
        environ: Mapping[str, str],
        say: Callable[[str], None],
        *,
        sleep: Callable[[float], None] = time.sleep,
        timeout: float = _TIMEOUT_SECONDS,
    ) -> None:
        self._token = _token(environ)
        self._api = _api_url(environ)
        self._say = say
        self._sleep = sleep
        self._timeout = timeout
        self._writes = 0
        self._waited = 0.0
        self._session = requests.Session()
        # As `auth`, not as a header, or an entry in ~/.netrc would replace it.
        self._session.auth = self._authorise
        self._session.headers.update(
            {
                "Accept": "application/vnd.github+json",
                "User-Agent": f"accelci/{__version__}",
                "X-GitHub-Api-Version": _API_VERSION,
            }
        )

    def close(self) -> None:
        self._session.close()

    def create(self, path: str, body: Mapping[str, Any], *, permission: str) -> None:
        """Posts something that is harmless to post twice, since a reply can be lost."""
        self._writes += 1
        if self._writes > _UNPACED_WRITES:
            self._sleep(1)
        for attempt in range(1, _ATTEMPTS + 1):
            try:
                response = self._post(self._api + path, body)
                if response.status_code != requests.codes.created:
                    raise self._refusal(response, permission)
                return
            except _Transient as fault:
                self._wait(fault, attempt)

    def _authorise(self, request: requests.PreparedRequest) -> requests.PreparedRequest:
        request.headers["Authorization"] = f"Bearer {self._token}"
        return request

    def _shown(self, text: str) -> str:
        return one_line(text.replace(self._token, "***"), 500)

    def _post(self, url: str, body: Mapping[str, Any]) -> requests.Response:
        for _ in range(_REDIRECTS):
            try:
                # requests would follow a 301 with a GET, which succeeds and posts nothing.
                response = self._session.post(url, json=body, timeout=self._timeout, allow_redirects=False)
                if not response.is_redirect:
                    return response
                url = urljoin(url, response.headers["Location"])
                elsewhere = _origin(url) != _origin(self._api)
            except requests.Timeout:
                raise _Transient(f"{self._api} did not answer in {duration(self._timeout)}") from None
            except requests.exceptions.SSLError as error:
                raise PublishError(
                    f"no secure connection to {self._api}: {self._shown(_root_cause(error))}. "
                    "For a private authority, name its certificate in REQUESTS_CA_BUNDLE."
                ) from None
            except (OSError, ValueError) as error:
                raise _Transient(f"cannot reach {self._api}: {self._shown(_root_cause(error))}") from None
            if elsewhere:
                raise PublishError(
                    f"{self._api} redirects to {self._shown(url)}, and the token is not sent to another host. "
                    "If the API has moved, set GITHUB_API_URL."
                )
        raise PublishError(f"{self._api} redirects in a loop. Check GITHUB_API_URL.")

    def _refusal(self, response: requests.Response, permission: str) -> Exception:
        status, message = response.status_code, _message(response)
        answer = self._shown(f"GitHub answered {status} ({message})")
        if status >= 500:
            return _Transient(answer, seconds=_number(response, "Retry-After"))
        if status in (403, 429):
            seconds = _rate_limit_seconds(response)
            if status == 429 or seconds is not None or "rate limit" in message.lower():
                return _Transient(f"rate limit: {answer}", seconds=seconds, backoff=_RATE_LIMIT_SECONDS)
        needed = self._shown(response.headers.get("X-Accepted-GitHub-Permissions", "")).replace("=", ": ") or permission
        advice = {
            401: "GITHUB_TOKEN is wrong or has expired.",
            403: f"The token needs the permission `{needed}`. That of a pull request from a fork is always read-only.",
            404: f"Check the repository's name and GITHUB_API_URL, and that the token has `{needed}` there.",
            422: "Check that the commit has been pushed to that repository.",
        }
        return PublishError(f"{answer}. {advice.get(status, 'Check GITHUB_API_URL.')}")

    def _wait(self, fault: _Transient, attempt: int) -> None:
        seconds = fault.backoff * 2 ** (attempt - 1) if fault.seconds is None else fault.seconds
        if attempt == _ATTEMPTS:
            raise PublishError(f"{fault}. Gave up after {attempt} attempts.") from None
        if self._waited + seconds > _WAIT_IN_ALL_SECONDS:
            raise PublishError(f"{fault}. Try again in {duration(seconds)}.") from None
        self._say(f"{fault}. Trying again in {duration(seconds)}.")
        self._waited += seconds
        self._sleep(seconds)


def _token(environ: Mapping[str, str]) -> str:
    token = environ.get("GITHUB_TOKEN", "").strip()
    if not token:
        raise UsageError("GITHUB_TOKEN is not set. Publishing needs a token with the permission `statuses: write`.")
    if not (token.isascii() and token.isprintable()) or " " in token:
        raise UsageError("GITHUB_TOKEN holds a space, a line break or another character that no token has.")
    return token


def _api_url(environ: Mapping[str, str]) -> str:
    url = environ.get("GITHUB_API_URL", "").strip().rstrip("/") or _PUBLIC_API
    try:
        scheme, host, _ = _origin(url)
    except ValueError:
        scheme, host = "", None
    if scheme not in ("http", "https") or not host or "@" in url:
        raise UsageError("GITHUB_API_URL must be an address such as https://HOST/api/v3, with no user or password.")
    return url


def _origin(url: str) -> tuple[str, str | None, int]:
    parts = urlsplit(url)
    return parts.scheme, parts.hostname, parts.port or (443 if parts.scheme == "https" else 80)


def _root_cause(error: BaseException) -> str:
    while deeper := error.__cause__ or error.__context__:
        error = deeper
    return str(error)


def _message(response: requests.Response) -> str:
    try:
        reply = response.json()
        errors = reply.get("errors", [])
        details = [errors] if isinstance(errors, str) else errors
        said = [reply["message"], *(item.get("message", item) if isinstance(item, dict) else item for item in details)]
    except (ValueError, AttributeError, KeyError, TypeError):
        return response.reason
    return "; ".join(map(str, said))


def _number(response: requests.Response, header: str) -> float | None:
    value = response.headers.get(header, "")
    return float(value) if value.isdecimal() else None


def _rate_limit_seconds(response: requests.Response) -> float | None:
    if (seconds := _number(response, "Retry-After")) is not None:
        return seconds
    if _number(response, "X-RateLimit-Remaining") == 0 and (reset := _number(response, "X-RateLimit-Reset")):
        return max(reset - time.time(), 0) + 1
    return None
