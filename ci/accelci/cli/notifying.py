"""The command that tells a chat of a run."""

from collections.abc import Iterator, Sequence
from enum import Enum
from itertools import pairwise
from typing import Annotated

from typer import Option

from accelci.cli import options
from accelci.cli.project import Project
from accelci.errors import UsageError


class NotifyWhen(str, Enum):
    """The values of `--when`."""

    always = "always"
    failures = "failures"
    changes = "changes"


class Language(str, Enum):
    """The values of `--language`."""

    en = "en"
    zh = "zh"


def addresses_among(args: Sequence[str]) -> Iterator[str]:
    """Also one that was typed in the wrong place."""
    for before, word in pairwise(["", *args]):
        if "://" in word and "--report-url" not in (before, word.partition("=")[0]):
            yield word.partition("=")[2] if word.startswith("-") else word


def notify(
    run: options.Run = None,
    to: Annotated[
        list[str] | None, Option(metavar="URL", help="An address, beside those in ACCELCI_NOTIFY. Repeatable.")
    ] = None,
    when: Annotated[
        NotifyWhen, Option(help="With `changes`, stay silent if the result is as on the base branch.")
    ] = NotifyWhen.always,
    language: Annotated[Language, Option(help="The message's language.")] = Language.en,
    report_url: Annotated[str | None, Option(metavar="URL", help="The message's link. By default the CI job.")] = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Print the message, and send nothing.")] = False,
) -> None:
    """Send a run's verdict to chat. Exits 1 if an address did not get it, whatever the verdict."""
    from accelci.app import notify as use_case
    from accelci.cli.console import Console

    if run and ":/" in str(run) and not run.exists():
        raise UsageError("RUN is a run's folder, not an address. Put each address after its own --to.")
    path = Project.with_runs().run(run)
    with Console() as console:
        for line in use_case.notify(
            path, to or (), when=when.value, language=language.value, report_url=report_url, dry_run=dry_run
        ):
            console.say(line)
