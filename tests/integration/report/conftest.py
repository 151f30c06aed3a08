import shutil

import pytest

from rig.needs import require
from support.browser import chromium


@pytest.fixture(scope="module")
def browser():
    require(shutil.which("chromium"), "chromium is not on the PATH")
    with chromium() as started:
        yield started


@pytest.fixture
def show(browser):
    """Opens a page. The test fails if any page logs an error, opens an alert, or asks for anything but itself."""
    contexts, faults = [], []

    def opened(file, place="", **settings):
        contexts.append(browser.new_context(permissions=["clipboard-read", "clipboard-write"], **settings))
        page = contexts[-1].new_page()
        page.set_default_timeout(20_000)
        page.on("console", lambda message: faults.append(message.text))
        page.on("pageerror", faults.append)
        page.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
        page.on("request", lambda request: request.url.startswith(file.as_uri()) or faults.append(request.url))
        page.goto(f"{file.as_uri()}#{place}")
        page.wait_for_selector("nav")
        return page

    yield opened
    for context in contexts:
        context.close()
    assert faults == []
