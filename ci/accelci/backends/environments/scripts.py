"""What a set-up's scripts can see: the variables that they get, and the paths that they name."""

import re
from collections.abc import Collection, Iterable, Mapping

from accelci.agent.wire import SHELLS_OWN
from accelci.backends.network import without_login
from accelci.config.host import HostSettings

# What installers, compilers and the vendors' toolkits read without being told.
_FOR_TOOLS = re.compile(
    r"PATH|HOME|USER|LOGNAME|LANG|LC_\w+|TZ|VIRTUAL_ENV|CONDA_PREFIX|PYENV_\w+|PYTHON(PATH|HOME|USERBASE|NOUSERSITE)"
    r"|XDG_(CONFIG|CACHE|DATA)_\w+|(PIP|UV|CMAKE|PKG_CONFIG)_\w+|(?i:(https?|all|no)_proxy)"
    r"|SSL_CERT_\w+|\w+_CA_BUNDLE|GIT_SSL_\w+|CC|CXX|(C|CXX|CPP|LD)FLAGS|(LD_)?LIBRARY_PATH|CPATH|\w+_INCLUDE_PATH"
    r"|(ASCEND|CUDA|NEUWARE)_\w*(HOME|PATH|ROOT)"
)
# These say how it gets in or where it works, not what it installs. They may differ in each job.
_NOT_DECIDING = {"TMPDIR", "SSH_AUTH_SOCK", "GIT_SSH_COMMAND", "GIT_ASKPASS", "NETRC"}
_VARIABLE = re.compile(r"\$(?:\{(\w+)\}|(\w+))")


def inherited_by_set_up(environ: Mapping[str, str], scripts: Iterable[str], secrets: Collection[str]) -> dict[str, str]:
    """Only those that tools need, and those that the scripts name. Any other could renew the environment each time."""
    named = {word for script in scripts for word in re.findall(r"\w+", script)} - SHELLS_OWN
    wanted = {*named, *secrets, *_NOT_DECIDING}
    return {name: value for name, value in environ.items() if name in wanted or _FOR_TOOLS.fullmatch(name)}


def deciding(variables: Mapping[str, str], settings: HostSettings) -> object:
    """What an environment depends on, of these variables and of those that the host's settings give."""
    kept = {name: without_login(value) for name, value in variables.items() if name not in _NOT_DECIDING}
    return kept, without_login(settings.index or ""), without_login(settings.proxy or "")


def expanded(text: str, variables: Mapping[str, str]) -> str:
    return _VARIABLE.sub(lambda found: variables.get(found[1] or found[2], found[0]), text)


def words_of(script: str) -> list[str]:
    """All that could be a path, but not where output is sent."""
    script = re.sub(r">>?\s*(\"[^\"\n]*\"|'[^'\n]*'|[^\s;&|]+)|\bfile://(?=/)", " ", script)
    quoted = [double or single for double, single in re.findall(r"\"([^\"\n]*)\"|'([^'\n]*)'", script)]
    return [word for word in (*quoted, *re.split(r"[\s\"'`=:;,&|<>()\[\]]+", script)) if word and "\0" not in word]
