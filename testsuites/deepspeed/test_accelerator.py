import os
import subprocess
import sys

from common.ranks import OnRanks
from common.vendors import leased_vendor

training = OnRanks("training")
DETECT = "from deepspeed.accelerator import get_accelerator; print(get_accelerator().device_name())"


def test_accelerator_is_detected_without_a_hint():
    """The check that ends DeepSpeed's set-up guide for Ascend."""
    vendor = leased_vendor()
    # A CPU runner keeps its hint, because its host may have cards too.
    env = {name: value for name, value in os.environ.items() if name != "DS_ACCELERATOR" or vendor.name == "cpu"}
    printed = subprocess.check_output([sys.executable, "-c", DETECT], env=env, text=True)
    assert vendor.torch_device in printed.splitlines()


def test_each_rank_has_its_own_leased_card(ranks):
    vendor = leased_vendor()
    expected = {
        "available": True,
        "cards": int(os.environ["ACCELCI_DEVICE_COUNT"]),
        "tensors on": vendor.torch_device,
        "collectives": vendor.collectives,
    }
    assert ranks.call(training.describe_rank) == [{**expected, "card": rank} for rank in range(ranks.width)]
