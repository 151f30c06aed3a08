"""Makes of card."""

from collections.abc import Mapping

from accelci.vendors.ascend import Ascend
from accelci.vendors.base import Vendor
from accelci.vendors.cpu import Cpu
from accelci.vendors.mlu import Mlu
from accelci.vendors.nvidia import Nvidia
from accelci.vendors.registry import Registry

VENDORS: Mapping[str, Vendor] = Registry([Cpu(), Ascend(), Mlu(), Nvidia()])
