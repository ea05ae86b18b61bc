import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.console.support import CHROMIUM_FLAGS, run_console

expect.set_options(timeout=30_000)


@pytest.fixture
def console(embedded):
    with run_console(embedded.client.home) as console:
        yield console


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium")
    assert chromium, "these tests need Chromium on PATH"
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=CHROMIUM_FLAGS)
        yield browser
        browser.close()


@pytest.fixture
def page(browser):
    """Fails the test on a script error, a dialog, or a content security policy violation by the console's own code."""
    errors = []

    def record_csp_violation(message):
        is_for_maps = message.location["url"].endswith("/plotly.js") and "inline style" in message.text
        if "Content Security Policy" in message.text and not is_for_maps:
            errors.append(message.text)

    with browser.new_context() as context:
        page = context.new_page()
        page.on("pageerror", errors.append)
        page.on("dialog", errors.append)
        page.on("console", record_csp_violation)
        yield page
    assert not errors
