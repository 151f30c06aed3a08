from pathlib import Path
from typing import Annotated

import typer


def clean(
    workflow: Annotated[
        Path | None,
        typer.Argument(metavar="[WORKFLOW]", help="Also clean its hosts; by default those of accelci.yaml."),
    ] = None,
    older_than: Annotated[str, typer.Option(metavar="AGE", help="Remove what was last used longer ago.")] = "30d",
    max_size: Annotated[
        str, typer.Option(metavar="SIZE", help="Then remove the least recently used, until the rest fits.")
    ] = "100g",
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only show what would be removed.")] = False,
) -> None:
    """Bound the disk that environments, caches and old runs take, and clear what dead runs left."""
    from accelci.app.clean import clean_up

    clean_up(workflow, older_than, max_size, dry_run=dry_run)
