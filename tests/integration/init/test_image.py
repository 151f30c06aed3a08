import pytest

from accelci.app.init.detect import first_workflow


@pytest.mark.parametrize(
    ("vendors", "runners"),
    [
        (["ascend"], {"ascend": ("mine:1", "self-hosted"), "cpu": (None, "ubuntu-latest")}),
        ([], {"cpu": ("mine:1", "self-hosted")}),
    ],
)
def test_the_image_goes_only_to_the_users_own_machines(tmp_path, vendors, runners):
    written = first_workflow(tmp_path, vendors, "mine:1").keys["runners"]
    assert {name: (runner.get("image"), runner["labels"][0]) for name, runner in written.items()} == runners
