"""The keys of runners and suites. Paths are absolute once loaded, except those said to be relative to `root`.

The text under a key is its description in the JSON Schema and in docs/workflow.md. `make docs` updates both.
"""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Literal

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, PlainValidator, model_validator

from accelci.config import forms
from accelci.config.forms import Count, Duration, Positive, Text, Texts, Width
from accelci.config.hami import HamiConfig
from accelci.config.metrics import MetricRules
from accelci.config.notations import checked_hosts
from accelci.config.triggers import checked_event
from accelci.names import NamePatterns


class RulesBesideRecord(dict[str, tuple[str, ...]]):
    """A `tests_for` that is `auto` or `shadow`, with any written rules."""

    mode: str


class Settings(BaseModel):
    """A frozen record of keys that refuses unknown ones."""

    model_config = ConfigDict(frozen=True, defer_build=True, extra="forbid")


def _indexed(patterns: tuple[str, ...]) -> NamePatterns:
    """Cells that name the same file share its index."""
    return patterns if isinstance(patterns, NamePatterns) else NamePatterns(patterns)


def _checked_interface(name: str) -> str:
    if not re.fullmatch(r"[\w.:@-]{1,15}", name, re.ASCII):
        raise ValueError(f"{name!r} cannot name an interface. Give one exact name, such as eth1")
    return name


class NameList(Settings):
    """Test names or globs, and where they were written."""

    origin: str
    patterns: Annotated[NamePatterns, PlainValidator(_indexed)]
    model: str | None = None  # a glob: the list holds only on cards of this model


class Mount(Settings):
    """A path of the host, and where a container sees it."""

    source: Text
    target: forms.AbsolutePath
    read_only: bool = False


class Ulimit(Settings):
    """One resource limit; -1 is no limit."""

    soft: Annotated[int, Field(ge=-1)]
    hard: Annotated[int, Field(ge=-1)]

    @model_validator(mode="after")
    def _ordered(self) -> "Ulimit":
        if self.hard != -1 and not 0 <= self.soft <= self.hard:
            raise ValueError("the soft limit is above the hard one")
        return self


class Requires(Settings):
    """What a host must have. `cann` and `neuware` stand for `toolkit`, each on its own vendor's runners."""

    model: Text | None = None  # a glob
    memory: forms.Megabytes | None = None
    driver: forms.VersionRange | None = None
    toolkit: forms.VersionRange | None = None
    cann: forms.VersionRange | None = None
    neuware: forms.VersionRange | None = None


class Trigger(Settings):
    """The events and the labels of a pull request, of which a suite waits for one."""

    events: forms.OneOrMore[Annotated[str, AfterValidator(checked_event)]] = ()
    labels: Texts = ()

    @model_validator(mode="after")
    def _possible(self) -> "Trigger":
        if not self.events and not self.labels:
            raise ValueError("it needs 'events' or 'labels'. Leave it out to run the suite every time")
        return self

    def met_by(self, event: str | None, labels: Iterable[str]) -> bool:
        """GitHub ignores the case of a label."""
        own = {label.casefold() for label in self.labels}
        return event is None or event in self.events or any(label.casefold() in own for label in labels)


TOOLKIT_VENDORS = {"cann": "ascend", "neuware": "mlu"}

Mounts = Annotated[
    tuple[Annotated[Mount, BeforeValidator(forms.read_mount)], ...], BeforeValidator(forms.listed), forms.MOUNTS
]
Ulimits = Annotated[dict[str, Annotated[Ulimit, BeforeValidator(forms.read_ulimit)]], forms.ULIMITS]
NameLists = Annotated[tuple[NameList, ...], forms.NAME_LISTS]


class Runner(Settings):
    """Where tests can run."""

    backend: Literal["local", "docker", "kubernetes"] = "local"
    """`local` runs tests on this machine, `docker` in containers, and `kubernetes` in pods."""
    vendor: Text = "cpu"
    """`cpu`, `ascend`, `mlu`, `nvidia`, or one that you add."""
    devices: forms.Devices | None = None
    """The ids of the cards that it may use, or for `cpu` the number of slots. By default, all."""
    python: Text = "python3"
    """The tests' interpreter: a name on their PATH, or a path."""
    env: forms.Env = {}
    """Variables for every test."""
    secrets: forms.Secrets = ()
    """Names of accelci's variables that tests get. Their values are masked."""
    when: forms.PathFilter = ()
    """With `--changed-since`, its cells run only if a changed file matches these patterns."""
    labels: Texts = ()
    """Its `runs-on` labels in GitHub Actions. By default, `self-hosted` and the runner's name."""
    group: Text | None = None
    """Its runner group in GitHub Actions. By default, any group."""
    shards: Positive = 1
    """The number of GitHub Actions jobs that split its cells."""
    requires: Annotated[Requires, forms.REQUIRES] = Field(default_factory=Requires)
    """What its hosts must have."""
    topology: forms.Topology | None = None
    """How the cards are wired: `box16`, groups of ids, or `none`. By default, the model decides."""
    probe: forms.Script | None = None
    """A script that fails on a sick card."""
    busy_timeout: Duration = 600
    """How long a test waits for cards that are used outside accelci."""
    lift_quarantine_after: Positive | None = None
    """The number of clean checks that end a quarantine. By default, it never ends."""
    hami_config: Annotated[HamiConfig, forms.written(forms.TEXT)] | None = None
    """The path of a HAMi device config, whose vNPU templates replace the built-in ones."""
    image: Text | None = None
    """The image. It is required."""
    network: Text = "bridge"
    """`bridge`, `host`, `none`, or your own network."""
    interface: Annotated[str, AfterValidator(_checked_interface)] | None = None
    """The network interface on which its hosts reach each other. By default, that of the default route."""
    pull: Literal["missing", "always", "never"] = "missing"
    """When to pull the image: `missing`, `always` or `never`."""
    mounts: Mounts = ()
    """Paths of the host, never named volumes: `PATH`, `SOURCE:TARGET[:ro]` or `{source, target, read_only}`."""
    hosts: Annotated[Texts, AfterValidator(checked_hosts)] = ()
    """Engines, such as `ssh://ci@npu-01`. By default, the one that `docker` would use."""
    shm_size: forms.Size | None = None
    """The size of `/dev/shm`, in bytes or such as `16g`."""
    user: forms.User | None = None
    """The tests' `USER` or `USER:GROUP`, as names or numbers."""
    group_add: Texts = ()
    """Further groups for that user."""
    ulimits: Ulimits = {}
    """Limits by name: a number, -1 for none, `SOFT:HARD` or `{soft, hard}`."""
    runtime: Text | None = None
    """The container runtime."""
    pid: Text | None = None
    """The PID namespace, such as `host`."""
    cap_add: Texts = ()
    """Capabilities to add."""
    security_opt: Texts = ()
    """Docker's security options."""
    privileged: bool = False
    """Such a container sees every card, so its lease is only advisory."""
    namespace: forms.Namespace | None = None
    """Where pods go. By default, the namespace of the kubeconfig or of accelci's pod."""
    resource: Text | None = None
    """The name by which a pod asks for cards. It is required, except for `cpu`."""
    width: Positive | None = None
    """The most cards in one pod. By default, those of the largest node."""
    max_pods: Positive = 16
    """The most pods that a run has at once on this runner."""
    scheduler: Text | None = None
    """The pods' `schedulerName`."""
    node_selector: dict[Text, str] = {}
    """Labels that a pod's node must have."""
    tolerations: forms.Mappings = ()
    """The pods' tolerations."""
    pull_secrets: Texts = ()
    """The names of image pull secrets."""
    cache_volume: Text | None = None
    """A PersistentVolumeClaim that keeps caches and environments."""
    pod: forms.FreeMapping = {}
    """A `metadata` and a `spec` to merge into each pod. The tests' container is named `worker`."""

    @property
    def self_hosted(self) -> bool:
        """Whether its jobs wait for machines that a copy of the repository lacks. GitHub ignores a label's case."""
        return self.group is not None or "self-hosted" in map(str.lower, self.labels)

    def may_use(self, vendor: str, device: int) -> bool:
        return vendor == self.vendor and (not isinstance(self.devices, tuple) or device in self.devices)


class Suite(Settings):
    """What to run."""

    kind: Literal["pytest", "ctest", "torchrun", "command"]
    """`pytest`, `ctest`, `torchrun` or `command`. A preset implies it."""
    preset: Text | None = None
    """`deepspeed`, `checkpoint-engine` or `paddle`."""
    root: Path
    """The working folder, or for `ctest` the build folder. By default, this file's folder."""
    source: Path
    """The tree that containers and workspaces copy. By default, the repository or the workflow's folder."""
    paths: Texts = ()
    """For `pytest`, folders, files or node ids, and for `torchrun`, the script. They are relative to `root`."""
    args: forms.Words = ()
    """Further arguments: a list, or a string to split as a shell would."""
    command: forms.Command | None = None
    """A script or a list of words, for the kinds `command` and `torchrun`."""
    env: forms.Env = {}
    """Variables for its tests."""
    needs: Texts = ()
    """Suites whose cells must all pass first. Each must have a cell."""
    runners: Texts = ()
    """The only runners that it runs on. By default, all."""
    trigger: Annotated[Trigger, forms.TRIGGER] | None = None
    """It waits for one of these `events` or `labels`. By default, it always runs."""
    devices: Width = 1
    """Cards per test. `0` takes none, and `all` a whole host."""
    nodes: Positive = 1
    """The number of hosts on which each test runs at once, with `devices` on each."""
    memory: forms.Megabytes | None = None
    """Card memory per test, such as `8g`, for slices. By default, a whole card."""
    requires: Annotated[Requires, forms.REQUIRES] = Field(default_factory=Requires)
    """What a host must have, besides what its runner requires."""
    widths: dict[Text, Width] = {}
    """Cards by test name, such as `{"test_dist_*": 2}`."""
    locks: forms.Locks = ()
    """Locks that each worker holds on its host, named with `A-Za-z0-9_.-`."""
    timeout: Duration | None = None
    """The limit for each test that sets none itself, and for a worker's exit. By default, `10m`."""
    collect_timeout: Duration = 600
    """The limit for listing the tests, and for each worker's collection."""
    isolate: forms.Isolate = {}
    """For `pytest`, a new process for each `file` or `test`, or `none`. Of modes by name, the first match wins."""
    workers: Positive | None = None
    """For `pytest`, the number of processes on each lease. It cannot go with `isolate`."""
    session: Literal["plain", "spread"] | None = None
    """For `pytest`, `plain` runs all tests in one plain session, and `spread` avoids that."""
    retries: Count = 0
    """Further attempts after a failure."""
    retry_cap: Count | None = None
    """Retries end once more than this many of a cell's tests fail. By default 10, or a fifth if that is more."""
    fail_on_flaky: bool = False
    """Whether a flaky test fails the cell."""
    fail_on_new_skips: bool | None = None
    """Whether a new skip fails the cell. By default, it does unless it has an excuse."""
    metrics: MetricRules = {}
    """Its metrics by name, each with `better`, `tolerance`, `min`, `max`, `pattern` and `tests`."""
    metrics_budget: Duration = 3600
    """The card time for a cell's pairs."""
    exclusive: bool = False
    """Whether other work stays off the host during its pairs."""
    disable: NameLists = ()
    """Tests to skip: the path of a file of names, or a list of names and `{file, model}` entries."""
    mute: NameLists = ()
    """Tests that run but cannot fail the cell, written as for `disable`."""
    results: forms.Globs = ()
    """For `command`, globs of the result files that it writes, relative to `root`."""
    nightly: bool = False
    """For `paddle`, whether the nightly tests run too."""
    requirements: forms.OneOrMore[Path] = ()
    """Requirement files to install into the cached environment."""
    setup: forms.Script | None = None
    """A script, as a string or a list of lines, that completes that environment."""
    setup_timeout: Duration = 3600
    """The limit for making the environment, and again for `build`."""
    refresh: Duration | None = None
    """The age at which the environment is rebuilt, such as `1d`."""
    build: forms.Script | None = None
    """A script that builds the source, once per run and host."""
    build_devices: Count = 0
    """Cards that `build` holds."""
    caches: Texts = ()
    """Folders kept between runs: relative to `root`, absolute, or starting with `~`."""
    artifacts: forms.Globs = ()
    """Globs inside `root` of files to keep, and to give to the suites that need this one."""
    optional_artifacts: forms.Globs = ()
    """As `artifacts`, but each may match nothing."""
    failure_artifacts: forms.Globs = ()
    """Globs inside `root` of files to keep only after a failure, such as crash dumps."""
    when: forms.PathFilter = ()
    """With `--changed-since`, its cells run only if a changed file matches these patterns."""
    tests_for: Annotated[dict[str, tuple[str, ...]], forms.TEST_MAP] = {}
    """With `--changed-since`: `auto`, `shadow`, the tests for each path pattern, or a YAML or JSON file of those."""

    @property
    def selects_by_use(self) -> str | None:
        """`auto` or `shadow`."""
        return self.tests_for.mode if isinstance(self.tests_for, RulesBesideRecord) else None

    @property
    def handed_on(self) -> tuple[str, ...]:
        """The globs of the artifacts that other suites get."""
        return (*self.artifacts, *self.optional_artifacts)

    @property
    def all_artifacts(self) -> tuple[str, ...]:
        return (*self.handed_on, *self.failure_artifacts)


class Header(Settings):
    """The workflow's own keys."""

    name: Text
    """The name of its runs and of their overall status. By default, the file's name without its suffix."""
    timeout: Duration = 6 * 3600
    """The limit for the whole run. Work that does not stop then is abandoned within a minute."""
