"""A workflow file and its runners, checked with errors that name the line. Runners and suites are loaded by cell."""

import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, TypeVar

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from accelci.config.document import Node, Place, absolute, read_document
from accelci.config.expressions import holds_expression
from accelci.config.hami import hami_config_from
from accelci.config.settings import TOOLKIT_VENDORS, Header, Requires, Runner, Settings
from accelci.errors import UsageError
from accelci.names import did_you_mean, storable

Role = Literal["runner", "suite"]
NAME = r"\w[\w.+-]*"
MAX_NAME = 100
MAX_NAMED = 1024  # runners, and suites
S = TypeVar("S", bound=Settings)

_EXPECTED = {
    "string_type": "a single value",
    "path_type": "a path",
    "tuple_type": "a list",
    "dict_type": "a mapping of keys to values",
    "model_type": "text or a mapping",
    "int_type": "a whole number",
    "int_parsing": "a whole number",
    "bool_type": "true or false",
    "bool_parsing": "true or false",
}
_FOR_ANY_BACKEND = ("backend", "vendor", "devices", "python", "env", "secrets", "when", "labels", "group", "shards")
_FOR_CARDS = ("requires", "topology", "probe", "busy_timeout", "lift_quarantine_after")
_ONLY_FOR_PODS = (
    *("namespace", "resource", "width", "max_pods", "scheduler", "node_selector", "tolerations", "pull_secrets"),
    *("cache_volume", "pod"),
)
_ALSO_FOR_PODS = (
    *("requires", "busy_timeout", "hami_config", "image", "pull", "mounts", "shm_size", "user", "runtime"),
    "interface",
)
_ULIMITS = (
    *("as", "core", "cpu", "data", "fsize", "locks", "memlock", "msgqueue"),
    *("nice", "nofile", "nproc", "rss", "rtprio", "rttime", "sigpending", "stack"),
)


Reader = Callable[[str, Place], Node]  # of a file, by its path as written and the place that names it


class Section:
    """The keys written for one runner, suite or workflow. A key with no value counts as left out."""

    def __init__(self, title: str, node: Node, keys: Collection[str]) -> None:
        self.title = title
        self.node = node
        self.keys = {key: child for key, child in node.mapping(title, keys).items() if not child.null}
        self.folder = node.place.file.parent

    def without_expressions(self) -> "Section":
        plain = {key: node for key, node in self.keys.items() if not holds_expression(node)}
        return Section(self.title, Node(plain, self.node.place), plain)

    def error(self, message: str, *path: str | int) -> UsageError:
        return self.node.at(*path).place.error(f"{self.title}: {message}")

    def choice(self, key: str, valid: Collection[str]) -> str | None:
        value = self.keys[key].text(f"{self.title}: {key}") if key in self.keys else None
        if value is not None and value not in valid:
            raise self.error(f"unknown {key} {value!r}. {did_you_mean(value, valid)}", key)
        return value

    def check_keys_of(self, key: str, valid: Collection[str]) -> None:
        if key in self.keys:
            self.keys[key].mapping(f"{self.title}: {key}", valid)

    def validate(self, model: type[S], defaults: Mapping[str, Any], loaded: Mapping[str, Any]) -> S:
        """`loaded` holds the keys that were read some other way."""
        written = {key: node.plain() for key, node in self.keys.items() if key in model.model_fields}
        try:
            return model.model_validate({**defaults, **written, **loaded})
        except ValidationError as invalid:
            first = min(invalid.errors(), key=lambda error: self.node.at(*error["loc"]).place.line)
            key = ".".join(step for step in first["loc"] if isinstance(step, str) and step != "[key]")
            cause = _cause(first)
            raise self.error(f"{key}: {cause}{'' if cause[-1] in '.?' else '.'}", *first["loc"]) from None


def _cause(error: ErrorDetails) -> str:
    kind, given, context = error["type"], error["input"], error.get("ctx", {})
    found = "a list" if isinstance(given, list) else "a mapping" if isinstance(given, dict) else repr(given)
    if kind == "value_error":
        return str(context["error"])
    if kind == "literal_error":
        choices = context["expected"].split("'")[1::2]
        return f"cannot be {found}. {did_you_mean(given if isinstance(given, str) else '', choices)}"
    if kind == "greater_than_equal":
        return f"must be {context['ge']} or more, not {given}"
    if kind in _EXPECTED:
        return f"must be {_EXPECTED[kind]}, not {found}"
    plain = {"string_too_short": "must not be empty", "missing": "is missing", "extra_forbidden": "unknown key"}
    return plain.get(kind, error["msg"])


@dataclass(frozen=True, kw_only=True)
class Workflow:
    """A workflow's own keys, with its runners and suites still as written."""

    file: Path
    name: str
    timeout: float
    runners: Mapping[str, Node]
    suites: Mapping[str, Node]
    matrix: Node | None


def is_one_line(text: str) -> bool:
    return not re.search(r"[\x00-\x1f\x7f-\x9f\u2028\u2029]", text)


def read_workflow(file: Path) -> Workflow:
    file = absolute(file.parent, Path.cwd()) / file.name
    return workflow_from(read_document(file), file)


def workflow_from(document: Node, file: Path) -> Workflow:
    section = Section("the workflow", document, (*Header.model_fields, "runners", "suites", "matrix"))
    header = section.validate(Header, {"name": storable(file.stem)}, {})
    if not is_one_line(header.name):
        raise section.error("its name must be one line of printable text.", "name")
    default_runners = {"cpu": Node({}, document.place)}
    return Workflow(
        file=file,
        name=header.name,
        timeout=header.timeout,
        suites=_named(section, "suite"),
        runners=_named(section, "runner") if "runners" in document.mapping("") else default_runners,
        matrix=document.mapping("").get("matrix"),
    )


def _named(section: Section, role: Role) -> dict[str, Node]:
    key = f"{role}s"
    named = section.keys[key].mapping(f"'{key}'") if key in section.keys else {}
    if not named:
        raise section.error(f"it needs at least one {role} under '{key}'.", key)
    if len(named) > MAX_NAMED:
        raise section.error(f"it has more {key} than the limit of {MAX_NAMED:,}.", key)
    seen: dict[str, str] = {}
    for name, node in named.items():
        if not re.fullmatch(NAME, name) or len(name) > MAX_NAME:
            rule = f"Use up to {MAX_NAME} letters, digits and _.+-, and start with a letter or a digit."
            raise node.place.error(f"{name!r} cannot name a {role}. {rule}")
        if seen.setdefault(name.casefold(), name) != name:
            raise node.place.error(f"the {key} '{seen[name.casefold()]}' and '{name}' differ only in case.")
    return named


def runner_section(name: str, node: Node) -> Section:
    return Section(f"runner '{name}'", node, Runner.model_fields)


def read_runner(section: Section, vendors: Collection[str], read: Reader) -> Runner:
    """Checks each key by itself."""
    section.choice("vendor", vendors)
    section.check_keys_of("ulimits", _ULIMITS)
    section.check_keys_of("requires", Requires.model_fields)
    loaded = {}
    if path := section.keys.get("hami_config"):
        loaded["hami_config"] = hami_config_from(read(path.text(f"{section.title}: hami_config"), path.place))
    return section.validate(Runner, {}, loaded)


def load_runner(name: str, node: Node, vendors: Collection[str], read: Reader) -> Runner:
    section = runner_section(name, node)
    runner = read_runner(section, vendors, read)
    _check_backend(section, runner)
    _check_for_vendor(section, runner)
    mounts = tuple(
        m if m.source.startswith("/") else m.model_copy(update={"source": str(absolute(m.source, section.folder))})
        for m in runner.mounts
    )
    labels = runner.labels or ("self-hosted", name)
    return runner.model_copy(update={"labels": labels, "mounts": mounts, "python": _interpreter(runner, section)})


def _interpreter(runner: Runner, section: Section) -> str:
    if "/" not in runner.python or runner.python.startswith("/"):
        return runner.python
    # A virtual environment's python is a link, and is that environment only under its own name.
    folder, _, program = runner.python.rpartition("/")
    return str(absolute(folder, section.folder) / program)


def _check_backend(section: Section, runner: Runner) -> None:
    if runner.backend != "local" and not runner.image:
        raise section.error(f"'backend: {runner.backend}' needs an 'image'.", "backend")
    if runner.backend == "kubernetes":
        _check_pods(section, runner)
    for key in section.keys:
        if runner.backend != "kubernetes" and key in _ONLY_FOR_PODS:
            raise section.error(f"'{key}' is for pods. Set 'backend: kubernetes', or remove it.", key)
        if runner.backend == "local" and key not in (*_FOR_ANY_BACKEND, *_FOR_CARDS):
            raise section.error(f"'{key}' is for containers. Add 'backend: docker', or remove it.", key)
    targets = [mount.target.rstrip("/") for mount in runner.mounts]
    first: dict[str, int] = {}
    for index, target in enumerate(targets):
        if first.setdefault(target, index) != index:
            raise section.error(f"two mounts have the target {target!r}.", "mounts", index)


def _check_pods(section: Section, runner: Runner) -> None:
    for key in section.keys:
        if key not in (*_FOR_ANY_BACKEND, *_ONLY_FOR_PODS, *_ALSO_FOR_PODS):
            hint = "the cluster looks after the cards" if key in _FOR_CARDS else "write what a pod needs under 'pod'"
            raise section.error(f"'{key}' is not for 'backend: kubernetes': {hint}.", key)
        if runner.vendor == "cpu" and key in ("resource", "width"):
            raise section.error(f"'{key}' is for cards. Set the 'vendor', or remove it.", key)
    if runner.vendor != "cpu" and not runner.resource:
        raise section.error("pods need the cards' 'resource', such as huawei.com/Ascend910B2.", "backend")
    if runner.vendor != "cpu" and runner.devices is not None:
        raise section.error("the cluster chooses the 'devices'. To limit their number, set 'width'.", "devices")
    if runner.user and not re.fullmatch(r"[0-9]+(:[0-9]+)?", runner.user):
        raise section.error("a pod's 'user' is given by number: UID or UID:GID.", "user")


def _check_for_vendor(section: Section, runner: Runner) -> None:
    if runner.vendor == "cpu" and (runner.devices == 0 or isinstance(runner.devices, tuple)):
        raise section.error("for the vendor 'cpu', 'devices' is the number of slots: 1 or more.", "devices")
    if runner.vendor != "cpu" and isinstance(runner.devices, int):
        message = f"for the vendor '{runner.vendor}', 'devices' is a list of physical ids, such as [0, 1], not a count."
        raise section.error(message, "devices")
    for key, vendor in TOOLKIT_VENDORS.items():
        if getattr(runner.requires, key) and runner.vendor != vendor:
            raise section.error(f"'{key}' is for the vendor '{vendor}', not '{runner.vendor}'.", "requires", key)
