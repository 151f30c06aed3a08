"""What `accelci clean` removes, and in which order."""

import contextlib
import os
import re
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError
from rich.filesize import decimal

from accelci.app.devices import cells_of, cluster_runners, hosts_in
from accelci.backends import folder_cache
from accelci.backends.docker import engine_cache
from accelci.backends.docker.engine import Engine
from accelci.backends.folder_cache import CacheEntry
from accelci.cleanup.reaper import reap
from accelci.config.forms import Duration, Size
from accelci.errors import MachineError, UsageError
from accelci.events import RunCompared
from accelci.hosts.base import DEFAULT_ENGINE, Host
from accelci.hosts.locks import LockFolder, Record
from accelci.hosts.registry import default_host
from accelci.report.write import own_reports
from accelci.results.artifact_folders import changing
from accelci.results.folder import LATEST, REPORTS, RunFolder, read_journal

_RUN_ID = re.compile(r"\d{8}-\d{6}-[0-9a-f]{6}")
_LOG = re.compile(r".*[0-9a-f]{8}\.\d+\.log")
_GRACE_SECONDS = 600  # a run has no record in the lock folder as it starts, nor as it writes its reports


@dataclass(frozen=True)
class Mode:
    """Whether `clean` really removes things, and where it tells what it does."""

    dry_run: bool
    say: Callable[[str], None]
    warn: Callable[[str], None]

    def report(self, verb: str, what: str) -> None:
        printable = "".join(letter if letter.isprintable() else "?" for letter in what)
        self.say(f"{'would remove' if self.dry_run else verb} {printable}")


def clean_up(workflow: Path | None, older_than: str, max_size: str, mode: Mode) -> None:
    """The limits hold for each host by itself."""
    age, room = read_limit("--older-than", older_than, Duration), read_limit("--max-size", max_size, Size)
    cells = cells_of(workflow)
    hosts = {default_host().name: default_host()} | hosts_in(cells)
    troubles: list[str] = []
    live: set[str] = set()  # a run's folder is here, but its records may all be elsewhere
    for host in sorted(hosts.values(), key=lambda host: not host.remote):
        if len(hosts) > 1:
            mode.say(f"{host.name}:")
        try:
            troubles += _clean(host, live, time.time() - age, room, mode)
        except MachineError as error:
            troubles.append(str(error))
    for name, runner in cluster_runners(cells).items():
        kept = f"; its volume {runner.cache_volume} is left as it is" if runner.cache_volume else ""
        mode.say(f"runner '{name}': the cluster removes a dead run's pods by itself{kept}")
    if troubles:
        raise MachineError("; ".join(dict.fromkeys(troubles)))


def _clean(host: Host, live: set[str], oldest: float, room: float, mode: Mode) -> list[str]:
    records = LockFolder(host).survey()
    troubles = list(_clear_dead(host, [record for record in records if not record.alive], mode))
    live |= {str(record.note.get("run")) for record in records if record.alive}
    if _has_engine(host):
        try:
            _clear_forgotten(Engine(host), records, mode)
        except MachineError as error:
            troubles.append(str(error))
    _remove_excess(kept_on(host, records, troubles.append, live), oldest, room, mode)
    return troubles


def _has_engine(host: Host) -> bool:
    address = host.engine_address()
    return host.remote or address != DEFAULT_ENGINE or os.access(address.removeprefix("unix://"), os.W_OK)


def kept_on(
    host: Host, records: Sequence[Record], on_trouble: Callable[[str], None], live: Collection[str] = ()
) -> list[CacheEntry]:
    """All that outlives a run there: in its engine, and on this machine in this user's state folder and `reports/`."""
    kept: list[CacheEntry] = []
    try:
        kept += [] if host.remote else folder_cache.cache_entries()
    except OSError as error:
        on_trouble(_unreadable(error))
    for path in () if host.remote else sorted(REPORTS.glob("*")):
        try:
            kept += _run_at(path, live)
        except OSError as error:  # it may be another user's
            on_trouble(_unreadable(error))
    try:
        if _has_engine(host):
            forgotten = engine_cache.forgotten_runs(engine := Engine(host), [record.tag for record in records])
            kept += engine_cache.cache_entries(engine, forgotten | {each.tag for each in records if not each.alive})
    except MachineError as error:
        on_trouble(str(error))
    return kept


def read_limit(flag: str, written: str, form: Any) -> float:
    try:
        return 0 if written == "0" else float(TypeAdapter(form).validate_python(written))
    except ValidationError as invalid:
        raise UsageError(f"{flag}: {invalid.errors()[0]['msg'].removeprefix('Value error, ')}.") from None


def _clear_dead(host: Host, dead: Sequence[Record], mode: Mode) -> Iterator[str]:
    """Yields what would not go."""
    for record in dead:
        if not mode.dry_run and (left := reap(host, record)):
            yield f"{record.holder} left {left}"
        elif "-" not in record.tag:
            mode.report("removed", f"what the dead run {record.note.get('run', record.tag)} left")


def _clear_forgotten(engine: Engine, records: Sequence[Record], mode: Mode) -> None:
    for tag in sorted(engine_cache.forgotten_runs(engine, [record.tag for record in records])):
        if mode.dry_run or not engine.remove_leftovers(tag):
            mode.report("removed", f"the containers and volumes of the forgotten run {tag}")


def _unreadable(error: OSError) -> str:
    return f"cannot read {error.filename}: {error.strerror}"


def _run_at(path: Path, live: Collection[str]) -> Iterator[CacheEntry]:
    if not _RUN_ID.fullmatch(path.name) or path.is_symlink():
        return
    folder = RunFolder(path)
    written = [file.stat().st_mtime for file in (folder.journal, folder.results) if file.is_file()]
    if written:
        unfinished = not folder.page.exists() and time.time() - max(written) < _GRACE_SECONDS
        yield CacheEntry(
            kind="run",
            what=str(path),
            size=folder_cache.size_of(path),
            used=max(written),
            busy=path.name in live or unfinished or path.resolve() == LATEST.resolve(),
            remove=partial(_remove_run, folder),
        )


def _end_of(folder: RunFolder) -> float:
    """When the run last wrote. `report` may have written its reports again since, and added other labels."""
    if not folder.journal.is_file():
        return folder.results.stat().st_ctime
    labelled: list[float] = []
    with contextlib.suppress(UsageError):
        for event in read_journal(folder.journal):
            labelled = [*labelled, event.at] if isinstance(event, RunCompared) else []
    return labelled[0] if len(labelled) > 1 else folder.journal.stat().st_ctime


def _remove_run(folder: RunFolder) -> bool:
    """Only what the run wrote. A file that someone put there stays, and so does its folder."""
    reports = [*reversed(own_reports(folder)), folder.journal]
    try:
        ended = _end_of(folder)
        for top in (folder.path / "logs", folder.path / "artifacts", folder.path / "outputs"):
            opening = changing if top.name == "artifacts" else contextlib.nullcontext
            for parent, folders, names in () if top.is_symlink() else os.walk(top, topdown=False):
                links = [name for name in folders if os.path.islink(os.path.join(parent, name))]
                for file in (Path(parent, name) for name in names + links):
                    named_by_us = _LOG.fullmatch(file.name) if top.name == "logs" else file.parent != top
                    if named_by_us and file.lstat().st_ctime <= ended:
                        with opening(file):
                            file.unlink()
                with opening(Path(parent)):
                    _remove_if_empty(parent)
        for file in reports:
            file.unlink(missing_ok=True)
    except OSError:
        return False
    _remove_if_empty(folder.path)
    return True


def _remove_if_empty(folder: Path | str) -> None:
    with contextlib.suppress(OSError):
        os.rmdir(folder)


def _remove_excess(kept: Sequence[CacheEntry], oldest: float, room: float, mode: Mode) -> None:
    total = left = sum(item.size for item in kept)
    for item in sorted(kept, key=lambda item: (item.kind != "leftover", item.used)):
        if not item.busy and (item.kind == "leftover" or item.used < oldest or left > room):
            used = time.strftime("%Y-%m-%d %H:%M", time.localtime(item.used))
            what = f"{item.kind}: {item.what} ({decimal(item.size)}, last used {used})"
            if mode.dry_run or item.remove():
                left -= item.size
                mode.report("removed", what)
            else:
                mode.report("could not remove", what)
    mode.say(f"{'would free' if mode.dry_run else 'freed'} {decimal(total - left)}, leaving {decimal(left)}")
    if left > room:
        mode.warn("that is more than --max-size: the latest run stays, as does all that is in use")
