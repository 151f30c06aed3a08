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
    requested = expected[1].removesuffix("void") if vendor == "ascend" else expected[1]
    assert (variables[for_process], variables[for_runtime]) == (expected[0], requested)


@pytest.mark.parametrize("vendor", VENDORS)
def test_without_a_device_a_container_gets_at_most_the_drivers_files(vendor):
    access = VENDORS[vendor].container_access([])
    assert access == ContainerAccess(mounts=access.mounts)
    assert bool(access.mounts) == (vendor == "ascend")


def test_ascend_nodes_go_by_physical_id():
    access = VENDORS["ascend"].container_access(LEASED)
    assert set(access.nodes) == {"/dev/davinci4", "/dev/davinci6"}
    assert set(access.optional_nodes) == {"/dev/davinci_manager", "/dev/devmm_svm", "/dev/hisi_hdc"}
    assert {"/usr/local/Ascend/driver/lib64", "/etc/hccn.conf"} <= set(access.mounts)


def test_an_mlu_container_gets_no_node_of_another_card():
    access = VENDORS["mlu"].container_access(LEASED)
    assert set(access.nodes) == {"/dev/cambricon_dev4", "/dev/cambricon_dev6"}
    assert {"/dev/cambricon_ctl", "/dev/cambricon_ipcm4", "/dev/cambricon_ipcm6"} <= set(access.optional_nodes)
    assert {node[-1] for node in access.optional_nodes if node[-1].isdigit()} == {"4", "6"}


def test_gpus_are_asked_of_the_engine():
    assert VENDORS["nvidia"].container_access(LEASED).gpu_ids == ("6", "4")


def test_with_the_ascend_runtime_only_the_files_that_it_leaves_out_are_mounted():
    access = VENDORS["ascend"].container_access(LEASED, runtime="ascend")
    assert (access.nodes, access.optional_nodes) == ((), ())
    assert access.mounts == ("/usr/local/Ascend/driver/version.info", "/etc/ascend_install.info", "/etc/hccn.conf")
    assert {"/dev/davinci4", "/dev/davinci_manager"} <= set(access.groups_of)


def test_a_static_vnpu_keeps_a_default_runtime_from_adding_the_whole_chip():
    access = VENDORS["ascend"].container_access(LEASED[:1], static=196)
    assert (access.nodes, access.env) == ((), {"ASCEND_VISIBLE_DEVICES": ""})


@pytest.mark.parametrize(("model", "has_range"), [("910A", False), ("310P3", False), ("910B2", True)])
def test_hccl_keeps_to_the_leases_ports(model, has_range):
    variables = VENDORS["ascend"].port_variables(range(20032, 20064), [Device(id=0, logical_id=0, model=model)])
    assert variables.pop("HCCL_IF_BASE_PORT") == "20032"
    ranges = {"HCCL_HOST_SOCKET_PORT_RANGE": "20032-20063", "HCCL_NPU_SOCKET_PORT_RANGE": "auto"}
    assert variables == (ranges if has_range else {})


@pytest.mark.parametrize(
    ("model", "driver", "most"),
    [
        ("910A", "25.2.0", 1),
        ("310P3", None, 1),
        ("910B2", "24.1.rc2", 1),
        ("910B2", "25.0.rc1", 8),
        ("Ascend910", None, 6),
    ],
)
def test_how_many_processes_of_a_chip_may_use_hccl(model, driver, most):
    assert VENDORS["ascend"].most_processes(Device(id=0, logical_id=0, model=model, driver=driver)) == most


def test_the_device_logs_are_found(project):
    logs = {project.write(name, "") for name in ("debug/plog/plog-7_20260101.log", "run/device-0/device-7_2026.log")}
    project.write("debug/plog/notes.txt", "")
    ascend = VENDORS["ascend"]
    assert ascend.log_variables("/logs") == {"ASCEND_PROCESS_LOG_PATH": "/logs"}
    assert {file for glob in ascend.log_globs for file in project.root.glob(glob)} == logs
