"""`accelci notify`: one message about a finished run, to each address. It writes no file."""

import os
import time
from collections.abc import Iterator, Sequence
from concurrent import futures
from functools import partial
from pathlib import Path

from accelci.backends.threads import in_daemon_thread
from accelci.ci_job import ci_job
from accelci.errors import NotifyError, UsageError
from accelci.github.context import report_link
from accelci.github.pulls import load_as_data
from accelci.masking.addresses import NOTIFY_VARIABLE, addresses_in
from accelci.masking.mask import MASK
from accelci.notify.addresses import service_at
from accelci.notify.message import Message, has_news, has_trouble, message_of
from accelci.notify.services import MOST_BYTES, Service
from accelci.report.findings import Language
from accelci.results.folder import RunFolder

_PATIENCE_SECONDS = 45  # for all of them, also where one answers a byte at a time


def notify(
    path: Path | None, to: Sequence[str], *, when: str, language: Language, report_url: str | None, dry_run: bool
) -> Iterator[str]:
    """Yields the lines to show. Raises NotifyError in the end if an address did not get its message."""
    addresses = [*dict.fromkeys(addresses_in(" ".join([os.environ.get(NOTIFY_VARIABLE, ""), *to])))]
    if not addresses and not dry_run:
        raise UsageError(f"there is no address to send to. Set {NOTIFY_VARIABLE} to a webhook's URL, or give --to.")
    folder = RunFolder.open(path)
    run = load_as_data(folder) if os.environ.get("GITHUB_EVENT_NAME") == "workflow_run" else folder.load()
    # A fork wrote its own record, and could lead the chat anywhere.
    link = report_link({}, report_url) or ci_job().link or (None if run.info.untrusted else run.info.job_url)
    if when == "failures" and not has_trouble(run):
        yield "Nothing is sent, since the run has no failure."
    elif when == "changes" and not has_news(run):
        yield "Nothing is sent, since the run has no new failure and no fix."
    else:
        message = message_of(run, link and MASK.text(link), language)
        if dry_run:
            yield f"{message.text(MOST_BYTES)}\n"
        yield from _deliver(message, addresses, dry_run)


def _deliver(message: Message, addresses: Sequence[str], dry_run: bool) -> Iterator[str]:
    """To all at once, so that none waits for another. An address is told by its number."""
    faults: list[str] = []
    services: dict[str, Service] = {}
    for number, address in enumerate(addresses, 1):
        try:
            service = service_at(address)
            services[f"address {number} ({service.name})"] = service
        except NotifyError as error:
            faults.append(f"address {number}: {error}")
    if dry_run:
        yield from (f"Would send to {name}." for name in services)
        services = {}
    sending = {name: in_daemon_thread(partial(service.send, message)) for name, service in services.items()}
    deadline = time.monotonic() + _PATIENCE_SECONDS
    for name, outcome in sending.items():
        try:
            outcome.result(max(deadline - time.monotonic(), 0))
            yield f"Sent to {name}."
        except futures.TimeoutError:
            faults.append(f"{name}: it gave no answer in time")
        except NotifyError as error:
            faults.append(f"{name}: {error}")
    if faults:
        count = f"{len(faults)} of {len(addresses)}"
        raise NotifyError("\n  ".join([f"the message did not reach every address ({count} failed):", *faults]))
