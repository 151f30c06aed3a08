from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from accelci.errors import MachineError
from accelci.model import Device
from accelci.vendors import VENDORS
from rig import smi
from rig.machine import ScriptedMachine

seeded = settings(derandomize=True, deadline=None, max_examples=40)

GPUS = """index, uuid, name, memory.used [MiB], memory.total [MiB]
1, GPU-b, NVIDIA L4, [N/A], [Not Supported]
0, GPU-a, NVIDIA L4, 12 MiB, 23034 MiB
2, GPU-c, NVIDIA L4, [GPU requires reset], 23034 MiB
"""


def ascend(chips, family="910", nodes=True, edit=str):
    answers = {"npu-smi info": smi.npu_smi_info(chips, family), "npu-smi info -m": smi.npu_smi_map(chips, family)}
    paths = [f"/dev/davinci{chip.physical}" for chip in chips] if nodes else []
    return VENDORS["ascend"].discover(ScriptedMachine({key: edit(text) for key, text in answers.items()}, paths))


def server(*ids):
    return [smi.Chip(card=n, physical=n, logical=rank) for rank, n in enumerate(ids)]


@st.composite
def hosts(draw, per_card=1):
    """Chips whose card, physical and logical ids all differ, and have gaps."""
    physical = sorted(draw(st.sets(st.integers(0, 63), min_size=1, max_size=8)))
    first_card = draw(st.sampled_from([0, 1, 96, 32768]))
    return [
        smi.Chip(
            card=first_card + 3 * (rank // per_card),
            chip=rank % per_card,
            logical=rank,
            physical=n,
            health=draw(st.sampled_from(["OK", "Warning", "Alarm", "Critical"])),
            used=draw(st.integers(0, 131072)),
            total=draw(st.integers(0, 131072)),
            pids=tuple(draw(st.lists(st.integers(1, 4194304), max_size=2))),
        )
        for rank, n in enumerate(physical)
    ]


def as_device(chip):
    return Device(
        id=chip.physical,
        logical_id=chip.logical,
        model=chip.model,
        health=chip.health,
        sick=chip.health in ("Alarm", "Critical"),
        memory_used_mb=chip.used,
        memory_total_mb=chip.total,
        card=chip.card,
        chip=chip.chip,
        processes=chip.pids,
    )


@pytest.mark.parametrize(("family", "per_card"), [("310", 4), ("910", 1), ("A3", 2)])
@seeded
@given(data=st.data())
def test_ascend_chips_are_read_as_drawn(family, per_card, data):
    chips = data.draw(hosts(per_card))
    assert ascend(chips, family) == tuple(map(as_device, chips))


@seeded
@given(hosts())
def test_a_950_shows_neither_chip_nor_logical_id(chips):
    chips = [replace(chip, card=chip.physical) for chip in chips]
    assert ascend(chips, "950") == tuple(replace(as_device(chip), chip=None) for chip in chips)


@seeded
@given(hosts(), st.sampled_from([4, 5]))
def test_mlu_cards_are_read_as_drawn(chips, version):
    cards = [replace(chip, card=chip.physical, health=None) for chip in chips]
    found = VENDORS["mlu"].discover(ScriptedMachine({"cnmon": smi.cnmon(cards, version)}))
    assert found == tuple(replace(as_device(card), chip=None) for card in cards)


@pytest.mark.parametrize(
    ("family", "chips"),
    [
        ("910", server(0, 1, 4, 6)),
        ("A3", [smi.Chip(card=2, chip=n, logical=n, physical=4 + n) for n in (0, 1)]),
        ("310", [smi.Chip(card=4 + n, logical=n, physical=n, model="310P3") for n in (0, 1)]),
    ],
)
def test_the_tool_alone_is_enough(family, chips):
    assert ascend(chips, family, nodes=False) == tuple(map(as_device, chips))


@pytest.mark.parametrize(
    "edit",
    [
        lambda text: text.replace("\n", " \r\n"),
        lambda text: text.replace("OK", "\x1b[32mOK\x1b[0m"),
        lambda text: f"DrvMngGetConsoleLogLevel failed.\n{text}[WARNING] The list is incomplete.\n",
    ],
)
def test_noise_around_the_tables_changes_nothing(edit):
    assert ascend(server(0, 2), edit=edit) == tuple(map(as_device, server(0, 2)))


@pytest.mark.parametrize(("word", "health", "sick"), [("UNKNOWN", "UNKNOWN", True), ("NA", None, False)])
def test_a_chip_without_figures(word, health, sick):
    [device] = ascend([smi.Chip(card=0, health=word, used="NA")])
    assert (device.health, device.sick, device.memory_used_mb, device.memory_total_mb) == (health, sick, None, 65536)


def test_only_a_sick_chip_may_be_missing_from_the_map():
    def discover(health):
        chips = [*server(0), smi.Chip(card=1, health=health)]
        answers = {"npu-smi info": smi.npu_smi_info(chips), "npu-smi info -m": smi.npu_smi_map(chips[:1])}
        return VENDORS["ascend"].discover(ScriptedMachine(answers))

    assert [(device.id, device.sick) for device in discover("Critical")] == [(0, False), (1, True)]
    with pytest.raises(MachineError, match="card 1"):
        discover("OK")


def test_a_card_that_is_listed_twice_is_refused():
    with pytest.raises(MachineError, match="more than once"):
        VENDORS["mlu"].discover(ScriptedMachine({"cnmon": smi.cnmon(server(1, 1))}))


def machine_that_prints(output):
    return {
        "ascend": ScriptedMachine({"npu-smi info": output, "npu-smi info -m": smi.npu_smi_map(server(0, 1))}),
        "mlu": ScriptedMachine({"cnmon": output}),
        "nvidia": ScriptedMachine.nvidia(output),
    }


@pytest.mark.parametrize("vendor", ["ascend", "mlu", "nvidia"])
@pytest.mark.parametrize("output", ["", "initialize failed. ret is -8020", smi.cnmon([]), GPUS.split("\n")[0]])
def test_unreadable_output_is_quoted_with_advice(vendor, output):
    with pytest.raises(MachineError, match="Check that the driver is loaded") as error:
        VENDORS[vendor].discover(machine_that_prints(output)[vendor])
    assert output[:200] in str(error.value)


@pytest.mark.parametrize(
    ("vendor", "output"),
    [("ascend", smi.npu_smi_info(server(0, 1))), ("mlu", smi.cnmon(server(0, 1)))],
    ids=["npu", "mlu"],
)
def test_output_that_is_cut_inside_an_entry_is_refused(vendor, output):
    with pytest.raises(MachineError, match="middle of a table"):
        VENDORS[vendor].discover(machine_that_prints(output[: output.rindex("65536") + 2])[vendor])


WHOLE = {
    "ascend": smi.npu_smi_info([replace(chip, pids=(7,)) for chip in server(0, 1)]),
    "mlu": smi.cnmon([replace(chip, pids=(7,)) for chip in server(0, 1)]),
    "nvidia": GPUS,
}


@pytest.mark.parametrize("vendor", WHOLE)
@settings(seeded, max_examples=200)
@given(data=st.data())
def test_damaged_output_gives_devices_or_a_machine_error(vendor, data):
    whole = WHOLE[vendor]
    start = data.draw(st.integers(0, len(whole)))
    damaged = (
        whole[:start]
        + data.draw(st.text("|+-/, \n09²卡", max_size=6))
        + whole[start + data.draw(st.integers(0, 200)) :]
    )
    try:
        ids = [device.id for device in VENDORS[vendor].discover(machine_that_prints(damaged)[vendor])]
    except MachineError:
        return
    assert ids
    assert ids == sorted(set(ids))


def test_nvidia():
    found = VENDORS["nvidia"].discover(ScriptedMachine.nvidia(GPUS, "gpu_uuid, pid\nGPU-b, 77\nGPU-a, [N/A]\n"))
    assert [(gpu.id, gpu.memory_used_mb, gpu.memory_total_mb, gpu.sick, gpu.processes) for gpu in found] == [
        (0, 12, 23034, False, ()),
        (1, None, None, False, (77,)),
        (2, None, 23034, True, ()),
    ]


def test_a_cpu_has_a_slot_for_each_core():
    assert VENDORS["cpu"].discover(ScriptedMachine({}, cores=3)) == tuple(
        Device(id=n, logical_id=n, model="cpu") for n in (0, 1, 2)
    )
