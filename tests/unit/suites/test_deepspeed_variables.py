import pytest

from accelci.suites.registry import kind_of
from support.fake_executor import cell


@pytest.mark.parametrize(
    ("vendor", "variable"), [("ascend", "ASCEND_RT_VISIBLE_DEVICES"), ("mlu", "MLU_VISIBLE_DEVICES")]
)
def test_the_harness_is_told_its_cards_with_and_without_the_vendors_filter(vendor, variable):
    kind = kind_of("unit", cell(preset="deepspeed").suite, vendor, ())
    assert kind.environment({variable: "4,5"}, 2)["CUDA_VISIBLE_DEVICES"] == "4,5"
    assert kind.environment({}, 2)["CUDA_VISIBLE_DEVICES"] == "0,1"
