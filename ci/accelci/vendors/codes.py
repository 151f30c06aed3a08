"""The error codes of each make. The meanings are the vendors'; the kinds are ours."""

from accelci.vendors.faults import FaultTable

# A code that ends in 9999 is a catch-all, and says nothing.
ASCEND = FaultTable(
    {
        "hardware": {
            "507010": "the device's heartbeat was lost",
            "507053": "device memory error",
            "507054": "multi-bit ECC error in HBM",
            "507056": "link error",
            "0x40F84E00": "the device's heartbeat was lost",
            "0x80E01801": "multi-bit ECC error in HBM",
            "0x80E18402": "ECC error in HBM",
        },
        "infrastructure": {
            "-8005": "the management interface did not start, often because another container holds the chip",
            "-8020": "another container holds the chip",
            "507033": "the device did not start",
            "507901": "the host lost its connection to the device",
            "E39007": "a process on the device did not start in time",
            "EI0019": "an HCCL port is taken",
            "EJ0001": "an earlier job is still running on the device",
            "EJ0002": "a network port of the device is down",
            "EJ0003": "a port is taken",
            "EL0001": "the device is absent",
            "EL0005": "the device is busy",
        },
        "setup": {
            "107001": "the device id is not valid",
            "207004": "there is no device",
            "507008": "the chip's version cannot be read",
            "EE1015": "the driver is too old",
        },
        "ambiguous": {
            "507055": "suspected device memory error",
            "507057": "suspected fault of a peer",
            "507899": "internal error of the driver",
            "EI0002": "HCCL timed out waiting, as it also does after a rank crashes",
            "EI0006": "HCCL timed out connecting, as it also does after a rank crashes",
            "EI0013": "RoCE error",
        },
        "test": {
            "107000": "a parameter is not valid",
            "507011": "a model failed to execute",
            "EI0005": "the ranks disagree about a collective's parameters",
            **dict.fromkeys(("207001", "EL0004", "NPU out of memory"), "the device is out of memory"),
            **dict.fromkeys(("507014", "507034"), "a kernel timed out"),
            **dict.fromkeys(("507015", "507018", "507035"), "a kernel raised an exception"),
        },
    }
)

MLU = FaultTable(
    {
        "hardware": {
            **dict.fromkeys(("100016", "CN_ERROR_ECC_UNCORRECTABLE"), "uncorrectable ECC error"),
            **dict.fromkeys(("101423", "101424"), "link error"),
        },
        "infrastructure": {
            "100003": "the driver is gone",
            "100008": "the device is not ready",
            "100009": "the driver does not match its library",
            "100013": "cards of different generations are visible",
            **dict.fromkeys(("100004", "CN_ERROR_NO_DEVICE"), "there is no device"),
        },
        "test": {
            **dict.fromkeys(("100100", "MLU out of memory"), "the device is out of memory"),
            **dict.fromkeys(("CN_INVOKE_ERROR", "100200", *map(str, range(100120, 100139))), "a kernel failed"),
        },
    }
)

NVIDIA = FaultTable(
    {
        "hardware": {
            "uncorrectable ECC error encountered": "uncorrectable ECC error",
            "uncorrectable NVLink error": "link error",
        },
        "infrastructure": {"busy or unavailable": "the device is busy"},
        "setup": {
            "CUDA driver version is insufficient": "the driver is too old",
            "no CUDA-capable device is detected": "there is no device",
        },
        "test": {
            "CUDA out of memory": "the device is out of memory",
            **dict.fromkeys(("device-side assert triggered", "an illegal memory access"), "a kernel failed"),
        },
    }
)
