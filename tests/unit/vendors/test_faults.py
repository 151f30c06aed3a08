import time

import pytest

from accelci.model import Device
from accelci.vendors import VENDORS
from rig import smi
from rig.machine import ScriptedMachine


@pytest.mark.parametrize(
    ("vendor", "text", "kind", "code"),
    [
        ("ascend", "RuntimeError: NPU function error: aclrtSynchronize, error code is 507054.", "hardware", "507054"),
        ("ascend", "rtStreamSynchronize failed, runtime result = 507053[FUNC:Report]", "hardware", "507053"),
        ("ascend", "ACL stream synchronize failed, error code:507056", "hardware", "507056"),
        ("ascend", "Error Code : 80E01801", "hardware", "0x80E01801"),
        ("ascend", "event_id=0x80e18402", "hardware", "0x80E18402"),
        ("ascend", "aclInit, error code is 507899\nResource_Busy(EL0005): in use", "infrastructure", "EL0005"),
        (
            "ascend",
            "dcmi model initialized failed, because the device is used. ret is -8020",
            "infrastructure",
            "-8020",
        ),
        ("ascend", "SetDevice failed, retCode=107001", "setup", "107001"),
        ("ascend", "EI0006: Getting socket times out", "ambiguous", "EI0006"),
        ("ascend", "EZ9999: Inner Error!\nerror code is 507015", "test", "507015"),
        ("ascend", "RuntimeError: NPU out of memory. Tried to allocate", "test", "NPU out of memory"),
        ("mlu", "CNDRV error: CN_ERROR_ECC_UNCORRECTABLE", "hardware", "CN_ERROR_ECC_UNCORRECTABLE"),
        ("mlu", "cnQueueSync returned error 100008", "infrastructure", "100008"),
        ("mlu", "CN_INVOKE_ERROR_ADDRESS_SPACE", "test", "CN_INVOKE_ERROR"),
        (
            "nvidia",
            "CUDA error: CUDA-capable device(s) is/are busy or unavailable",
            "infrastructure",
            "busy or unavailable",
        ),
    ],
)
def test_a_code_has_its_kind(vendor, text, kind, code):
    fault = VENDORS[vendor].classify(f"noise\n{text}\nnoise")
    assert (fault.kind, fault.code) == (kind, code)


@pytest.mark.parametrize(
    "text",
    [
        "assert 507054 == 100016",
        "pid 507054 ended; loss=0.507054; error 507054.25",
        "error code is 5070541",
        "interpret 507054",
        "MODEL0005 EL00051 80E01801",
        "EE9999: Inner Error!",
        "CNNL error: CNNL_STATUS_BAD_PARAM",
    ],
)
def test_what_is_no_code(text):
    assert [VENDORS[name].classify(text) for name in ("ascend", "mlu", "cpu")] == [None] * 3


def test_a_megabyte_of_near_misses_does_not_stall_it():
    text = "".join(piece * (200_000 // len(piece)) for piece in ("error code ", " ", "ret=", "5", "EL000"))
    started = time.process_time()
    assert VENDORS["ascend"].classify(f"{text} error code is 507054").kind == "hardware"
    assert time.process_time() - started < 10


def test_a_reset_goes_by_card_and_chip_and_warns():
    die = Device(id=5, logical_id=5, model="Ascend910", card=2, chip=1)
    command, _, warning = VENDORS["ascend"].reset_command(die).partition("  # ")
    assert command == "npu-smi set -t reset -i 2 -c 1"
    assert "partner card" in warning
    assert VENDORS["ascend"].reset_command(Device(id=5, logical_id=5, model="")) is None


def test_an_mlus_health_comes_from_cnmon_info_where_it_answers():
    def health(**info):
        answers = {"cnmon": smi.cnmon([smi.Chip(card=n) for n in (0, 3, 5)])} | {f"cnmon {k}": info[k] for k in info}
        return [(card.health, card.sick) for card in VENDORS["mlu"].discover(ScriptedMachine(answers))]

    answer = smi.cnmon_info({0: "Good", 5: "In Problem"})
    expected = [("Good", False), (None, False), ("In Problem", True)]
    assert health(info=answer) == health(info=answer.replace("\n", "\r\n")) == expected
    assert health() == health(info="unknown command") == [(None, False)] * 3
