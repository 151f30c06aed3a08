"""A cell, put back on the image that an earlier run recorded."""

import re
from dataclasses import replace

from accelci.model import CellResult
from accelci.plan.cells import Cell

_DIGEST = re.compile(r"(?:(?P<name>[\w][\w./:-]*)@)?sha256:[0-9a-f]{64}", re.ASCII)


def on_recorded_image(cell: Cell, result: CellResult, untrusted: bool, warnings: list[str]) -> Cell:
    image = cell.runner.image
    if not image:
        return cell
    recorded = {versions["image"] for versions in result.versions.values() if "image" in versions}
    digest = _DIGEST.fullmatch(next(iter(recorded))) if len(recorded) == 1 else None
    if digest is None:
        warnings.append(f"{cell.name} records no single digest of its image, so it runs on today's {image}")
        return cell
    # A fork wrote the record. It may name a version of the base's image, and no other image.
    if untrusted and _repository(digest["name"] or "") != _repository(image):
        record = "names another image" if digest["name"] else "has only the id of an image that no registry holds"
        warnings.append(f"{cell.name} is untrusted, and its record {record}, so it runs on today's {image}")
        return cell
    pull = "never" if digest["name"] is None or cell.runner.pull == "never" else "missing"  # an id cannot be pulled
    return replace(cell, runner=cell.runner.model_copy(update={"image": digest[0], "pull": pull}))


def _repository(image: str) -> str:
    name = re.sub(r":[^:/]*$", "", image.partition("@")[0])
    return name.removeprefix("docker.io/").removeprefix("library/")
