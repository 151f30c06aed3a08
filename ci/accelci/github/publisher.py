"""Posts a run's statuses."""

from collections.abc import Callable, Sequence
from dataclasses import asdict

from accelci.errors import PublishError
from accelci.github.client import Client
from accelci.github.context import Target
from accelci.github.statuses import Status


def post_statuses(
    client: Client, target: Target, statuses: Sequence[Status], link: str | None, say: Callable[[str], None]
) -> None:
    path = f"/repos/{target.repository}/statuses/{target.commit}"
    for posted, status in enumerate(statuses):
        try:
            client.create(path, asdict(status) | ({"target_url": link} if link else {}), permission="statuses: write")
        except PublishError as error:
            raise PublishError(
                f"cannot publish to {target.repository} at {target.commit[:12]}: {error} "
                f"{posted} of {len(statuses)} statuses were posted. The run is kept, and can be published again."
            ) from None
        say(f"{status.state:<8} {status.context}  {status.description}")
