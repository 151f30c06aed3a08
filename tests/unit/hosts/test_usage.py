from accelci.hosts.usage import WEEK_SECONDS, UsageMeter, card_use


def test_each_card_second_is_counted_once():
    meter = UsageMeter(iter([0, 1, 2, 5, 7, 10, 20]).__next__)
    meter.hold("wide", "ascend", 4)
    meter.hold("slice", "ascend", 0.5)
    meter.release("wide")
    assert meter.take() == {"ascend": 4 * 4 + 0.5 * 5}
    meter.release("slice")
    assert meter.take() == {"ascend": 0.5 * 3}


def test_a_week_leaves_out_older_and_malformed_entries():
    now, entry = 2e9, {"at": 2e9, "project": "vllm", "vendor": "ascend", "cards": 8, "seconds": WEEK_SECONDS}
    odd = [{"at": now - WEEK_SECONDS - 1}, {"seconds": float("nan")}, {"seconds": "1"}, {"cards": 0}, {"project": []}]
    [use] = card_use([{}, entry, entry | {"project": "paddle"}, entry, *(entry | each for each in odd)], now)
    assert (use.share, use.by_project) == (3 / 8, {"vllm": 2 * WEEK_SECONDS, "paddle": WEEK_SECONDS})
