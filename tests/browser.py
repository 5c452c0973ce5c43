"""The report in a real Chromium."""

from contextlib import contextmanager

from playwright.sync_api import sync_playwright

from tests.project import system_program

_FLAGS = ["--disable-background-networking", "--disable-component-update", "--disable-quic", "--disable-sync"]


@contextmanager
def chromium():
    program = system_program("chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=_FLAGS)


@contextmanager
def report_of(browser, project, **settings):
    """Fails if the page logs anything, opens a dialog, or asks for more than itself."""
    url, trouble = (project / "build/report.html").as_uri(), []
    page = browser.new_page(**settings)
    page.set_default_timeout(120_000)
    for event in ("console", "pageerror"):
        page.on(event, lambda what: trouble.append(str(what)))
    page.on("dialog", lambda dialog: (trouble.append(dialog.message), dialog.dismiss()))
    page.on("request", lambda request: request.url == url or trouble.append(request.url))
    page.goto(url)
    yield page
    page.close()
    assert trouble == []


def card(page, name):
    return page.locator(f'.card[data-name="{name}"]')


def opened(page, name):
    """A variant's part, reached as a reader does."""
    card(page, name).click()
    (found := page.locator(f'.variant[data-name="{name}"][data-prepared="done"]')).wait_for()
    return found
