"""Public output of the real tools, read to the values in the samples' own table."""

import csv

import pytest

from accelci.errors import MachineError
from accelci.vendors import VENDORS
from accelci.vendors.npu_smi import read_info, read_map
from rig.machine import ScriptedMachine

pytestmark = pytest.mark.samples


@pytest.fixture
def listed(samples):
    def starting(*prefixes):
        with (samples / "smi" / "EXPECTED.tsv").open(encoding="utf-8") as table:
            rows = [
                {key.split()[0]: cell for key, cell in row.items()} for row in csv.DictReader(table, delimiter="\t")
            ]
        chosen = [row for row in rows if row["file"].startswith(prefixes)]
        assert chosen
        return [(row, (samples / "smi" / row["file"]).read_text(encoding="utf-8")) for row in chosen]

    return starting


def joined(*ids):
    return ":".join(str(n) for n in ids if n is not None)


def assert_as_expected(devices, row):
    count = int(row["device_count"])
    health = [None] if row["health"] == "not shown" else row["health"].split()
    memory = [tuple(int(n) if n.isdigit() else None for n in pair.split("/")) for pair in row["memory_MB"].split()]
    assert [device.model for device in devices] == [row["model"]] * count, row["file"]
    assert [device.health for device in devices] == (health * count)[:count], row["file"]
    assert [device.sick for device in devices] == [word == "Alarm" for word in (health * count)[:count]], row["file"]
    assert [(device.memory_used_mb, device.memory_total_mb) for device in devices] == memory, row["file"]


def test_npu_smi_info(listed):
    for row, output in listed("npu-smi-3", "npu-smi-9", "npu-smi-masked"):
        ids = [[*word.split(":"), "0"] for word in row["ids"].split()]
        mapping = "NPU ID  Chip ID  Chip Logic ID  Chip Name\n"
        mapping += "".join(f"{card}  {chip}  {n}  Ascend\n" for n, (card, chip, *_) in enumerate(ids))
        devices = VENDORS["ascend"].discover(ScriptedMachine({"npu-smi info": output, "npu-smi info -m": mapping}))

        assert_as_expected(devices, row)
        shown = [joined(*chip.address, chip.logical_id, chip.physical_id) for chip in read_info(output)]
        assert shown == row["ids"].split(), row["file"]
        assert [device.id for device in devices] == [int(parts[2] if len(parts) == 4 else parts[0]) for parts in ids]
        if row["processes"].startswith("32 rows"):
            assert [len(device.processes) for device in devices] == [4] * 8
            continue
        named = [word.split("/")[0].split("=") for word in row["processes"].split() if "=" in word]
        for device in devices:
            pids = tuple(int(pid) for where, pid in named if where == joined(device.card, device.chip))
            assert device.processes == pids, row["file"]


def test_npu_smi_map(listed):
    for row, output in listed("npu-smi-m-"):
        chips = read_map(output)
        assert [joined(*chip.address, chip.logical_id) for chip in chips] == row["ids"].split(), row["file"]
        assert {chip.model for chip in chips} == {row["model"]}


def test_an_error_or_a_mere_list_of_cards_is_no_inventory(listed):
    for _, output in listed("npu-smi-error", "npu-smi-l-"):
        with pytest.raises(MachineError) as error:
            VENDORS["ascend"].discover(ScriptedMachine({"npu-smi info": output}))
        assert output.strip() in str(error.value)


def test_cnmon(listed):
    for row, output in listed("cnmon"):
        devices = VENDORS["mlu"].discover(ScriptedMachine({"cnmon": output}))
        assert_as_expected(devices, row)
        assert [(str(device.id), device.processes) for device in devices] == [(n, ()) for n in row["ids"].split()]


def test_nvidia_smi(listed):
    for row, output in listed("nvidia-smi"):
        devices = VENDORS["nvidia"].discover(ScriptedMachine.nvidia(output))
        assert_as_expected(devices, row)
        assert [str(device.id) for device in devices] == row["ids"].split()
