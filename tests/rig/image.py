"""The tests' image, made from this machine's apt sources. `python -m rig.image` builds it once, as root."""

import fcntl
import hashlib
import platform
import subprocess
import sys
from pathlib import Path

CACHE = Path(__file__).resolve().parents[2] / ".cache" / "rig"
PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

PACKAGES = (
    "cmake",
    "git",
    "make",
    "passwd",
    "procps",
    "python3",
    "python3-pip",
    "python3-pytest",
    "python3-pytest-forked",
    "python3-pytest-xdist",
    "python3-venv",
)
UNWANTED = ("/usr/share/doc/*", "/usr/share/info/*", "/usr/share/locale/*", "/usr/share/man/*")
HOOKS = (
    'ln -s python3 "$1/usr/bin/python"',
    'chroot "$1" /usr/sbin/useradd --create-home --uid 1500 tester',
    # Like the usual Python images, let pip install beside the interpreter.
    'rm -f "$1"/usr/lib/python3*/EXTERNALLY-MANAGED',
    'cd "$1" && rm -rf usr/share/cmake-*/Help usr/share/perl usr/lib/*/perl usr/lib/*/gconv',
)
SOURCES = ("sources.list", "sources.list.d/debian.sources", "sources.list.d/ubuntu.sources")


def release() -> str:
    return platform.freedesktop_os_release()["VERSION_CODENAME"]


def archive() -> Path:
    """Where the root file system is kept. Its name changes with whatever goes into it."""
    recipe = repr((PACKAGES, UNWANTED, HOOKS, platform.machine(), platform.freedesktop_os_release().get("VERSION_ID")))
    return CACHE / f"image-{hashlib.sha256(recipe.encode()).hexdigest()[:12]}.tar"


def build() -> Path:
    target = archive()
    CACHE.mkdir(parents=True, exist_ok=True)
    with (CACHE / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if target.exists():
            return target
        partial = CACHE / "partial.tar"
        sources = [path for name in SOURCES if (path := Path("/etc/apt", name)).is_file() and _lists_a_source(path)]
        options = [
            "--variant=essential",
            f"--include={','.join(PACKAGES)}",
            *(f"--dpkgopt=path-exclude={pattern}" for pattern in UNWANTED),
            *(f"--customize-hook={hook}" for hook in HOOKS),
        ]
        subprocess.run(["mmdebstrap", "--quiet", *options, release(), partial, *sources], check=True)
        for outdated in CACHE.glob("image-*.tar"):
            outdated.unlink()
        return partial.rename(target)


def derive_image(engine, script, *lines) -> str:
    """The name of a new image there: the tests' own after root has run a script, with lines of a Dockerfile."""
    container = engine.client.containers.create(engine.image, ["sh", "-ec", script], network_mode="none")
    container.start()
    assert container.wait()["StatusCode"] == 0, container.logs()
    engine.client.api.commit(container.id, "derived", container.short_id, changes=list(lines))
    container.remove()
    return f"derived:{container.short_id}"


def _lists_a_source(path: Path) -> bool:
    return any(line.strip() and not line.lstrip().startswith("#") for line in path.read_text().splitlines())


if __name__ == "__main__":
    try:
        print(build())
    except (OSError, subprocess.CalledProcessError) as error:
        sys.exit(f"The image was not built; that takes root and mmdebstrap. {error}")
