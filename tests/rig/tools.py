"""Simulated `npu-smi` and `cnmon`, as shell scripts in a folder. Call again to change what they show."""

import shlex

from rig import smi


class FakeTools:
    def __init__(self, path):
        self.path = path
        path.mkdir(parents=True, exist_ok=True)

    def ascend(self, ids, health=None, processes=None, vnpus=None, used=smi.Chip.used):
        """910B2 cards. `health` maps an id to the tool's word, `processes` an id to a pid, `vnpus` to templates."""
        health = health or {}
        chips = [
            smi.Chip(card=n, physical=n, logical=rank, health=health.get(n, "OK"), used=used, pids=_pids(processes, n))
            for rank, n in enumerate(sorted(ids))
        ]
        split = {
            f"info -t info-vnpu -i {n} -c 0": smi.npu_smi_vnpus(smi.vnpus(n, names))
            for n, names in (vnpus or {}).items()
        }
        self.answer("npu-smi", {"info": smi.npu_smi_info(chips), "info -m": smi.npu_smi_map(chips), **split})

    def mlu(self, ids, processes=None, health=None):
        """`cnmon info` answers only where `health` is given; a card that is not in it is Good."""
        cards = [smi.Chip(card=n, model="MLU370-X8", used=0, total=23374, pids=_pids(processes, n)) for n in ids]
        info = {} if health is None else {"info": smi.cnmon_info({n: health.get(n, "Good") for n in ids})}
        self.answer("cnmon", {"": smi.cnmon(cards), **info})

    def answer(self, tool, outputs):
        """Makes a tool that prints these outputs for these arguments, and fails on any others."""
        cases = "".join(f"{shlex.quote(args)}) printf %s {shlex.quote(text)} ;;\n" for args, text in outputs.items())
        draft = self.path / f".{tool}"
        draft.write_text(f'#!/bin/sh\ncase "$*" in\n{cases}*) echo "not simulated: $*" >&2; exit 2 ;;\nesac\n')
        draft.chmod(0o755)
        draft.replace(self.path / tool)


def _pids(processes, device):
    return (processes[device],) if device in (processes or {}) else ()
