"""Lists of test names, and maps from files to them, written inline or in files of their own."""

import os
import re
from pathlib import Path

from accelci.config.document import Node, read_document
from accelci.config.files import MAX_LIST_BYTES, Place, absolute, check_inside, read_text, require_decoded
from accelci.config.patterns import check_pattern
from accelci.config.settings import NameList


def _without_comment(line: str) -> str:
    # A # inside a word, or inside a parameter's brackets, belongs to the name.
    for mark in re.finditer(r"(?<!\S)#", line):
        before = line[: mark.start()]
        if before.count("[") <= before.count("]"):
            return before
    return line


def read_names(file: Path, named_at: Place) -> tuple[str, ...]:
    """One name a line. Paddle starts such a file with its own name."""
    names = []
    for number, line in enumerate(read_text(file, MAX_LIST_BYTES, named_at).split("\n"), 1):
        if name := _without_comment(line.lstrip("\ufeff")).strip():
            names.append(require_decoded(name, Place(file, number)))
    # Paddle's disable_ut_npu_910b begins with the name of the list that it was copied from.
    if names and (names[0] in (file.name, file.stem) or names[0].startswith("disable_ut_")):
        del names[0]
    return tuple(dict.fromkeys(names))


class ListReader:
    """Reads one suite's lists, and notes the files that it opened."""

    def __init__(self, title: str, folder: Path, within: Path | None) -> None:
        self._title = title
        self._within = within
        self._folder = folder
        self.files: list[Path] = []

    def name_lists(self, key: str, node: Node) -> tuple[NameList, ...]:
        what = f"{self._title}: {key}"
        if isinstance(node.value, str):
            if not os.path.exists(self._path(node, what)):
                hint = f"To name a test, write a list: [{node.value}]."
                raise node.place.error(f"{what}: the file {node.value!r} does not exist. {hint}")
            return (self._from_file(node, what, None),)
        entries = node.value if isinstance(node.value, list) else [node]
        names = _names([entry for entry in entries if not isinstance(entry.value, dict)], what)
        lists = [NameList(origin=key, patterns=names)] if names else []
        for entry in entries:
            if isinstance(entry.value, dict):
                keys = entry.mapping(what, ("file", "model"))
                if "file" not in keys:
                    raise entry.place.error(f"{what}: this entry needs a 'file'.")
                model = keys["model"].text(f"{what}: model") if "model" in keys else None
                lists.append(self._from_file(keys["file"], what, model or None))
        return tuple(lists)

    def test_map(self, node: Node) -> dict[str, tuple[str, ...]]:
        what = f"{self._title}: tests_for"
        if isinstance(node.value, str):
            node = read_document(self._file(node, what), MAX_LIST_BYTES, node.place)
        tests = {}
        for pattern, names in node.mapping(what).items():
            if pattern.startswith("!"):
                raise names.place.error(f"{what}: {pattern!r} cannot exclude. Map the files to [] instead.")
            try:
                check_pattern(pattern)
            except ValueError as error:
                raise names.place.error(f"{what}: {error}") from None
            tests[pattern] = _names(names.sequence(f"{what}: {pattern}"), what)
        return tests

    def _path(self, node: Node, what: str) -> Path:
        path = absolute(node.text(f"{what}: file"), self._folder)
        check_inside(path, self._within, lambda cause: node.place.error(f"{what}: {cause}"))
        return path

    def _file(self, node: Node, what: str) -> Path:
        self.files.append(self._path(node, what))
        return self.files[-1]

    def _from_file(self, node: Node, what: str, model: str | None) -> NameList:
        file = self._file(node, what)
        return NameList(origin=file.name, patterns=read_names(file, node.place), model=model)


def _names(nodes: list[Node], what: str) -> tuple[str, ...]:
    names = (node.text(f"{what}: a name").strip() for node in nodes if not node.null)
    return tuple(dict.fromkeys(filter(None, names)))
