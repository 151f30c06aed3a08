"""Who accelci is to GitHub: a GitHub App where one is given, or else the owner of GITHUB_TOKEN."""

import time
from collections.abc import Callable, Mapping

from accelci.errors import PublishError, UsageError
from accelci.github.client import Client
from accelci.github.context import at

_RENEW_AFTER_SECONDS = 50 * 60  # an installation's token lasts an hour, and a run may last longer
_APP_VARIABLES = ("ACCELCI_APP_ID", "ACCELCI_APP_KEY")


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
