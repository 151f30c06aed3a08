"""The one mask of the process. It also replaces what is not valid text, which no report could hold."""

import dataclasses
import re
import threading
import zlib
from collections.abc import Callable, Collection, Mapping
from functools import cache
from typing import Any, Literal, TypeVar, cast, get_args, get_origin
from urllib.parse import unquote

from accelci.masking.addresses import NOTIFY_VARIABLE, addresses_in, secrets_of
from accelci.masking.search import SHORTEST, Form, Match, Search, forms_of, without_gaps

_T = TypeVar("_T")

_CREDENTIAL = re.compile(r"(?:TOKEN|SECRET|PASSWORD|_KEY)$", re.IGNORECASE)
_SHORTEST_CREDENTIAL = 8
_LOGIN = re.compile(r"://([^/\s:]*)(?::([^/\s]*))?@")
_SHORTEST_BARE_TOKEN = 20  # in the place of a user's name
_AUTHORIZATION = re.compile(r"authorization: *\w+ +([^\s\"']+)", re.IGNORECASE)
_IN_QUERY = re.compile(r"[?&][\w-]*(?:token|secret|password|key)=([^\s&#\"']+)", re.IGNORECASE)
_LABEL = re.compile(r"\*\*\*([\w.]+)\*\*\*")
# A record's other fields are names, so that a new field can never make two things one.
_PROSE = {
    *("message", "details", "text", "reason", "why", "advice", "fault", "process", "leaks", "facts", "versions"),
    *("warnings", "warning_causes", "before", "now", "remedy", "value"),
}
# Git, GitHub and later commands go by these, and no test can write them.
_KEPT = {
    *("commit", "trusted_ref", "source_digest", "fingerprints", "listing", "split"),
    *("workflow", "workflow_file", "folder", "log", "device_log", "host", "vendor"),
}


class Mask:
    """Owns the secrets that this process knows of, in each form in which they may be printed. Any thread may use it."""

    def __init__(self) -> None:
        self._adding = threading.Lock()
        self.clear()

    def clear(self) -> None:
        self._secrets: set[str] = set()
        self._by_label: dict[str, Form] = {}
        self._search = Search(())

    def add(self, secret: str, name: str = "login", shortest_line: int = SHORTEST) -> None:
        """`name` stands for it in the names of tests."""
        with self._adding:
            if secret in self._secrets or len(without_gaps(secret.encode(errors="backslashreplace"))) < SHORTEST:
                return
            self._secrets.add(secret)
            name = "secret" if secret.strip() in name else re.sub(r"\W", "_", name)
            while name in self._by_label:
                name += "_"
            known = {form.text for form in self._by_label.values()}
            for number, text in enumerate(forms_of(secret, shortest_line)):
                if not number or (text not in known and len(without_gaps(text)) >= SHORTEST):
                    known.add(text)
                    label = f"{name}.{number}" if number else name
                    self._by_label[label] = Form(text, label)
            self._search = Search(self._by_label.values())

    def add_credentials(self, environ: Mapping[str, str]) -> None:
        """The variables whose names show that they hold one."""
        for name in sorted(filter(_CREDENTIAL.search, environ)):
            if len(environ[name]) >= _SHORTEST_CREDENTIAL:
                self.add(environ[name], name, _SHORTEST_CREDENTIAL)
        self.add_addresses(environ.get(NOTIFY_VARIABLE, ""))

    def add_addresses(self, text: str) -> None:
        """Those of chats."""
        for address in addresses_in(text):
            for secret in secrets_of(address):
                self.add(secret, NOTIFY_VARIABLE)
            self.add_logins(address)

    def add_logins(self, settings: str) -> None:
        """Those in addresses and in HTTP headers."""
        found = _AUTHORIZATION.findall(settings) + _IN_QUERY.findall(settings)
        for user, password in _LOGIN.findall(settings):
            found += [password, user] if len(user) >= _SHORTEST_BARE_TOKEN else [password]
        for login in found:
            if len(login) >= _SHORTEST_CREDENTIAL:
                self.add(unquote(login))
                self.add(login)

    @property
    def longest(self) -> int:
        """Of all forms, in bytes. 0 where there is no secret."""
        return self._search.longest

    @property
    def search(self) -> Search:
        """For the secrets that are known at this moment."""
        return self._search

    def find(self, data: bytes) -> str | None:
        """The name of the first secret that it holds."""
        return next((match.form.label.partition(".")[0] for match in self._search.matches(data)), None)

    def output(self, data: bytes) -> bytes:
        return self._replaced(data, lambda match, written: b"***")

    def text(self, text: str) -> str:
        return self._in_text(text, lambda match, written: b"***")

    def name(self, name: str) -> str:
        """Names that differ still differ. The result depends on the secret's variable, and not on its value."""
        return self._in_text(name, _label)

    def record(self, record: _T, names: dict[str, str] | None = None) -> _T:
        """An event, or any other record. With `names`, a name stays as it first was, even if a secret is added."""

        def masked(text: str, is_name: bool) -> str:
            if not is_name:
                return self.text(text)
            if names is None:
                return self.name(text)
            return names.get(text) or names.setdefault(text, self.name(text))

        return cast(_T, _mapped(record, masked, True))

    def unmasked(self, record: _T, kept: Collection[str] = ()) -> _T:
        """With the names that an earlier run stored as a listing has them now. Those in `kept` stay masked."""

        def value(label: re.Match[str]) -> str:
            form = self._by_label.get(label[1])
            return form.text.decode(errors="surrogateescape") if form else label[0]

        def restored(text: str, is_name: bool) -> str:
            return _LABEL.sub(value, text) if is_name and "***" in text and text not in kept else text

        return cast(_T, _mapped(record, restored, True)) if self._by_label else record

    def _in_text(self, text: str, stars: Callable[[Match, bytes], bytes]) -> str:
        if not self._secrets and text.isascii():
            return text
        data = text.encode(errors="backslashreplace")
        masked = self._replaced(data, stars)
        if masked is data and text.isascii():
            return text
        valid = masked.decode(errors="replace")
        return text if valid == text else valid

    def _replaced(self, data: bytes, stars: Callable[[Match, bytes], bytes]) -> bytes:
        if not (matches := self._search.matches(data)):
            return data
        parts, done = [], 0
        for match in matches:
            parts += [data[done : match.start], stars(match, data[match.start : match.end])]
            done = match.end
        return b"".join([*parts, data[done:]])


def _label(match: Match, written: bytes) -> bytes:
    if written == match.form.text:
        return f"***{match.form.label}***".encode()
    layout = re.sub(rb"[!-\xff]", b"x", written)  # of a piece, or of a form with gaps: only its shape is told
    return f"***{match.form.label}~{zlib.crc32(layout):08x}***".encode()


def _may_hold_text(kind: Any) -> bool:
    if kind is str or isinstance(kind, str) or dataclasses.is_dataclass(kind):  # a text is a forward reference
        return True
    return get_origin(kind) is not Literal and any(map(_may_hold_text, get_args(kind)))


@cache
def _text_fields(record: type) -> list[tuple[str, bool]]:
    """Each with whether it holds names. Every event is masked, so the other fields are not even looked at."""
    fields = dataclasses.fields(record) if dataclasses.is_dataclass(record) else ()
    return [
        (each.name, each.name not in _PROSE) for each in fields if each.name not in _KEPT and _may_hold_text(each.type)
    ]


def _mapped(value: Any, change: Callable[[str, bool], str], is_name: bool) -> Any:
    """The very same object where nothing in it changes."""
    kind: type = type(value)
    if kind is str:
        return change(value, is_name)
    if kind in (tuple, list, set, frozenset):
        items = [_mapped(item, change, is_name) for item in value]
        return value if all(new is old for new, old in zip(items, value, strict=True)) else kind(items)
    if isinstance(value, dict):
        entries = {_mapped(key, change, is_name): _mapped(each, change, is_name) for key, each in value.items()}
        return value if entries == value else entries
    changes = {}
    for field, holds_names in _text_fields(kind):
        if old := getattr(value, field):
            new = change(old, holds_names) if type(old) is str else _mapped(old, change, holds_names)
            if new is not old and new != old:
                changes[field] = new
    return dataclasses.replace(value, **changes) if changes else value


MASK = Mask()
