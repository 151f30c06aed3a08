"""The git data that goes with a copy of the source.

A login can hide in a setting, a hook or a reflog. So a container gets only the files and settings named here.
"""

import os
import re
import shlex
from collections.abc import Iterator, Mapping
from pathlib import Path

from accelci.errors import MachineError
from accelci.git import GitError, git_bytes, git_or_none

CONFIGS = ("config", "config.worktree")
_FILES = re.compile(
    r"HEAD|(ORIG|MERGE)_HEAD|index|sharedindex\.\w+|packed-refs|shallow|(refs|reftable|lfs/objects)(/.*)?"
    r"|objects(/(?!info/http-alternates).*)?|info/(exclude|attributes|grafts|sparse-checkout)",
    re.DOTALL,
)
_SETTINGS = re.compile(
    r"core\.(repositoryformatversion|filemode|symlinks|ignorecase|autocrlf|eol|abbrev|sparsecheckout\w*)"
    r"|(extensions|index)\.\w+|user\.(name|email)"
    r"|(remote|branch|submodule)\.((?!://)[^\n])+\.(url|fetch|promisor|partialclonefilter|remote|merge|active)"
)
_ADDRESSES = (".url", ".remote", ".partialclone")
_NAMES_FILES = ("credential.", "include", "http.", "core.sshcommand", "core.askpass")


def tracked(top: Path, path: Path) -> set[Path]:
    """The files at or below a path that git tracks."""
    listed = git_or_none(top, "ls-files", "-z", "--recurse-submodules", "--", f":(literal){path}") or ""
    return {top / name for name in listed.split("\0") if name}


def without_login(address: str) -> str:
    """Of any form of remote address. That of a remote helper is a command, so nothing of it is kept."""
    if re.match(r"[\w+.-]+::", address):
        return ""
    scheme, rest = address.split("://", 1) if "://" in address else ("", address)
    if not scheme and ":" not in rest.partition("/")[0]:
        return address  # a path
    login, _, place = rest.rpartition("@")
    if re.search(r"/.*[?#]", login):  # the @ may belong to a password, or to a query
        return ""
    return f"{scheme}{'://' * bool(scheme)}{'git@' * (login == 'git')}{re.sub(r'[?#].*', '', place)}"


def _settings_in(config: Path) -> list[tuple[str, str]]:
    try:
        listed = git_bytes(Path("/"), ["config", "--file", str(config), "--no-includes", "--null", "--list"])
    except GitError as error:
        raise MachineError(f"git cannot read {config}: {error}") from None
    entries = (entry.partition("\n") for entry in os.fsdecode(listed).split("\0") if entry)
    return [(key, value if has_value else "true") for key, has_value, value in entries]


def _public_config(settings: list[tuple[str, str]]) -> bytes:
    def quoted(text: str) -> str:
        return '"' + re.sub(r'["\\]', r"\\\g<0>", text).replace("\n", "\\n") + '"'

    lines = []
    for key, value in settings:
        section, _, rest = key.partition(".")
        subsection, _, name = rest.rpartition(".")
        if _SETTINGS.fullmatch(key) and without_login(subsection) == subsection:
            header = f"[{section} {quoted(subsection)}]" if subsection else f"[{section}]"
            lines.append(
                f"{header}\n\t{name} = {quoted(without_login(value) if key.endswith(_ADDRESSES) else value)}\n"
            )
    return os.fsencode("".join(lines))


def _login_files(settings: list[tuple[str, str]], *folders: Path) -> Iterator[Path]:
    """Such as the store of a credential helper, where that lies in the checkout."""
    for value in (value for key, value in settings if key.startswith(_NAMES_FILES)):
        try:
            words = [value, *shlex.split(value)]
        except ValueError:
            words = value.split()
        for word in words:
            yield from (Path(os.path.normpath(at / os.path.expanduser(word.rpartition("=")[2]))) for at in folders)


def _bare_repositories(files: Mapping[Path, Path], top: Path) -> set[Path]:
    """Such as a mirror. One that git tracks is source."""
    heads = (at for at in files if at.name == "HEAD" and ".git" not in at.parts[len(top.parts) :])
    heads = (at for at in heads if all(at.with_name(name).is_dir() for name in ("objects", "refs")))
    return {at.parent for at in heads if not tracked(top, at)}


def without_logins(files: Mapping[Path, Path], top: Path) -> dict[Path, Path | bytes]:
    """For the repository at `top`, its submodules, and any other inside it."""
    private = {target for target in files if ".git" in target.parts[len(top.parts) : -1]}
    repositories = {at.parent for at in private if at.name == "HEAD" and at.with_name("objects") in files}
    if bare := _bare_repositories(files, top):
        repositories |= bare
        private |= {target for target in files if not bare.isdisjoint(target.parents)}
    kept: dict[Path, Path | bytes] = {target: origin for target, origin in files.items() if target not in private}
    for target in private:
        repository = next((folder for folder in target.parents if folder in repositories), None)
        name = target.relative_to(repository).as_posix() if repository else ""
        if repository and name in CONFIGS:
            settings = _settings_in(files[target])
            kept[target] = _public_config(settings)
            for file in {*_login_files(settings, top, repository, repository.parent)} - private:
                if file.is_file() and not tracked(top, file):
                    kept.pop(file, None)
        elif _FILES.fullmatch(name):
            kept[target] = files[target]
    return kept
