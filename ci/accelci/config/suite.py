"""A suite, from what was written for it, with its lists of test names and its map from files to tests."""

import os
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from accelci.config.ctest import read_ctest_options
from accelci.config.document import (
    MAX_LIST_BYTES,
    Node,
    Place,
    absolute,
    check_inside,
    read_document,
    read_text,
    require_decoded,
    shown,
)
from accelci.config.metrics import MetricRule
from accelci.config.notations import MAX_PATTERN, check_pattern
from accelci.config.settings import NameList, Requires, RulesBesideRecord, Suite, Trigger
from accelci.config.shell import first_words, has_open_quote
from accelci.config.workflow import Section
from accelci.names import NamePatterns, did_you_mean

_BY_USE = ("auto", "shadow")
_ONLY_FOR = {
    "paths": ("pytest", "torchrun"),
    "isolate": ("pytest",),
    "workers": ("pytest",),
    "session": ("pytest",),
    "command": ("command", "torchrun"),
    "results": ("command",),
}


@dataclass
class ListFiles:
    """What the list files of one workflow hold, so that each is read once however many cells name it."""

    names: dict[Path, NamePatterns] = field(default_factory=dict)
    maps: dict[Path, dict[str, tuple[str, ...]]] = field(default_factory=dict)


def suite_section(name: str, node: Node) -> Section:
    return Section(f"suite '{name}'", node, Suite.model_fields)


def runners_named(suite: str, node: Node, defined: Collection[str]) -> list[str]:
    """From the value of a suite's `runners`. Empty if it has none, and so meets every runner."""
    what = f"suite '{suite}': runners"
    if not (items := node.sequence(what)) and not node.null:
        raise node.place.error(f"{what}: the list is empty. Leave it out to run the suite on every runner.")
    for item in items:
        if (name := item.text(f"{what}: a name")) not in defined:
            raise item.place.error(f"{what}: unknown runner {name!r}. {did_you_mean(name, defined)}")
    return [item.text(what) for item in items]


def split_tests_for(node: Node, what: str = "tests_for") -> tuple[str | None, Node | None]:
    """Its mode, and its rules or their file."""
    if not isinstance(node.value, list):
        return (str(node.value), None) if node.value in _BY_USE else (None, node)
    mode, *rules = node.sequence(what) or [node]
    if mode.value not in _BY_USE or rules[1:]:
        raise node.place.error(f"{what}: a list is `auto` or `shadow`, and then the rules or their file.")
    return str(mode.value), rules[0] if rules else None


def read_suite(
    section: Section, presets: Mapping[str, str], source: Path, within: Path | None, list_files: ListFiles
) -> tuple[Suite, list[Path]]:
    """Checks each key by itself, and reads the lists. Also returns the files that those came from."""
    preset = section.choice("preset", presets)
    section.check_keys_of("requires", Requires.model_fields)
    section.check_keys_of("trigger", Trigger.model_fields)
    for name, rule in section.keys["metrics"].mapping("metrics").items() if "metrics" in section.keys else ():
        rule.mapping(f"{section.title}: metrics: {name}", MetricRule.model_fields)
    reader = _ListReader(section.title, section.folder, within, list_files)
    lists: dict[str, Any] = {
        key: reader.name_lists(key, section.keys[key]) for key in ("disable", "mute") if key in section.keys
    }
    tests_for = reader.test_map(section.keys["tests_for"]) if "tests_for" in section.keys else {}
    defaults = {"kind": presets[preset] if preset else "pytest", "root": ".", "source": source}
    suite = section.validate(Suite, defaults, lists | {"tests_for": {}})
    return suite.model_copy(update={"tests_for": tests_for}), reader.files  # validating would copy a shared map


def load_suite(
    name: str, node: Node, presets: Mapping[str, str], source: Path, within: Path | None, list_files: ListFiles
) -> tuple[Suite, tuple[Path, ...]]:
    """The suite, and the other files that define it. `source` is the default for that key.

    `within` is a fork's checkout, which no path may leave.
    """
    section = suite_section(name, node)
    suite, read = read_suite(section, presets, source, within, list_files)
    preset = suite.preset
    if not preset and "kind" not in section.keys:
        raise section.error("it needs a 'kind' (pytest, ctest, torchrun or command) or a 'preset'.")
    if preset and suite.kind != presets[preset]:
        raise section.error(f"the preset '{preset}' is of the kind '{presets[preset]}', not '{suite.kind}'.", "kind")
    _check_keys(section, suite)
    suite = suite.model_copy(
        update={
            "root": absolute(suite.root, section.folder),
            "source": absolute(suite.source, section.folder),
            "needs": tuple(dict.fromkeys(suite.needs)),
            "requirements": tuple(absolute(file, section.folder) for file in suite.requirements),
        }
    )
    _check_confined(section, suite, within)
    _check_paths(section, suite)
    return suite, (*read, *suite.requirements)


def _check_keys(section: Section, suite: Suite) -> None:
    for key, kinds in _ONLY_FOR.items():
        if key in section.keys and suite.kind not in kinds:
            hint = "Select with 'args', such as -R or -L." if (key, suite.kind) == ("paths", "ctest") else ""
            raise section.error(f"'{key}' is for {' and '.join(kinds)} suites, not {suite.kind}. {hint}", key)
    if suite.kind == "command" and not suite.command:
        raise section.error("a command suite needs a 'command'.", "kind")
    if suite.kind == "ctest":
        try:
            read_ctest_options(suite.args)
        except ValueError as error:
            raise section.error(str(error), "args") from None
    if suite.kind == "torchrun":
        _check_rank_command(section, suite)
    if suite.kind == "torchrun" and suite.devices == 0:
        raise section.error("torchrun starts one rank per device, so 'devices' must be 1 or more.", "devices")
    if suite.workers and set(suite.isolate.values()) - {"none"}:
        raise section.error("'workers' share their processes between tests, so 'isolate' must be 'none'.", "workers")
    if suite.session == "plain" and (suite.workers or set(suite.isolate.values()) - {"none"}):
        raise section.error("a plain session is one process, so it cannot have 'workers' or 'isolate'.", "session")
    if suite.nodes > 1 and (suite.workers or suite.session == "plain"):
        raise section.error("a test on several hosts cannot have 'workers' or a plain session.", "nodes")
    if suite.selects_by_use and suite.kind not in ("pytest", "ctest"):
        fault = f"'tests_for: {suite.selects_by_use}' is for pytest and ctest suites, not {suite.kind}."
        raise section.error(fault, "tests_for")
    if suite.nightly and suite.preset != "paddle":
        raise section.error("'nightly' is for the preset 'paddle'.", "nightly")
    if suite.build_devices and not suite.build:
        raise section.error("'build_devices' needs a 'build'.", "build_devices")
    for key in () if suite.metrics else section.keys.keys() & {"metrics_budget", "exclusive"}:
        raise section.error(f"'{key}' needs 'metrics'.", key)
    if suite.refresh and not (suite.requirements or suite.setup):
        raise section.error("'refresh' needs an environment to rebuild: 'requirements' or 'setup'.", "refresh")


def _check_rank_command(section: Section, suite: Suite) -> None:
    if len(suite.paths) + bool(suite.command) != 1:
        raise section.error("a torchrun suite needs a 'command', or else one script in 'paths'.", "kind")
    command = suite.command or suite.paths
    if isinstance(command, str) and has_open_quote(command):
        raise section.error("cannot split 'command' into words: no closing quotation.", "command")
    words = [word for _, word in first_words(command)] if isinstance(command, str) else command
    if not words:
        raise section.error("'command' names no program for the ranks to run.", "command")
    if "torchrun" in words[:1] or "torch.distributed.run" in words[:3]:
        raise section.error("accelci starts torchrun itself. Give 'command' what each rank runs.", "command")


def _check_confined(section: Section, suite: Suite, within: Path | None) -> None:
    paths = {
        "source": [suite.source],
        "root": [suite.root],
        "requirements": list(suite.requirements),
        "paths": [suite.root / path.partition("::")[0] for path in suite.paths],
        # The other caches are folders of the container.
        "caches": [suite.root / path for path in suite.caches if not path.startswith(("/", "~"))],
    }
    for key, named in paths.items():
        for index, path in enumerate(named):
            check_inside(path, within, section.node.at(key, index).place.error, f"{section.title}: {key}: ")


def _check_paths(section: Section, suite: Suite) -> None:
    if not os.path.isdir(suite.source):
        raise section.error(f"source: {_missing(suite.source, 'folder')}", "source")
    for index, file in enumerate(suite.requirements):
        if not os.path.isfile(file):
            raise section.error(f"requirements: {_missing(file, 'file')}", "requirements", index)
    if suite.build:  # it may create the rest
        return
    if not os.path.isdir(suite.root):
        raise section.error(f"root: {_missing(suite.root, 'folder')}", "root")
    for index, path in enumerate(suite.paths):
        file = suite.root / path.partition("::")[0]
        if not os.path.exists(file):
            raise section.error(f"paths: {_missing(file, 'file or folder')}", "paths", index)


def _missing(path: Path, kind: str) -> str:
    if os.path.exists(path):
        return f"{shown(path)} is not a {kind}."
    try:
        hint = did_you_mean(path.name, os.listdir(path.parent))
    except OSError:
        hint = ""
    return f"the {kind} {shown(path)} does not exist. {hint if hint.endswith('?') else ''}"


def _without_comment(line: str) -> str:
    # A # inside a word, or inside a parameter's brackets, belongs to the name.
    depth = 0
    for mark in re.finditer(r"[\[\]]|(?<!\S)#", line) if "#" in line else ():
        depth += (mark[0] == "[") - (mark[0] == "]")
        if mark[0] == "#" and depth <= 0:
            return line[: mark.start()]
    return line


def names_in(text: str, file: Path) -> NamePatterns:
    """One name a line. Paddle starts such a file with its own name."""
    names = []
    for number, line in enumerate(text.split("\n"), 1):
        if name := _without_comment(line.lstrip("\ufeff")).strip():
            place = Place(file, number)
            names.append(_checked_name(require_decoded(name, place), place))
    # Paddle's disable_ut_npu_910b begins with the name of the list that it was copied from.
    if names and (names[0] in (file.name, file.stem) or names[0].startswith("disable_ut_")):
        del names[0]
    return NamePatterns(dict.fromkeys(names))


class _ListReader:
    """Reads one suite's lists, and notes the files that it opened."""

    def __init__(self, title: str, folder: Path, within: Path | None, known: ListFiles) -> None:
        self._title = title
        self._known = known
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
        lists = [NameList(origin=key, patterns=NamePatterns(names))] if names else []
        for entry in entries:
            if isinstance(entry.value, dict):
                keys = entry.mapping(what, ("file", "model"))
                if "file" not in keys:
                    raise entry.place.error(f"{what}: this entry needs a 'file'.")
                model = keys["model"].text(f"{what}: model") if "model" in keys else None
                lists.append(self._from_file(keys["file"], what, model or None))
        return tuple({(id(each.patterns), each.model): each for each in lists}.values())

    def test_map(self, node: Node) -> dict[str, tuple[str, ...]]:
        what = f"{self._title}: tests_for"
        mode, written = split_tests_for(node, what)
        rules = self._rules(written, what) if written else {}
        if mode:
            rules = RulesBesideRecord(rules)
            rules.mode = mode
        return rules

    def _rules(self, node: Node, what: str) -> dict[str, tuple[str, ...]]:
        if isinstance(node.value, str):
            if (file := self._file(node, what)) not in self._known.maps:
                self._known.maps[file] = self._map(read_document(file, MAX_LIST_BYTES, node.place), what)
            return self._known.maps[file]
        return self._map(node, what)

    def _map(self, node: Node, what: str) -> dict[str, tuple[str, ...]]:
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
        check_inside(path, self._within, node.place.error, f"{what}: ")
        return path

    def _file(self, node: Node, what: str) -> Path:
        self.files.append(self._path(node, what))
        return self.files[-1]

    def _from_file(self, node: Node, what: str, model: str | None) -> NameList:
        file = self._file(node, what)
        if file not in self._known.names:
            self._known.names[file] = names_in(read_text(file, MAX_LIST_BYTES, node.place), file)
        return NameList(origin=file.name, patterns=self._known.names[file], model=model)


def _checked_name(name: str, place: Place) -> str:
    if len(name) > MAX_PATTERN and ("*" in name or "?" in name):
        raise place.error(f"this glob is longer than the limit of {MAX_PATTERN:,} characters.")
    return name


def _names(nodes: list[Node], what: str) -> tuple[str, ...]:
    names = (_checked_name(node.text(f"{what}: a name").strip(), node.place) for node in nodes if not node.null)
    return tuple(dict.fromkeys(filter(None, names)))
