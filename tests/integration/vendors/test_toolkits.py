import os
import subprocess

import pytest

from accelci.vendors import VENDORS
from support.project import BIN

pytestmark = pytest.mark.parametrize("shell", ["sh", "bash"])

PATH = f"{BIN}:{os.defpath}"
SET_ENV = """
homes=("$(dirname "${BASH_SOURCE[0]}")/latest")
echo chatter; false
export ASCEND_HOME_PATH=${homes[0]} PYTHONPATH=/cann:$PYTHONPATH ODD=$'it\\'s $(a) `b`\\n"c" \\\\ &'
"""
# As hicann/ascend-transformer-boost's scripts/set_env.sh chooses: by its option, else by torch, else the new ABI.
ATB_SET_ENV = """
abi=${1#--cxx_abi=}
[ -n "$abi" ] || abi=$(python3 -c 'import torch; print(int(torch.compiled_with_cxx11_abi()))') || abi=1
export ATB_HOME_PATH=/atb/cxx_abi_$abi
"""


def loaded(shell, vendor, home, **variables):
    """The variables after the toolkit's script, and the versions."""
    vendor = VENDORS[vendor]
    script = f"{vendor.toolkit_script}\nenv -0\n{vendor.versions_script}\n:"
    variables |= {"PATH": PATH, "HOME": str(home)}
    done = subprocess.run([shell, "-euc", script], env=variables, capture_output=True, text=True, check=True)
    assert done.stderr == ""
    *entries, versions = done.stdout.split("\0")
    return dict(entry.split("=", 1) for entry in entries), vendor.read_versions(versions)


def test_cann_is_loaded_unless_one_is_already(shell, project):
    project.write("my home/Ascend/ascend-toolkit/set_env.sh", SET_ENV)
    info = "my home/Ascend/ascend-toolkit/latest/aarch64-linux/ascend_toolkit_install.info"
    project.write(info, "package_name=Ascend-cann-toolkit\nversion=8.3.RC1\ninnerversion=V100R001C23\n")
    variables, versions = loaded(shell, "ascend", project.root / "my home", PYTHONPATH="/mine")
    assert (variables["PYTHONPATH"], variables["ODD"]) == ("/cann:/mine", 'it\'s $(a) `b`\n"c" \\ &')
    assert versions == {"toolkit": "8.3.RC1"}
    variables, versions = loaded(shell, "ascend", project.root / "my home", ASCEND_HOME_PATH="/chosen")
    assert (variables["ASCEND_HOME_PATH"], "ODD" in variables, versions) == ("/chosen", False, {})


@pytest.mark.parametrize(("flags", "abi"), [("-D_GLIBCXX_USE_CXX11_ABI=0", "0"), ("", "1"), (None, "1")])
def test_atb_is_loaded_for_torchs_abi_though_torch_cannot_be_imported(shell, project, flags, abi):
    project.write("Ascend/nnal/atb/set_env.sh", ATB_SET_ENV)
    if flags is not None:
        project.write("torch/__init__.py", "raise ImportError('libascend_hal.so')")
        project.write("torch/share/cmake/Torch/TorchConfig.cmake", f'set(TORCH_CXX_FLAGS "{flags}")')
    variables, _ = loaded(shell, "ascend", project.root, PYTHONPATH=str(project.root))
    assert variables["ATB_HOME_PATH"] == f"/atb/cxx_abi_{abi}"
    assert loaded(shell, "ascend", project.root, ATB_HOME_PATH="/chosen")[0]["ATB_HOME_PATH"] == "/chosen"


def test_neuware_is_loaded(shell, project):
    home = project.write("neuware/version.txt", "Neuware Version 3.15.11").parent
    for library in ("cnnl.so.1.23.2", "cncl.so.1.14.0", "mluops.so.1.2.3"):
        file = project.write(f"neuware/lib64/lib{library}", "")
        file.with_name(f"lib{library.partition('.')[0]}.so").symlink_to(file.name)
    variables, versions = loaded(shell, "mlu", project.root, NEUWARE_HOME=str(home))
    assert (variables["PATH"], variables["LD_LIBRARY_PATH"]) == (f"{home}/bin:{PATH}", f"{home}/lib64")
    assert versions == {"toolkit": "3.15.11", "cnnl": "1.23.2", "cncl": "1.14.0", "mlu-ops": "1.2.3"}


def test_without_a_toolkit_nothing_changes(shell, tmp_path):
    absent = {"NEUWARE_HOME": "/absent", "CUDA_VERSION": "12.8.1"}
    untouched, _ = loaded(shell, "cpu", tmp_path, **absent)
    assert loaded(shell, "mlu", tmp_path, **absent) == (untouched, {})
    assert loaded(shell, "nvidia", tmp_path, **absent) == (untouched, {"toolkit": "12.8.1"})
    if not os.path.exists("/usr/local/Ascend"):
        assert loaded(shell, "ascend", tmp_path, **absent) == (untouched, {})
