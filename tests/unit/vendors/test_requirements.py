from itertools import combinations

import pytest

from accelci.config.notations import in_range
from accelci.config.settings import Requires
from accelci.model import Device
from accelci.vendors import VENDORS
from accelci.vendors.requirements import requirements_of, unmet_by_device, unmet_by_versions
from rig import smi
from rig.machine import ScriptedMachine
from support.project import REPOSITORY
from support.workflows import plan, refusal

ASCENDING = (
    *("5.9.4", "v5.10.22", "8.0.T13", "8.0.RC3", "8.3.RC1.alpha003", "8.3.RC1", "8.3.RC2", "8.3.0", "8.3.0.post1"),
    *("8.3.1", "9.0.0-beta.1", "9.0.0", "23.0.rc2.b090", "24.1.rc2.2", "24.1.RC10", "24.1.0.3"),
)


def test_versions_are_in_the_vendors_order():
    for lower, higher in combinations(ASCENDING, 2):
        assert in_range(lower, f"<{higher}"), (lower, higher)
        assert in_range(higher, f">={lower}"), (lower, higher)


@pytest.mark.parametrize(
    ("wanted", "inside", "outside"),
    [(">=8.3.RC1, <9", "8.5.0", "9.0.RC1"), ("8.3", "8.3.RC1", "8.30.0"), ("8.*,!=8.2", "8.1.0+x", "8.2.RC1")],
)
def test_a_bound_speaks_only_of_the_parts_that_it_has(wanted, inside, outside):
    assert (in_range(inside, wanted), in_range(outside, wanted)) == (True, False)


def test_what_is_unmet_has_its_reason():
    requires = Requires(model="Ascend910b*", memory="64g", driver=">=24.1.rc2", toolkit="<9")

    def device(model, memory):
        return unmet_by_device(requires, Device(id=3, logical_id=0, model=model, memory_total_mb=memory))

    assert device("910B2", 65536) is None
    assert device("310P3", 65536) == "the model Ascend910b* is required, but device 3 is 310P3"
    assert device("910B4", 32768) == "65536 MB of memory is required, but device 3 has 32768 MB"
    assert device("910B4", None).endswith("does not show its own")
    assert unmet_by_versions(requires, {"driver": "24.1.0", "toolkit": "8.5.0"}) is None
    assert unmet_by_versions(requires, {"driver": "23.0.6"}) == "driver >=24.1.rc2 is required, but it is 23.0.6"
    assert unmet_by_versions(requires, {"driver": "25.0"}) == "toolkit <9 is required, but its version is unknown"
    assert unmet_by_versions(requires, {"driver": "N/A"}).endswith("its version 'N/A' cannot be read")


def test_a_suite_can_name_the_toolkit_of_each_vendor(project):
    text = "runners: {a: {vendor: ascend}, m: {vendor: mlu}, c: {}}\n"
    cells = plan(project, text + "suites: {s: {kind: pytest, requires: {cann: '>=8', neuware: 3.10}}}").cells
    assert [unmet_by_versions(requirements_of(cell.runner, cell.suite)[1], {"toolkit": "3.1"}) for cell in cells] == [
        "CANN >=8 is required, but it is 3.1",
        "Neuware 3.10 is required, but it is 3.1",
        None,
    ]


def test_the_keys_load(project):
    runner = "{vendor: ascend, topology: [[0, 1], [2, 3]], probe: ./check, busy_timeout: 1m, lift_quarantine_after: 3}"
    [cell] = plan(project, f"runners: {{r: {runner}}}\nsuites: {{s: {{kind: pytest, memory: 1.5GiB}}}}").cells
    assert (cell.runner.topology, cell.runner.probe) == (((0, 1), (2, 3)), "./check")
    assert (cell.runner.busy_timeout, cell.runner.lift_quarantine_after, cell.suite.memory) == (60, 3, 1536)


@pytest.mark.parametrize(
    ("key", "cause"),
    [
        ("topology: box6", "Did you mean 'box16'?"),
        ("topology: [0, 1]", "groups of ids"),
        ("topology: [[0, x]]", "'x' is not a device's id"),
        ("topology: [[0, 1], [1, 2]]", "listed twice"),
        ("topology: [[0, 1], [2]]", "of one size"),
        ("requires: {modle: x}", "Did you mean 'model'?"),
        ("requires: {memory: 8192}", "with its unit"),
        ("requires: {driver: '>=24 <25'}", "not a range of versions"),
        ("requires: {driver: ''}", "not a range of versions"),
        ("requires: {neuware: '3'}", "is for the vendor 'mlu'"),
        ("hami_config: absent.yaml", "cannot read"),
        ("lift_quarantine_after: 0", "must be 1 or more"),
    ],
)
def test_a_bad_key_is_refused(project, key, cause):
    message = refusal(project, f"suites: {{s: {{kind: pytest}}}}\nrunners: {{r: {{vendor: ascend, {key}}}}}")
    assert message.startswith("accelci.yaml:2: ")
    assert cause in message


def test_the_shipped_runners_load(project):
    files = sorted((REPOSITORY / "runners").glob("*.yaml"))
    project.write("accelci.yaml", f"suites: {{s: {{kind: pytest}}}}\nrunners: { {f.stem: str(f) for f in files} }")
    assert {cell.runner.vendor for cell in plan(project).cells} == {"ascend", "cpu", "mlu", "nvidia"}


def test_the_drivers_version():
    chips = [smi.Chip(card=0)]
    answers = {"npu-smi info": smi.npu_smi_info(chips, "310"), "cnmon": smi.cnmon(chips)}
    answers["nvidia-smi --query-gpu=driver_version --format=csv"] = "driver_version\n570.86.15\n570.86.15\n"
    machine = ScriptedMachine(answers)
    for name, version in {"ascend": "25.2.0", "mlu": "5.10.22"}.items():
        assert VENDORS[name].driver_version(ScriptedMachine({}), VENDORS[name].discover(machine)) == version
    assert VENDORS["nvidia"].driver_version(machine) == "570.86.15"
    assert VENDORS["nvidia"].driver_version(ScriptedMachine({})) is None


def test_only_a_known_mismatch_is_reported():
    def mismatch(*versions):
        return VENDORS["ascend"].mismatch(dict(zip(("toolkit", "torch", "torch_npu"), versions, strict=False)))

    assert mismatch("8.3.RC1", "2.7.1+cpu", "2.7.1") is None
    assert mismatch("8.3.RC9", "2.5.1", "2.5.1") is mismatch("8.3.RC1", "2.6.0", "2.6.0.post3") is mismatch() is None
    assert mismatch("8.3.rc1", "2.5.1", "2.5.1").startswith("torch_npu 2.5.1 is made for CANN 8.1.RC1; CANN 8.3.rc1")
    assert mismatch("8.5.0", "2.9.0", "2.8.0.post2") == "torch_npu 2.8.0.post2 needs torch 2.8.0, not 2.9.0"
