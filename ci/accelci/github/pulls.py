"""Pull requests, as the API has them."""

from dataclasses import dataclass
from typing import Any

from accelci.github.client import Client
from accelci.github.context import commit_id
from accelci.github.replies import Refused, at

_READ = "pull-requests: read"


@dataclass(frozen=True, kw_only=True, slots=True)
class Pull:
    repository: str
    number: int
    head: str
    head_repository: str | None  # None once a fork is deleted
    from_fork: bool
    base_branch: str
    clone_url: str  # the base's


def get_pull(client: Client, repository: str, number: int) -> Pull:
    return _pull(repository, client.get(f"/repos/{repository}/pulls/{number}", permission=_READ))


def pulls_at(client: Client, repository: str, head_repository: str, branch: str, head: str) -> list[Pull]:
    """The open ones whose head is this commit of this branch. An event's own list is empty for a fork."""
    label = f"{head_repository.partition('/')[0]}:{branch}"
    pulls = (
        _pull(repository, each) for each in client.pages(f"/repos/{repository}/pulls", permission=_READ, head=label)
    )
    return [pull for pull in pulls if (pull.head, pull.head_repository) == (head, head_repository)]


def stands_for(client: Client, repository: str, tested: str, head: str) -> bool:
    """Whether a run of `tested` is a run of `head`: it is that commit, or GitHub's test merge of it."""
    if commit_id(tested) == head:
        return True
    try:
        commit = client.get(f"/repos/{repository}/git/commits/{tested}", permission="contents: read")
    except Refused as refusal:
        if refusal.status in (404, 422):
            return False
        raise
    return [at(parent, "sha") for parent in at(commit, "parents") or ()][1:] == [head]


def _pull(repository: str, reply: Any) -> Pull:
    head_repository = at(reply, "head", "repo", "full_name")
    return Pull(
        repository=repository,
        number=at(reply, "number"),
        head=commit_id(at(reply, "head", "sha")),
        head_repository=head_repository,
        from_fork=head_repository is None or head_repository != at(reply, "base", "repo", "full_name"),
        base_branch=str(at(reply, "base", "ref")),
        clone_url=str(at(reply, "base", "repo", "clone_url")),
    )
