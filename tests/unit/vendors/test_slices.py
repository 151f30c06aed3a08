import textwrap

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from accelci.app.plan import as_table
from accelci.config.hami import Template
from accelci.errors import Unplaceable, UsageError
from accelci.model import Device
from accelci.vendors import VENDORS
from accelci.vendors.base import StaticSlice
from accelci.vendors.requirements import hami_requests, mlus_in, most_per_pod, spec_for
from rig import smi
from rig.machine import ScriptedMachine
from support.workflows import plan, refusal

VMLU, VMEMORY, VCORE = (f"cambricon.com/{name}" for name in ("vmlu", "mlu.smlu.vmemory", "mlu.smlu.vcore"))
CHIPS = """\
- chipName: 910B2
  commonWord: Ascend910B2
  resourceName: example.com/npu
  resourceMemoryName: example.com/npu-mb
  memoryAllocatable: 65536
  aiCore: 24
  runtimeClassName: ascend
  templates:
    - {name: half, memory: 32768, aiCore: 12}
    - {name: tiny, memory: 4096, aiCore: 2}
"""
OLD = f"nvidia: {{resourceCountName: nvidia.com/gpu}}\nvnpus:\n{CHIPS}"
NEW = f"vnpus:\n  hamiVnpuCore: false\n  configs:\n{textwrap.indent(CHIPS, '  ')}"
WORKFLOW = """
runners: {npu: {backend: docker, image: i, vendor: ascend, hami_config: hami.yaml}}
suites: {ops: {kind: pytest, memory: 3g}}
"""


def wrapped(text):
    return f"apiVersion: v1\nkind: ConfigMap\ndata:\n  device-config.yaml: |-\n{textwrap.indent(text, '    ')}"


def loaded(project, text):
    project.write("hami.yaml", text)
    return plan(project, WORKFLOW).cells[0].runner.hami_config


@pytest.mark.parametrize(
    ("model", "memory", "name"),
    [
        ("910B2", 1, "vir03_1c_8g"),
        ("910B2", 8192, "vir03_1c_8g"),
        ("910B2", 8193, "vir06_1c_16g"),
        ("Ascend910B2", 32768, "vir12_3c_32g"),
        ("910B2", 32769, None),
        ("910B4", 8192, "vir05_1c_8g"),
        ("910B4-1", 8192, "vir05_1c_16g"),
        ("Ascend910", 20000, "vir10_3c_32g"),
        ("910A", 4096, "vir04"),
        ("310P3", 7000, "vir04"),
        ("310P3", 24576, None),
    ],
)
def test_the_smallest_template_that_fits(model, memory, name):
    template = spec_for(model, None).template_for(memory)
    assert (template and template.name) == name


def test_what_cannot_be_sliced():
    assert [spec_for(model, None) for model in ("910B2C", "910B", "910", "MLU370-X8", "")] == [None] * 5
    with pytest.raises(UsageError, match="24577 MB, but a 310P3 has 24576 MB"):
        spec_for("310P3", None).template_for(24577)


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.lists(st.sampled_from([8, 16, 32]), max_size=9))
def test_a_910b2_is_never_oversubscribed(gigabytes):
    chip = spec_for("910B2", None)
    cores, cpus = sum(size * 3 // 8 for size in gigabytes), sum(3 if size == 32 else 1 for size in gigabytes)
    room = sum(gigabytes) <= 64 and cores <= 24 and cpus <= 6
    assert chip.fits(chip.template_for(size * 1024) for size in gigabytes) == room


@pytest.mark.parametrize("over", [Template("m", 65537, 1, 1), Template("core", 1, 25, 1), Template("cpu", 1, 1, 7)])
def test_each_capacity_binds_by_itself(over):
    assert not spec_for("910B2", None).fits([over])


def test_requests_follow_hamis_rules(project):
    npu = "huawei.com/Ascend910B2"
    assert hami_requests(npu, 1, 9000, None) == {npu: "1", f"{npu}-memory": "16384"}
    assert hami_requests(npu, 1, 40000, None) == hami_requests(npu, 1, None, None) == {npu: "1"}
    assert hami_requests(npu, 2, 9000, None) == {npu: "2"}
    assert hami_requests(npu, 0, 9000, None) == {}
    assert hami_requests("nvidia.com/gpu", 1, 9000, None) == {"nvidia.com/gpu": "1"}
    own = loaded(project, OLD + "  superPod: true\ncambricon: {resourceCountName: a/mlu, resourceMemoryName: a/mb}")
    assert hami_requests("example.com/npu", 1, 100, own) == {"example.com/npu": "2"}
    assert hami_requests("a/mlu", 1, 512, own) == {"a/mlu": "1", "a/mb": "2", VCORE: "100"}


@pytest.mark.parametrize(("asked", "granted"), [(1, "2"), (2, "2"), (3, "4")])
def test_hami_hands_out_an_a3s_dies_in_pairs(asked, granted):
    assert hami_requests("huawei.com/Ascend910C", asked, 9000, None) == {"huawei.com/Ascend910C": granted}


@pytest.mark.parametrize(("memory", "of_a_card", "units"), [(None, 91, "91"), (40000, 100, "100"), (8193, None, "33")])
def test_an_mlu_is_asked_for_with_both_resources(memory, of_a_card, units):
    assert hami_requests(VMLU, 1, memory, None, of_a_card) == {VMLU: "1", VMEMORY: units, VCORE: "100"}


@pytest.mark.parametrize(
    ("count", "units", "words"), [(2, 91, "one MLU, not 2"), (1, None, "Set the suite's `memory`")]
)
def test_a_pod_that_cambricons_plugin_would_not_serve_is_refused(count, units, words):
    with pytest.raises(Unplaceable, match=words):
        hami_requests(VMLU, count, None, None, units)


def test_a_nodes_mlus_are_counted_by_their_cores():
    assert mlus_in({VCORE: "800", VMEMORY: "728"}, VMLU, None) == (8, 91)
    assert mlus_in({VCORE: "1k", VMEMORY: "1k"}, VMLU, None) == (10, 100)
    assert mlus_in({VCORE: "800", VMEMORY: "728"}, "cambricon.com/mlu", None) is mlus_in({}, VMLU, None) is None
    assert [most_per_pod(name, None) for name in (VMLU, "cambricon.com/mlu", None)] == [1, None, None]


@pytest.mark.parametrize("text", [OLD, NEW, wrapped(OLD), wrapped(NEW)], ids=["list", "map", "list in", "map in"])
def test_a_users_config_replaces_the_templates(project, text):
    config = loaded(project, text)
    assert spec_for("310P3", config) is None
    assert hami_requests("example.com/npu", 1, 3072, config) == {"example.com/npu": "1", "example.com/npu-mb": "4096"}
    assert "tiny on 910B2" in as_table(plan(project))


@pytest.mark.parametrize(
    ("text", "error"),
    [
        ("", "1: this is not a HAMi device config"),
        ("vnpus: {hamiVnpuCore: true}", "1: 'vnpus' needs 'configs'"),
        ("kind: ConfigMap\ndata: {other: x}", "2: no entry of this ConfigMap"),
        (OLD.replace("4096", "4G"), "12: 'memory' must be a whole number of 1 or more, not '4G'"),
        (wrapped(OLD.replace("4096", "4G")), "16: 'memory' must be a whole number"),
        (OLD.replace("aiCore: 12", "aiCore: 25"), "11: the template 'half' is larger than a whole 910B2"),
        (OLD.replace("tiny", "half"), "12: the template 'half' is listed twice"),
        (OLD.replace("chipName", "chip"), "3: a chip needs 'chipName'"),
        (OLD + CHIPS, "13: the chip '910B2' is listed twice"),
    ],
    ids=range(9),
)
def test_a_bad_config_is_refused_at_its_line(project, text, error):
    project.write("hami.yaml", text)
    assert refusal(project, WORKFLOW).startswith(f"hami.yaml:{error}")


def test_plan_shows_the_template(project):
    project.runner = {"backend": "docker", "image": "i", "vendor": "ascend", "requires": {"model": "910b2"}}
    asked = {"small": {"memory": "9g"}, "big": {"memory": "40g"}, "pair": {"memory": "1g", "devices": 2}, "plain": {}}
    project.workflow({name: {"kind": "pytest", **keys} for name, keys in asked.items()})
    lines = project.accelci("plan").expect(0).output.splitlines()[1:]
    assert [line.partition("docker")[2].strip() for line in lines] == [
        "vir06_1c_16g on 910B2",
        "a whole chip on 910B2",
        "whole chips: slices cannot communicate",
        "",
    ]


def test_static_vnpus_are_asked_only_of_a_chip_that_has_their_nodes():
    chips = [Device(id=n, logical_id=n, model="310P3", card=5, chip=n - 6) for n in (6, 7)]
    answers = {"npu-smi info -t info-vnpu -i 5 -c 1": smi.npu_smi_vnpus({212: "vir04", 213: "vir01"}, in_use=[213])}
    nodes, find = ["/dev/vdavinci212", "/dev/vdavinci213"], VENDORS["ascend"].static_slices
    found = (StaticSlice(212, 7, "vir04"), StaticSlice(213, 7, "vir01", in_use=True))
    assert find(ScriptedMachine(answers, nodes), chips) == found
    assert find(ScriptedMachine({}, nodes), chips) == ()
    assert find(ScriptedMachine(dict.fromkeys(answers, "This device does not support it."), nodes), chips) == ()
    unsplit = ScriptedMachine(answers)
    unsplit.run_tool = lambda argv: pytest.fail(f"it ran {argv}")
    assert find(unsplit, chips) == ()
