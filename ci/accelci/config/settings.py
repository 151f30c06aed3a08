"""The keys of runners and suites. Paths are absolute once loaded, except those said to be relative to `root`."""

from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ConfigDict

Isolation = Literal["none", "file", "test"]


class Settings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")


class NameList(Settings):
    """Test names or globs, and where they were written."""

    origin: str
    patterns: tuple[str, ...]
    model: str | None = None  # a glob: the list holds only on cards of this model


class Mount(Settings):
    source: str
    target: str
    read_only: bool = False


class Ulimit(Settings):
    soft: int
    hard: int


class Runner(Settings):
    backend: Literal["local", "docker"] = "local"
    vendor: str = "cpu"
    devices: int | tuple[int, ...] | None = None
    python: str = "python3"
    env: dict[str, str] = {}
    when: tuple[str, ...] = ()
    labels: tuple[str, ...] = ()
    image: str | None = None
    network: str = "bridge"
    pull: Literal["missing", "always", "never"] = "missing"
    mounts: tuple[Mount, ...] = ()
    shm_size: int | None = None
    user: str | None = None
    group_add: tuple[str, ...] = ()
    ulimits: dict[str, Ulimit] = {}
    runtime: str | None = None
    pid: str | None = None
    cap_add: tuple[str, ...] = ()
    security_opt: tuple[str, ...] = ()
    privileged: bool = False


class Suite(Settings):
    kind: Literal["pytest", "ctest", "torchrun", "command"]
    preset: str | None = None
    root: Path
    source: Path
    paths: tuple[str, ...] = ()
    args: tuple[str, ...] = ()
    command: str | tuple[str, ...] | None = None
    env: dict[str, str] = {}
    needs: tuple[str, ...] = ()
    devices: int | Literal["all"] = 1
    widths: dict[str, int | Literal["all"]] = {}
    locks: tuple[str, ...] = ()
    timeout: float | None = None
    collect_timeout: float = 600
    isolate: dict[str, Isolation] = {}
    workers: int | None = None
    retries: int = 0
    retry_cap: int | None = None
    fail_on_flaky: bool = False
    disable: tuple[NameList, ...] = ()
    mute: tuple[NameList, ...] = ()
    results: tuple[str, ...] = ()
    nightly: bool = False
    requirements: tuple[Path, ...] = ()
    setup: str | None = None
    setup_timeout: float = 3600
    refresh: float | None = None
    build: str | None = None
    build_devices: int = 0
    caches: tuple[str, ...] = ()
    artifacts: tuple[str, ...] = ()
    when: tuple[str, ...] = ()
    tests_for: dict[str, tuple[str, ...]] = {}
