import pytest

from accelci.model import Device
from accelci.vendors import VENDORS
from accelci.vendors.base import ContainerAccess

LEASED = [Device(id=6, logical_id=4, model="any"), Device(id=4, logical_id=3, model="any")]
VARIABLES = [
    ("ascend", "ASCEND_RT_VISIBLE_DEVICES", "ASCEND_VISIBLE_DEVICES"),
    ("mlu", "MLU_VISIBLE_DEVICES", "CAMBRICON_VISIBLE_DEVICES"),
    ("mlu", "CN_VISIBLE_DEVICES", "CAMBRICON_VISIBLE_DEVICES"),
    ("nvidia", "CUDA_VISIBLE_DEVICES", "NVIDIA_VISIBLE_DEVICES"),
]


@pytest.mark.parametrize(("vendor", "for_process", "for_runtime"), VARIABLES)
@pytest.mark.parametrize(
    ("devices", "sees_host", "expected"),
    [
        (LEASED, True, ("3,4", "4,6")),
        (LEASED, False, ("0,1", "4,6")),
        ([], True, ("", "void")),
        ([], False, ("", "void")),
    ],
)
def test_variables(vendor, for_process, for_runtime, devices, sees_host, expected):
    variables = VENDORS[vendor].environment(devices, sees_host=sees_host)
    assert (variables[for_process], variables[for_runtime]) == expected


@pytest.mark.parametrize("vendor", VENDORS)
def test_without_a_device_a_container_gets_nothing(vendor):
    assert VENDORS[vendor].container_access([]) == ContainerAccess()


def test_ascend_nodes_go_by_physical_id():
    access = VENDORS["ascend"].container_access(LEASED)
    assert set(access.nodes) == {"/dev/davinci4", "/dev/davinci6"}
    assert set(access.optional_nodes) == {"/dev/davinci_manager", "/dev/devmm_svm", "/dev/hisi_hdc"}
    assert "/usr/local/Ascend/driver/lib64" in access.mounts


def test_an_mlu_container_gets_no_node_of_another_card():
    access = VENDORS["mlu"].container_access(LEASED)
    assert set(access.nodes) == {"/dev/cambricon_dev4", "/dev/cambricon_dev6"}
    assert {"/dev/cambricon_ctl", "/dev/cambricon_ipcm4", "/dev/cambricon_ipcm6"} <= set(access.optional_nodes)
    assert {node[-1] for node in access.optional_nodes if node[-1].isdigit()} == {"4", "6"}


def test_gpus_are_asked_of_the_engine():
    assert VENDORS["nvidia"].container_access(LEASED) == ContainerAccess(gpu_ids=("6", "4"))
