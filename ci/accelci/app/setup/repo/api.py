"""A repository's settings through GitHub's API, with each refusal put in an administrator's terms."""

import contextlib
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from accelci.app.setup import Stopped
from accelci.errors import PublishError
from accelci.github.client import Client, Refused


@dataclass(frozen=True, kw_only=True)
class Repository:
    """The facts that decide which settings apply."""

    name: str  # OWNER/NAME
    id: int
    branch: str  # the default one
    public: bool
    of_organisation: bool

    @property
    def owner(self) -> str:
        return self.name.partition("/")[0]

    @property
    def path(self) -> str:
        return f"/repos/{self.name}"


@dataclass(frozen=True)
class SettingsApi:
    """Sends the requests of one check. Each raises `Stopped` if it fails; `what` names the setting for that."""

    client: Client
    check: str

    def get(self, path: str, what: str, *, absent: Collection[int] = ()) -> Any:
        with self._explained(path, f"read {what}", "read") as permission:
            return self.client.find(path, permission=permission, absent=absent)

    def pages(self, path: str, key: str | None, what: str) -> list[Any]:
        with self._explained(path, f"list {what}", "read") as permission:
            return list(self.client.pages(path, key, permission=permission))

    def write(
        self, method: str, path: str, body: Mapping[str, Any], what: str, find_earlier: Callable[[], Any] | None = None
    ) -> None:
        with self._explained(path, f"change {what}", "write") as permission:
            self.client.write(method, path, body, permission=permission, find_earlier=find_earlier)

    @contextlib.contextmanager
    def _explained(self, path: str, doing: str, access: str) -> Iterator[str]:
        if path.startswith("/orgs/"):
            permission, scope, holder = f"Self-hosted runners: {access}", "admin:org", "an owner of the organisation"
        else:
            permission, scope, holder = f"Administration: {access}", "repo", "an administrator of the repository"
        try:
            yield permission
        except Refused as refusal:
            if "Upgrade to GitHub" in str(refusal):
                remedy = "Your GitHub plan lacks this for private repositories. Upgrade it, or make this one public."
            elif refusal.status in (403, 404):
                remedy = f"Use a token of {holder}, with the permission `{permission}` or the classic scope `{scope}`."
            else:
                remedy = "A policy of the organisation or enterprise may fix this setting. Ask its owner."
            raise Stopped(self.check, f"cannot {doing}: {answer_in(refusal)}", remedy) from None
        except PublishError as error:
            raise Stopped(self.check, f"cannot {doing}: {error}") from None


def answer_in(refusal: Refused) -> str:
    """Without the client's advice, which is for a job's token."""
    answer, end, _ = str(refusal).partition("). ")
    return answer + end[:1]
