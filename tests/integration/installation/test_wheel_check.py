"""`make wheels` must be able to fail."""

import subprocess
import zipfile

import pytest

from support.project import REPOSITORY


def add_wheel(folder, name, tag, requires=""):
    with zipfile.ZipFile(folder / f"{name}-1-{tag}.whl", "w") as wheel:
        wheel.writestr(f"{name}-1.dist-info/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: 1\n{requires}")


@pytest.mark.parametrize(
    ("tag", "fits"),
    [
        ("py3-none-any", True),
        ("cp310-cp310-manylinux2014_aarch64", True),
        ("cp39-abi3-manylinux_2_28_aarch64", True),
        ("cp310-cp310-manylinux_2_31_aarch64", False),
        ("cp310-cp310-manylinux_2_28_x86_64", False),
        ("cp311-cp311-manylinux_2_28_aarch64", False),
    ],
)
def test_an_indirect_dependency_of_the_oldest_python_needs_a_wheel_that_fits(project, tag, fits):
    add_wheel(project.root, "direct", "py3-none-any", "Requires-Dist: indirect; python_version < '3.11'\n")
    add_wheel(project.root, "indirect", tag)
    only_these = ["--offline", "--no-cache", "--no-index", "--find-links", project.root]
    check = [REPOSITORY / ".ci/check-wheels", *only_these, project.write("requirements.in", "direct")]
    done = subprocess.run(check, env=project.env, capture_output=True, text=True)
    assert (done.returncode == 0, "indirect" in done.stderr) == (fits, not fits), done.stderr
