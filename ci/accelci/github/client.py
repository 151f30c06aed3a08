"""GitHub's REST API, with the retries and pauses that it asks for. The login is a GitHub App, or else GITHUB_TOKEN."""

import itertools
import math
import time
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any, BinaryIO, Protocol, TypeVar
from urllib.parse import urlencode, urljoin, urlsplit

import requests

from accelci import __version__
from accelci.errors import PublishError, UsageError
from accelci.github.context import at
from accelci.report.text import duration, one_line

_T = TypeVar("_T")

_PUBLIC_API = "https://api.github.com"
_HEADERS = {
    "Accept": "application/vnd.github+json",
    "User-Agent": f"accelci/{__version__}",
    "X-GitHub-Api-Version": "2022-11-28",
}
_TIMEOUT_SECONDS = 20.0  # GitHub itself gives up after 10
_ATTEMPTS = 4
_REDIRECTS = 5
_WAIT_IN_A_ROW_SECONDS = 300.0
# GitHub allows 80 writes a minute: a burst, and then one a second, stay within that.
_BURST = 20
_MOST_PAGES = 100
_RATE_LIMIT_SECONDS = 60.0
_RENEW_AFTER_SECONDS = 50 * 60  # an installation's token lasts an hour, and a run may last longer
_APP_VARIABLES = ("ACCELCI_APP_ID", "ACCELCI_APP_KEY")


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


class Login(Protocol):
    """Supplies the token for each request."""

    source: str  # the variables that it comes from

    def token(self) -> str: ...

    def author(self, client: "Client") -> str:
        """The name under which its comments appear."""


class Client:
    """Owns the HTTP session and the pace of writes. A call's `permission` is named if GitHub refuses it."""

    def __init__(
        self,
        environ: Mapping[str, str],
        login: Login,
        say: Callable[[str], None],
        *,
        sleep: Callable[[float], None] = time.sleep,
        timeout: float = _TIMEOUT_SECONDS,
    ) -> None:
        self.login = login
        self.paced = True  # off where a job has only seconds left
        self.remaining: float | None = None  # requests in this hour, as GitHub last said
        self._api = _api_url(environ)
        self._say = say
        self._sleep = sleep
        self._timeout = timeout
        self._next_write = -math.inf
        self._session = requests.Session()
        self._session.headers.update(_HEADERS)

    def get(self, path: str, *, permission: str) -> Any:
        return self._retrying(lambda: self._json(self._call("GET", self._api + path, None, permission)))

    def find(self, path: str, *, permission: str, absent: Collection[int] = (404,)) -> Any:
        """None where GitHub answers with one of the statuses in `absent`."""
        try:
            return self.get(path, permission=permission)
        except Refused as refusal:
            if refusal.status in absent:
                return None
            raise

    def pages(self, path: str, key: str | None = None, *, permission: str, **query: str) -> Iterator[Any]:
        """The items of a list, which some replies hold under `key`."""
        url = f"{self._api}{path}?{urlencode(query | {'per_page': '100'})}"

        def page() -> tuple[Any, str | None]:
            response = self._call("GET", url, None, permission)
            return self._json(response), response.links.get("next", {}).get("url")

        for _ in range(_MOST_PAGES):
            reply, following = self._retrying(page)
            if not isinstance(items := at(reply, key) if key else reply, list):
                raise PublishError(f"GitHub's reply to {path} is not a list. Check GITHUB_API_URL.")
            yield from items
            if following is None:
                return
            url = self._within_api(urljoin(url, following))
        raise PublishError(f"{path} has more than {_MOST_PAGES} pages.")

    def write(
        self,
        method: str,
        path: str,
        body: Mapping[str, Any] | None,
        *,
        permission: str,
        find_earlier: Callable[[], Any] | None = None,
    ) -> Any:
        """A reply can be lost. What must not be done twice gives `find_earlier`, to find what an attempt has made."""
        attempts = itertools.count()

        def attempt() -> Any:
            if next(attempts) and find_earlier and (made := find_earlier()):
                return made
            self._pace()
            response = self._call(method, self._api + path, body, permission)
            return self._json(response) if response.content else None

        return self._retrying(attempt)

    def download(self, path: str, into: BinaryIO, most_bytes: int, *, permission: str) -> None:
        def attempt() -> None:
            into.truncate(into.seek(0))
            with self._call("GET", self._api + path, None, permission, anywhere=True) as response:
                try:
                    for block in response.iter_content(1 << 20):
                        if into.tell() + len(block) > most_bytes:
                            raise PublishError(f"the download is larger than {most_bytes >> 20:,} MiB.")
                        into.write(block)
                except requests.RequestException as error:
                    raise TransientError(f"the download broke off: {one_line(_root_cause(error))}") from None

        self._retrying(attempt)

    def _pace(self) -> None:
        now = time.monotonic()
        self._next_write = max(self._next_write, now - _BURST) + 1
        if self.paced and self._next_write > now:
            self._sleep(min(self._next_write - now, 1))

    def _retrying(self, attempt: Callable[[], _T]) -> _T:
        number, waited = 0, 0.0
        while True:
            number += 1
            try:
                return attempt()
            except TransientError as fault:
                seconds = fault.backoff * 2 ** (number - 1) if fault.seconds is None else fault.seconds
                waited += seconds
                if number == _ATTEMPTS:
                    raise PublishError(f"{fault}. Gave up after {number} attempts.") from None
                if waited > _WAIT_IN_A_ROW_SECONDS:
                    raise PublishError(f"{fault}. Try again in {duration(seconds)}.") from None
                self._say(f"{fault}. Trying again in {duration(seconds)}.")
                self._sleep(seconds)

    def _call(
        self, method: str, url: str, body: Mapping[str, Any] | None, permission: str, *, anywhere: bool = False
    ) -> requests.Response:
        """With `anywhere`, a redirect may lead to another host, which never gets the token."""
        token = self.login.token()
        for _ in range(_REDIRECTS):
            response = self._send(method, url, body, token, stream=anywhere)
            if (remaining := _number(response, "X-RateLimit-Remaining")) is not None:
                self.remaining = remaining
            if response.status_code < 300:
                return response
            if not response.is_redirect:
                said = one_line(_message_of(response).replace(token, "***"), 500)
                answer = f"GitHub answered {response.status_code} ({said})"
                raise _fault_of(response, answer, permission, self.login.source)
            url = urljoin(url, response.headers["Location"])
            if not anywhere:
                self._within_api(url)
        raise PublishError(f"{self._api} redirects in a loop. Check GITHUB_API_URL.")

    def _send(
        self, method: str, url: str, body: Mapping[str, Any] | None, token: str, *, stream: bool
    ) -> requests.Response:
        def authorise(request: requests.PreparedRequest) -> requests.PreparedRequest:
            if _origin(url) == _origin(self._api):
                request.headers["Authorization"] = f"Bearer {token}"
            return request

        where = url.partition("?")[0] if _origin(url) != _origin(self._api) else self._api
        try:
            # requests would follow a 301 with a GET, which succeeds and posts nothing.
            # And without `auth`, an entry in ~/.netrc would replace the token.
            return self._session.request(
                method, url, json=body, auth=authorise, timeout=self._timeout, allow_redirects=False, stream=stream
            )
        except requests.Timeout:
            raise TransientError(f"{where} did not answer in {duration(self._timeout)}") from None
        except requests.exceptions.SSLError as error:
            raise PublishError(
                f"no secure connection to {where}: {one_line(_root_cause(error))}. "
                "For a private authority, name its certificate in REQUESTS_CA_BUNDLE."
            ) from None
        except (OSError, ValueError) as error:
            raise TransientError(
                f"cannot reach {where}: {one_line(_root_cause(error).replace(token, '***'))}"
            ) from None

    def _within_api(self, url: str) -> str:
        if _origin(url) != _origin(self._api):
            raise PublishError(
                f"{self._api} redirects to {one_line(url.partition('?')[0])}, and the token is not sent to another "
                "host. If the API has moved, set GITHUB_API_URL."
            )
        return url

    def _json(self, response: requests.Response) -> Any:
        try:
            return response.json()
        except ValueError:
            raise PublishError(f"{self._api} does not answer in JSON. Check GITHUB_API_URL.") from None


def _api_url(environ: Mapping[str, str]) -> str:
    url = environ.get("GITHUB_API_URL", "").strip().rstrip("/") or _PUBLIC_API
    scheme, host, _ = _origin(url)
    if scheme not in ("http", "https") or not host or "@" in url:
        raise UsageError("GITHUB_API_URL must be an address such as https://HOST/api/v3, with no user or password.")
    return url


def _origin(url: str) -> tuple[str, str | None, int]:
    try:
        parts = urlsplit(url)
        return parts.scheme, parts.hostname, parts.port or (443 if parts.scheme == "https" else 80)
    except ValueError:
        return "", None, 0


def _fault_of(response: requests.Response, answer: str, permission: str, credentials: str) -> Exception:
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
        410: "It no longer exists.",
        422: "Check that the commit has been pushed to that repository.",
    }
    return Refused(f"{answer}. {advice.get(status, 'Check GITHUB_API_URL.')}", status)


def _message_of(response: requests.Response) -> str:
    try:
        reply = response.json()
        errors = reply.get("errors", [])
        details = [errors] if isinstance(errors, str) else errors
        said = [reply["message"], *(item.get("message", item) if isinstance(item, dict) else item for item in details)]
    except (ValueError, AttributeError, KeyError, TypeError):
        return response.reason
    return "; ".join(map(str, said))


def _root_cause(error: BaseException) -> str:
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


def connect(environ: Mapping[str, str], repository: str, say: Callable[[str], None]) -> Client:
    """Checks the credentials' form, and sends nothing yet."""
    if any(environ.get(name, "").strip() for name in _APP_VARIABLES):
        return Client(environ, _Installation(Client(environ, _App(environ), say), repository), say)
    return Client(environ, Token(environ), say)


class Token:
    """The login by GITHUB_TOKEN."""

    source = "GITHUB_TOKEN"

    def __init__(self, environ: Mapping[str, str]) -> None:
        token = self._token = environ.get("GITHUB_TOKEN", "").strip()
        if not token:
            raise UsageError("GITHUB_TOKEN is not set. Set it, or a GitHub App's ACCELCI_APP_ID and ACCELCI_APP_KEY.")
        if not (token.isascii() and token.isprintable()) or " " in token:
            raise UsageError("GITHUB_TOKEN holds a space, a line break or another character that no token has.")

    def token(self) -> str:
        return self._token

    def author(self, client: Client) -> str:
        if user := client.find("/user", permission="metadata: read", absent=(403, 404)):
            return str(at(user, "login"))
        return "github-actions[bot]"  # an installation's token cannot ask whose it is, and most are a workflow's


class _App:
    """The App itself, which can do little but ask for an installation's token."""

    source = " or ".join(_APP_VARIABLES)

    def __init__(self, environ: Mapping[str, str]) -> None:
        if missing := [name for name in _APP_VARIABLES if not environ.get(name, "").strip()]:
            raise UsageError(f"{missing[0]} is not set, and a GitHub App needs both {' and '.join(_APP_VARIABLES)}.")
        self._id = environ["ACCELCI_APP_ID"].strip()
        self._key = environ["ACCELCI_APP_KEY"].strip().replace("\\n", "\n")  # as stores of one-line secrets hold it
        self.token()

    def token(self) -> str:
        try:
            import jwt
        except ImportError:
            raise UsageError("a GitHub App needs PyJWT. Install accelci with its extra: accelci[app].") from None
        now = int(time.time())
        try:
            return jwt.encode({"iss": self._id, "iat": now - 60, "exp": now + 9 * 60}, self._key, "RS256")
        except NotImplementedError:
            raise UsageError("a GitHub App needs cryptography. Install accelci with its extra: accelci[app].") from None
        except (jwt.PyJWTError, ValueError, TypeError, AttributeError):
            raise UsageError("ACCELCI_APP_KEY must hold the text of the App's private key: its .pem file.") from None

    def author(self, client: Client) -> str:
        return f"{at(client.get('/app', permission='metadata: read'), 'slug')}[bot]"


class _Installation:
    """Owns an App's token for one repository, and renews it before it expires."""

    source = _App.source

    def __init__(self, app: Client, repository: str) -> None:
        self._app = app
        self._repository = repository
        self._token = ""
        self._renew_at = 0.0

    def token(self) -> str:
        if time.time() >= self._renew_at:
            self._token, self._renew_at = self._new_token(), time.time() + _RENEW_AFTER_SECONDS
        return self._token

    def author(self, client: Client) -> str:
        return self._app.login.author(self._app)

    def _new_token(self) -> str:
        installation = self._app.find(f"/repos/{self._repository}/installation", permission="metadata: read")
        if installation is None:
            raise PublishError(f"the App of ACCELCI_APP_ID is not installed on {self._repository}.")
        path = f"/app/installations/{at(installation, 'id')}/access_tokens"
        only_here = {"repositories": [self._repository.partition("/")[2]]}
        return str(at(self._app.write("POST", path, only_here, permission="metadata: read"), "token"))
