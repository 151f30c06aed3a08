"""The system's Chromium, driven by Playwright."""

import contextlib
import shutil


@contextlib.contextmanager
def chromium():
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=["--disable-quic"])
        yield browser
        browser.close()
