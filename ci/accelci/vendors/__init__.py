"""Makes of card."""

from collections.abc import Mapping

from accelci.vendors.ascend import Ascend
from accelci.vendors.base import Vendor
from accelci.vendors.cpu import Cpu
from accelci.vendors.mlu import Mlu
from accelci.vendors.nvidia import Nvidia

_BUILT_IN: tuple[Vendor, ...] = (Cpu(), Ascend(), Mlu(), Nvidia())
VENDORS: Mapping[str, Vendor] = {vendor.name: vendor for vendor in _BUILT_IN}
