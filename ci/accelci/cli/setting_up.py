"""The commands that prepare a repository and a host for GitHub Actions."""

import os
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

from accelci.cli import options
from accelci.cli.project import Project
from accelci.names import DEFAULT_WORKFLOW
from accelci.report.text import one_line, plural

if TYPE_CHECKING:
    from accelci.app.doctor import Finding


def setup_repo(
    workflow: options.Workflow = DEFAULT_WORKFLOW,
    repo: Annotated[str | None, Option(metavar="OWNER/NAME", help="By default GITHUB_REPOSITORY, or origin.")] = None,
    apply: Annotated[bool, Option("--apply", help="Make the changes.")] = False,
) -> None:
    """Check the repository's runners, required status and permissions. Exits 3 if something is left to do."""
    from accelci.app.setup.repo.run import set_up_repository

    Project(stay=workflow != DEFAULT_WORKFLOW)
    _show(set_up_repository(workflow, repo, os.environ, options.warn, apply=apply), "Add --apply")


def setup_host(
    folders: Annotated[list[Path], Argument(metavar="RUNNER_FOLDER", help="The Actions runners' folders.")],
    token_file: Annotated[
        Path | None, Option(metavar="FILE", help="The hook's token. - is the standard input.")
    ] = None,
    hook_folder: Annotated[Path | None, Option(metavar="DIR", help="By default in /opt/accelci-hook.")] = None,
    check: Annotated[bool, Option("--check", help="Change nothing.")] = False,
) -> None:
    """Check what Actions runners need here, and install their hook. Exits 3 if something is left to do."""
    from accelci.app.setup.host.run import set_up_host

    found = set_up_host(folders, token_file, hook_folder, apply=not check)
    _show(found, "Run it with sudo and without --check", " For the cards, run `accelci doctor` as the runner's user.")


def _show(found: Iterable["str | Finding"], how_to_apply: str, also: str = "") -> None:
    count: Counter[str] = Counter()
    for each in found:
        if isinstance(each, str):
            options.say(one_line(each))
        else:
            options.say(str(each))
            count[each.state] += 1
    left = [f"{plural(count['problem'], 'problem')} to mend."] if count["problem"] else []
    left += [f"{how_to_apply} to make {plural(count['to do'], 'change')}."] if count["to do"] else []
    options.say(f"\n{' '.join(left) or 'All is set.'}{also}")
    raise Exit(3 if left else 0)
