"""All that a vendor outside accelci needs. No other module is meant to be imported from outside."""

from accelci.errors import MachineError
from accelci.model import Device
from accelci.vendors.base import ContainerAccess, FaultTable, Machine, Vendor, process_filter

__all__ = ["ContainerAccess", "Device", "FaultTable", "Machine", "MachineError", "Vendor", "process_filter"]
