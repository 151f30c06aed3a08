"""From the logs that the agent's `site/accelci_usage.py` wrote on one lease to a record."""

import codecs
import posixpath
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from accelci.masking.mask import MASK
from accelci.results.usage import BUILD, PYTEST, SESSION, UsageRecord, Use, User

_NAMED_BY_PATH = {
    *("function", "module", "file", "folder", "library", "own", "collector"),
    *("unprobed", "compiled", "fills", "fills closure"),
}
_OWN_KINDS = ("process", "began", "end", "child", "python", "written")  # they tell of the logs, and are no use


@dataclass
class _Turns:
    """All that one user did in one process."""

    uses: set[int] = field(default_factory=set)
    said: defaultdict[str, set[str]] = field(default_factory=lambda: defaultdict(set))  # by one of `_OWN_KINDS`


class _Timeline:
    """Owns the times at which the turns in one pytest process began."""

    def __init__(self, users: Mapping[User, _Turns]) -> None:
        self._turns = sorted((int(time), user) for user, turns in users.items() for time in turns.said["began"])
        self._times = [time for time, _ in self._turns]

    def users_at(self, time: int) -> set[User]:
        """Several, where they began within one tick of the clock."""
        before = bisect_left(self._times, time)
        first = bisect_left(self._times, self._times[before - 1]) if before else 0
        return {user for _, user in self._turns[first : bisect_right(self._times, time)]} - {SESSION}


class LogReader:
    """Adds the logs of one lease to a record."""

    def __init__(self, record: UsageRecord, prefix: str) -> None:
        self._record, self._prefix = record, prefix
        self.watched: set[str] = set()  # the tests whose logs were whole
        self._imports: defaultdict[str, set[int]] = defaultdict(set)

    def read(self, logs: Mapping[str, str], entries: Mapping[str, tuple[str, str]], *, built: bool) -> None:
        """`logs` are by their path in the agent's folder. `entries` has each CTest folder's test and program."""
        try:
            processes = {name: self._process(text) for name, text in logs.items()}
        except (ValueError, LookupError):  # as where the disk was full
            return
        folders: defaultdict[str, dict[str, _Turns]] = defaultdict(dict)
        for name, users in processes.items():
            folders[posixpath.dirname(name)][posixpath.basename(name)] = users[SESSION]
        timelines = {name: _Timeline(processes[f"usage/{name}"]) for name in folders["usage"]}
        for name in folders["usage"]:
            users, children = processes[f"usage/{name}"], folders[f"usage/{name}.d"]
            self._add_pytest(users, children, BUILD if built else SESSION)
            for user, turns in users.items():
                others = (children[child] for child in turns.said["child"] if child in children)
                times = {int(time) for each in (turns, *others) for time in each.said["written"]}
                self._add_writers(user, times, timelines[name], [*timelines.values()])
        for folder in entries:
            self._add_entry(*entries[folder], [*folders[folder].values()])
        for module, uses in self._imports.items():
            self._record.add(User("import", module), uses)

    def _add_pytest(self, users: Mapping[User, _Turns], children: Mapping[str, _Turns], outside: User) -> None:
        record, claimed = self._record, {name for turns in users.values() for name in turns.said["child"]}
        users[SESSION].said["child"] |= children.keys() - claimed
        modules = {number for use, number in record.numbers.items() if use.kind == "module"}
        for user, turns in users.items():
            others = [children[name] for name in turns.said["child"] if name in children]
            if user.kind == "test" and not turns.said["end"]:
                continue
            record.add(outside if user == SESSION else user, self._together([turns, *others], len(others)))
            if outside == SESSION:
                record.add(PYTEST, turns.uses & modules)
            if user.kind == "test":
                self.watched.add(user.name)

    def _add_writers(self, reader: User, times: set[int], own: _Timeline, timelines: Sequence[_Timeline]) -> None:
        """It has read files that were written at these times."""
        record, not_own = self._record, (time for time in times if own.users_at(time) != {reader})
        for writer in {user for time in not_own for each in timelines for user in each.users_at(time)} - {reader}:
            record.add(reader, [record.number(Use("files of", writer.name))])
            record.add(writer, [record.number(Use("fills files", writer.name))])

    def _add_entry(self, test: str, program: str, processes: list[_Turns]) -> None:
        record, name = self._record, MASK.name(test)
        uses, is_watched = self._together(processes, len(processes) - 1), processes and program.startswith("python")
        record.add(User("test", name), uses if is_watched else {*uses, self._blind(program)})
        self.watched.add(name)

    def _together(self, processes: list[_Turns], children: int) -> set[int]:
        """A Python that was started and left no log may have used anything."""
        unseen = {self._blind(program) for each in processes if not children for program in each.said["python"]}
        return unseen.union(*(each.uses for each in processes))

    def _blind(self, program: str) -> int:
        return self._record.number(Use("blind", MASK.name(program)))

    def _process(self, log: str) -> dict[User, _Turns]:
        users: defaultdict[User, _Turns] = defaultdict(_Turns)
        turns, lines = users[SESSION], [line.split("\t") for line in log.split("\n")[:-1]]
        # Another thread may use a number before its line is written.
        known = {fields[0]: self._use(*fields[1:]) for fields in lines if len(fields) == 7}
        for first, *rest in lines:
            if first == ">":
                kind, name = rest[0], _text(rest[1])
                turns = users[User(kind, self._path(name) if kind == "collector" else name)]
            elif isinstance(use := known[first], int):
                turns.uses.add(use)
            else:
                turns.said[use.kind].add(use.path)
        return users

    def _use(self, kind: str, path: str, line: str, caller: str, caller_line: str, importing: str) -> int | Use:
        record, path = self._record, _text(path)
        if kind == "library" and posixpath.isabs(path):
            if "-packages/" not in path:  # the versions of the packages tell of those
                record.add_library(path, int(line))
            return Use(kind, path)
        if kind in _OWN_KINDS:
            return Use(kind, path)
        number = record.number(Use(kind, self._path(path) if kind in _NAMED_BY_PATH else path, int(line)))
        if caller:
            record.calls.add((record.number(Use("function", self._path(_text(caller)), int(caller_line))), number))
        if importing:
            self._imports[self._path(_text(importing))].add(number)
        return number

    def _path(self, path: str) -> str:
        return posixpath.normpath(posixpath.join(self._prefix, path))


def _text(escaped: str) -> str:
    return MASK.name(codecs.decode(escaped, "unicode_escape") if "\\" in escaped else escaped)
