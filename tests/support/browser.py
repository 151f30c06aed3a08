"""The system's Chromium and Firefox."""

import contextlib
import shutil

from support.project import REPOSITORY, wait_until

GECKODRIVER = REPOSITORY / ".cache/tools/bin/geckodriver"


@contextlib.contextmanager
def chromium():
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=["--disable-quic"])
        yield browser
        browser.close()


class Reader:
    """The little that a test does in either browser: it opens an address, presses keys, clicks and looks."""

    def __init__(self, go, press, click, script):
        self._go, self.press, self.click, self.script = go, press, click, script

    def open(self, address):
        self._go("about:blank")
        self._go(address)
        wait_until(lambda: self.texts("nav"))

    def texts(self, selector):
        return self.script(f"[...document.querySelectorAll({selector!r})].map((each) => each.textContent)")

    def sees(self, selector, *texts):
        with contextlib.suppress(AssertionError):
            wait_until(lambda: self.texts(selector) == [*texts], seconds=20)
        assert self.texts(selector) == [*texts]


@contextlib.contextmanager
def chromium_reader():
    with chromium() as browser:
        page = browser.new_page()
        yield Reader(page.goto, page.keyboard.press, lambda css: page.locator(css).first.click(), page.evaluate)


@contextlib.contextmanager
def firefox_reader():
    """Playwright drives only its own build of Firefox, so this is Selenium."""
    from selenium import webdriver

    options = webdriver.FirefoxOptions()
    options.binary_location = shutil.which("firefox-esr") or shutil.which("firefox")
    options.add_argument("--headless")
    options.set_preference("network.dns.disabled", True)  # it has nothing to ask of any other host
    options.set_preference("network.proxy.type", 0)
    with webdriver.Firefox(options, webdriver.FirefoxService(str(GECKODRIVER))) as driver:
        yield Reader(
            driver.get,
            lambda key: webdriver.ActionChains(driver).send_keys(getattr(webdriver.Keys, key.upper(), key)).perform(),
            lambda css: driver.find_element("css selector", css).click(),
            lambda code: driver.execute_script(f"return {code}"),
        )
