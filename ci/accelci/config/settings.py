"""The keys of runners and suites. Paths are absolute once loaded, except those said to be relative to `root`.

The text under a key is its description in the JSON Schema.
"""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, PlainValidator, model_validator

from accelci.config import forms
from accelci.config.forms import Count, Duration, Positive, Text, Texts, Width
from accelci.config.hami import HamiConfig
from accelci.config.notations import checked_hosts
from accelci.names import NamePatterns


class Settings(BaseModel):
    """A frozen record of keys that refuses unknown ones."""

    model_config = ConfigDict(frozen=True, defer_build=True, extra="forbid")


def _indexed(patterns: tuple[str, ...]) -> NamePatterns:
    """Cells that name the same file share its index."""
    return patterns if isinstance(patterns, NamePatterns) else NamePatterns(patterns)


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


TOOLKIT_VENDORS = {"cann": "ascend", "neuware": "mlu"}

Mounts = Annotated[
    tuple[Annotated[Mount, BeforeValidator(forms.read_mount)], ...], BeforeValidator(forms.listed), forms.MOUNTS
]
Ulimits = Annotated[dict[str, Annotated[Ulimit, BeforeValidator(forms.read_ulimit)]], forms.ULIMITS]
NameLists = Annotated[tuple[NameList, ...], forms.NAME_LISTS]


class Runner(Settings):
    """Where tests can run."""

    backend: Literal["local", "docker", "kubernetes"] = "local"
    """Whether tests run in place on this host, in containers, or in pods."""
    vendor: Text = "cpu"
    """Whose cards it leases; `cpu` leases slots."""
    devices: forms.Devices | None = None
    """For `cpu`, the number of slots; otherwise the physical ids that it may use. By default, all."""
    python: Text = "python3"
    """The tests' interpreter."""
    env: forms.Env = {}
    """Variables for every test on this runner."""
    secrets: forms.Secrets = ()
    """Names of the host's variables that tests get, unless the run is untrusted. Their values are masked."""
    when: forms.PathFilter = ()
    """With --changed-since, its cells run only if a changed file matches these patterns."""
    labels: Texts = ()
    """The `runs-on` labels for --github-matrix; by default `self-hosted` and the runner's name."""
    shards: Positive = 1
    """The number of jobs in --github-matrix that split its cells between them."""
    requires: Annotated[Requires, forms.REQUIRES] = Field(default_factory=Requires)
    """What its hosts must have: `model`, `memory`, `driver`, and `toolkit`, `cann` or `neuware`."""
    topology: forms.Topology | None = None
    """Wiring that the tools do not show: `box16`, or groups of ids. `none` switches the rules off."""
    probe: forms.Script | None = None
    """A shell command that fails on a sick card. It runs on a lease of that card alone."""
    busy_timeout: Duration = 600
    """How long a test waits for cards that something outside accelci is using."""
    lift_quarantine_after: Positive | None = None
    """The number of clean checks after which a quarantine ends; by default it never does."""
    hami_config: Annotated[HamiConfig, forms.written(forms.TEXT)] | None = None
    """The path of a HAMi device config, whose vNPU templates replace the built-in ones."""
    image: Text | None = None
    """The containers' image."""
    network: Text = "bridge"
    """The containers' network: `bridge`, `host`, `none` or one of your own."""
    pull: Literal["missing", "always", "never"] = "missing"
    """When the image is pulled."""
    mounts: Mounts = ()
    """Paths of the host to mount, each as SOURCE:TARGET or SOURCE:TARGET:ro."""
    hosts: Annotated[Texts, AfterValidator(checked_hosts)] = ()
    """Docker addresses, such as `ssh://ci@npu-01`; by default the engine that DOCKER_HOST names, or this machine's."""
    shm_size: forms.Size | None = None
    """The size of /dev/shm, such as `16g`."""
    user: forms.User | None = None
    """Whom tests run as: USER or USER:GROUP."""
    group_add: Texts = ()
    """Further groups for that user."""
    ulimits: Ulimits = {}
    """Resource limits by name: a number, -1 for none, or SOFT:HARD."""
    runtime: Text | None = None
    """The container runtime."""
    pid: Text | None = None
    """The PID namespace, such as `host`."""
    cap_add: Texts = ()
    """Capabilities to add."""
    security_opt: Texts = ()
    """Docker's security options."""
    privileged: bool = False
    """Run privileged. Such a container sees every card, so its lease is advisory."""
    namespace: forms.Namespace | None = None
    """Where pods go; by default the namespace of the kubeconfig, or of accelci's own pod."""
    resource: Text | None = None
    """The name by which a pod asks for cards, such as `huawei.com/Ascend910B2`."""
    width: Positive | None = None
    """The most cards that a pod may have; by default those of the largest node."""
    max_pods: Positive = 16
    """The most pods that a run has at once."""
    scheduler: Text | None = None
    """The scheduler that places the pods."""
    node_selector: dict[Text, str] = {}
    """Labels that a pod's node must have."""
    tolerations: forms.Mappings = ()
    """The pods' tolerations, as Kubernetes has them."""
    pull_secrets: Texts = ()
    """The names of the secrets with which the image is pulled."""
    cache_volume: Text | None = None
    """The name of a PersistentVolumeClaim that keeps caches and environments."""
    pod: forms.FreeMapping = {}
    """A `metadata` and a `spec` to lay over each pod's. The tests' container is named `worker`."""

    def may_use(self, vendor: str, device: int) -> bool:
        return vendor == self.vendor and (not isinstance(self.devices, tuple) or device in self.devices)


class Suite(Settings):
    """What to run."""

    kind: Literal["pytest", "ctest", "torchrun", "command"]
    """How its tests are found and run. A preset implies it."""
    preset: Text | None = None
    """The project whose conventions it follows."""
    root: Path
    """The working folder, or for `ctest` the build folder; by default the folder of this file."""
    source: Path
    """The tree that containers get a copy of; by default the repository, else the workflow's folder."""
    paths: Texts = ()
    """For `pytest`: folders, files or node ids, relative to `root`."""
    args: forms.Words = ()
    """Further arguments: a list, or a string to split as a shell would."""
    command: forms.Command | None = None
    """For `command`: a shell string, or a list of words. For `torchrun`: the script and its arguments."""
    env: forms.Env = {}
    """Variables for its tests."""
    needs: Texts = ()
    """Suites whose cells must all pass first."""
    devices: Width = 1
    """Devices per test: 0 takes no card, `all` a whole host."""
    memory: forms.Megabytes | None = None
    """Device memory per test, such as `8g`: a test of one device gets the smallest slice that holds it."""
    requires: Annotated[Requires, forms.REQUIRES] = Field(default_factory=Requires)
    """What a host must have: `model`, `memory`, `driver`, and `toolkit`, `cann` or `neuware`."""
    widths: dict[Text, Width] = {}
    """Devices by test name or glob, overriding marks and presets."""
    locks: forms.Locks = ()
    """Host-wide locks that each of its workers holds."""
    timeout: Duration | None = None
    """The limit per test; by default 10m, or a CTest entry's own."""
    collect_timeout: Duration = 600
    """The limit for listing its tests."""
    isolate: forms.Isolate = {}
    """For `pytest`: how often a fresh process starts. A mode, or modes by test name or glob."""
    workers: Positive | None = None
    """For `pytest`: the number of processes that run tests side by side on one lease."""
    session: Literal["plain", "spread"] | None = None
    """For `pytest`: `plain` runs all tests in order, in one session; by default, only if a plugin needs that."""
    retries: Count = 0
    """Further attempts after a failure."""
    retry_cap: Count | None = None
    """No more retries once this many of a cell's tests have failed; by default 10, or a fifth if that is more."""
    fail_on_flaky: bool = False
    """Make the cell red if a test passes only on a retry."""
    fail_on_new_skips: bool | None = None
    """Whether a test that ran on the base branch and is skipped makes the cell red; by default, if it has no excuse."""
    disable: NameLists = ()
    """Tests to skip: a list of names, globs and {file, model} entries, or the path of a file of names."""
    mute: NameLists = ()
    """Tests that run but cannot make the cell red, written as for `disable`."""
    results: forms.Globs = ()
    """For `command`: globs of the result files that it writes, relative to `root`."""
    nightly: bool = False
    """For the `paddle` preset: run the tests labelled as nightly too."""
    requirements: forms.OneOrMore[Path] = ()
    """Requirement files to install into the cached environment."""
    setup: forms.Script | None = None
    """Shell lines that complete the cached environment."""
    setup_timeout: Duration = 3600
    """The limit for making the environment, and again for `build`."""
    refresh: Duration | None = None
    """The age at which the environment is made anew."""
    build: forms.Script | None = None
    """Shell lines that build the source, once per run and host."""
    build_devices: Count = 0
    """Devices that `build` holds."""
    caches: Texts = ()
    """Folders kept between runs: relative to `root`, absolute, or starting with ~."""
    artifacts: forms.Globs = ()
    """Globs, relative to `root`, of files to bring back and to hand to the suites that need this one."""
    optional_artifacts: forms.Globs = ()
    """As `artifacts`, but each may match nothing."""
    failure_artifacts: forms.Globs = ()
    """Globs, relative to `root`, of files to bring back only if a test or the build has failed, such as crash dumps."""
    when: forms.PathFilter = ()
    """With --changed-since, its cells run only if a changed file matches these patterns."""
    tests_for: Annotated[dict[str, tuple[str, ...]], forms.TEST_MAP] = {}
    """With --changed-since, the tests that each path pattern calls for; or the path of a file of that."""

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
    """The name of its runs and of their overall status; by default the file's, without the suffix."""
    timeout: Duration = 6 * 3600
    """The limit for the whole run."""
