"""All that there is to post about a run, and the posting of it."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

from accelci.errors import PublishError
from accelci.github.checks import Check, post_check
from accelci.github.client import Client
from accelci.github.comment import Comment
from accelci.github.replies import Refused
from accelci.github.statuses import Status, post_status
from accelci.github.target import Target
from accelci.report.text import plural


@dataclass(frozen=True, kw_only=True)
class Publication:
    """The statuses, check run and comment of one run, ready to post."""

    target: Target
    link: str | None
    statuses: Sequence[Status]
    check: Check | None = None
    comment: str | None = None
    new_comment: bool = True  # or it only replaces one that is there

    def preview(self) -> Iterator[str]:
        yield f"Would post to {self.target}{f', linking to {self.link}' if self.link else ''}:"
        yield from map(str, self.statuses)
        if check := self.check:
            yield f"\nThe check run {check.body['name']}: {check.body['conclusion']}\n{check.body['output']['summary']}"
            for note in check.annotations:
                yield f"\n{note['path']}:{note['start_line']}: {note['title']}\n{note['message']}"
        if self.comment:
            which = "The comment" if self.new_comment else "If there is one already, the comment"
            yield f"\n{which} on #{self.target.pull}:\n{self.comment}"

    def post(self, client: Client, say: Callable[[str], None]) -> None:
        """Each part has its own permission, so one that is refused does not hold up the others."""
        parts: dict[str, Callable[[], str]] = {"statuses": partial(self._post_statuses, client, say)}
        if self.check:
            parts["check run"] = partial(post_check, client, self.target, self.check)
        if self.comment and self.target.pull:
            comment = Comment(client, self.target.repository, self.target.pull, self.comment)
            parts["comment"] = partial(comment.post, create=self.new_comment)
        faults = []
        for name, post in parts.items():
            try:
                say(post())
            except PublishError as error:
                faults.append(f"cannot publish the {name} to {self.target}: {error}")
                if not isinstance(error, Refused) or error.status == 401:
                    break
        if faults:
            raise PublishError("\n".join([*faults, "No result is lost, and publishing again doubles nothing."]))

    def _post_statuses(self, client: Client, say: Callable[[str], None]) -> str:
        for posted, status in enumerate(self.statuses):
            try:
                post_status(client, self.target, status, self.link)
            except PublishError as error:
                error.args = (f"{error} {posted} of {len(self.statuses)} statuses were posted.",)
                raise
            say(str(status))
        return f"Posted {plural(len(self.statuses), 'status', 'statuses')} to {self.target}."
