"""Which torch_npu goes with which CANN and torch. Only what is known is reported."""

import re
from collections.abc import Mapping

_RELEASED_FOR = {
    "8.1.RC1": ("2.5.1", "2.4.0.post4"),
    "8.2.RC1": ("2.6.0", "2.5.1.post1"),
    "8.3.RC1": ("2.8.0", "2.7.1"),
    "8.5.0": ("2.9.0", "2.8.0.post2", "2.7.1.post2"),
    "9.0.0": ("2.9.0.post2", "2.8.0.post4"),
    "9.1.0": ("2.12.0", "2.11.0", "2.10.0.post4"),
}


def mismatch(versions: Mapping[str, str]) -> str | None:
    cann, torch, plugin = (versions.get(key, "").partition("+")[0] for key in ("toolkit", "torch", "torch_npu"))
    problems = []
    if _base(torch) and _base(plugin) and _base(torch) != _base(plugin):
        problems.append(f"torch_npu {plugin} needs torch {_base(plugin)}, not {torch}")
    meant = next((release for release, plugins in _RELEASED_FOR.items() if plugin in plugins), None)
    if meant and (fitting := _RELEASED_FOR.get(cann.upper())) and plugin not in fitting:
        problems.append(f"torch_npu {plugin} is made for CANN {meant}; CANN {cann} goes with {' or '.join(fitting)}")
    return "; ".join(problems) or None


def _base(version: str) -> str | None:
    match = re.match(r"[0-9]+\.[0-9]+\.[0-9]+", version)
    return match[0] if match else None
