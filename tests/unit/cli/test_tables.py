from rich.cells import cell_len

from accelci.app.devices import DeviceStatus
from accelci.cli.admin import device_table


def test_devices_align_beside_chinese():
    rest = {"vendor": "mlu", "health": None, "memory_used_mb": 1, "memory_total_mb": None, "holder": None}
    rows = [
        DeviceStatus(host="机房一", id=0, model="思元590", state="quarantined", quarantine="[red]过热", **rest),
        DeviceStatus(host="npu-01-long", id=10, model="MLU370", state="free", quarantine=None, **rest),
    ]
    lines = device_table(rows).splitlines()
    starts = {cell_len(line[: line.index(word)]) for line, word in zip(lines, ["STATE", "quar", "free"], strict=True)}
    assert len(starts) == 1
    assert lines[1].endswith("[red]过热")
