from typing import Annotated

import typer


def init(
    action: Annotated[
        str | None,
        typer.Option(metavar="OWNER/REPO@REF", help="accelci on GitHub. By default where pip installed it from."),
    ] = None,
    image: Annotated[
        str | None, typer.Option(metavar="NAME", help="Run the tests in containers of this image, not in place.")
    ] = None,
) -> None:
    """Write accelci.yaml and the GitHub workflows for this repository and host. Overwrites nothing."""
    from accelci.app.init.write import set_up

    for line in set_up(action, image):
        print(line)
