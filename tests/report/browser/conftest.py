"""Pages in the Chromium and the Firefox that are installed, with all that they log or ask for."""

import importlib.util
import os
import shutil

import pytest

from pynvmlx._cli import main
from pynvmlx._model.batches import InMemory
from pynvmlx._model.tables import Tables
from pynvmlx._report import html as pages

LAPTOP = {"width": 1366, "height": 768}
#: Of the timeline's canvas: the labels' width and the ruler's height.
LABELS_PX, RULER_PX = 232, 26
#: Each browser's programs, and how to start it with no background networking and no telemetry.
_BROWSERS = {
    "chromium": (
        ["chromium", "chromium-browser"],
        {
            "args": [
                "--disable-background-networking",
                "--disable-component-update",
                "--disable-quic",
            ]
        },
    ),
    "firefox": (
        ["firefox-esr", "firefox"],
        {
            # This channel drives an unpatched Firefox, through WebDriver BiDi.
            "channel": "moz-firefox",
            # Without this a release of Firefox ignores `services.settings.server`.
            "env": {**os.environ, "MOZ_REMOTE_SETTINGS_DEVTOOLS": "1"},
            "firefox_user_prefs": {
                "services.settings.server": "data:,#remote-settings-dummy/v1",
                "network.dns.disabled": True,
                "network.captive-portal-service.enabled": False,
                "browser.region.network.url": "",
                "dom.push.connection.enabled": False,
                "toolkit.telemetry.unified": False,
            },
        },
    ),
}


def pytest_configure(config):
    config.addinivalue_line("markers", "every_browser: runs in Firefox as well as in Chromium")


def pytest_generate_tests(metafunc):
    """Firefox is slow to drive, so it gets the tests of layout, input, drawing and browser APIs."""
    names = (
        list(_BROWSERS) if metafunc.definition.get_closest_marker("every_browser") else ["chromium"]
    )
    metafunc.parametrize("browser", names, indirect=True, scope="module")


@pytest.fixture(scope="module")
def browser(request):
    programs, options = _BROWSERS[request.param]
    path = next(filter(None, map(shutil.which, programs)), None)
    if not (path and importlib.util.find_spec("playwright")):
        give_up = pytest.fail if os.environ.get("PYNVMLX_REQUIRE_BROWSER") else pytest.skip
        give_up(f"the page's tests need {request.param} and playwright")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield getattr(playwright, request.param).launch(executable_path=path, **options)


@pytest.fixture
def opener(browser, tmp_path):
    """Opens tables, or a recording with flags. No page may log anything or make a request."""
    every = []

    def open_page(job, *flags, edit=None, address="", **options):
        path = tmp_path / f"page-{len(every)}.html"
        if isinstance(job, Tables):
            path.write_bytes(pages.render(InMemory(job), "job", start_s=0).html)
        else:
            assert main(["report", str(job), "--html", str(path), *flags]) == 0
        if edit:
            path.write_bytes(edit(path.read_bytes()))
        every.append((Opened(browser, path.as_uri() + address, **options), path))
        return every[-1][0]

    yield open_page
    for opened, _ in every:
        opened.page.close()
    for opened, path in every:
        assert opened.complaints == []
        assert set(opened.requests) <= {path.as_uri()}  # Firefox does not report a file.


class Opened:
    def __init__(self, browser, address, **options):
        self.page = page = browser.new_page(**{"viewport": LAPTOP} | options)
        page.set_default_timeout(60_000)
        self.complaints, self.requests = [], []
        page.on("console", self._note)
        page.on("pageerror", lambda error: self.complaints.append(error.stack))
        page.on("dialog", lambda dialog: self.complaints.append(dialog.message))
        page.on("request", lambda request: self.requests.append(request.url.split("#")[0]))
        page.goto(address)
        self._wait_until_open()

    def _wait_until_open(self):
        self.page.locator("#waiting").wait_for(state="detached")
        self.settle()

    def address(self):
        """From `#` on. The page writes it from a timer, which fires before this longer one."""
        return self.page.evaluate(
            "new Promise((done) => setTimeout(() => done(location.hash), 400))"
        )

    def reload(self):
        self.address()
        self.page.reload()
        self._wait_until_open()

    def _note(self, message):
        if "readback operations" not in message.text:  # It is the tests that read pixels.
            self.complaints.append(message.text)

    def settle(self):
        self.page.evaluate(
            "new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)))"
        )

    def view(self, name):
        self.page.click(f"nav a[href='#{name}']")
        found = self.page.locator(f"#{name}-view")
        found.wait_for()
        self.settle()
        return found

    def table(self, title):
        """Its rows as dictionaries of text, by their headers."""
        view = self.view("tables")
        view.get_by_role("button", name=title, exact=True).first.click()
        while (more := view.locator(".more")).count():
            more.click()
        return self.rows(view)

    def rows(self, view):
        header, *rows = view.locator("thead tr, tbody tr").evaluate_all(
            "(rows) => rows.map((row) => [...row.cells].map("
            "(cell) => (cell.querySelector('.named > div') ?? cell).textContent))"
        ) or [[]]
        return [dict(zip(header, row, strict=True)) for row in rows]

    def total(self, view):
        """The cells of the last row that are not empty, by their headers."""
        header, cells = (view.locator(tag).all_text_contents() for tag in ("th", "tfoot td"))
        return {title: text for title, text in zip(header, cells, strict=True) if text}

    def details(self):
        terms = (self.page.locator(f"aside {tag}").all_inner_texts() for tag in ("dt", "dd"))
        return dict(zip(*terms, strict=True))

    def shown(self):
        """The time that the timeline shows, in nanoseconds from the start."""
        self.settle()
        return tuple(map(float, self.page.get_attribute("canvas", "data-shown").split()))

    def at(self, time_ns, y):
        """The place of a time in the window, this far below the timeline's ruler."""
        (first, last), box = self.shown(), self.page.locator("canvas").bounding_box()
        x = LABELS_PX + (time_ns - first) / (last - first) * (box["width"] - LABELS_PX)
        return box["x"] + x, box["y"] + RULER_PX + y

    def drag(self, start, end):
        mouse = self.page.mouse
        mouse.move(*start)
        mouse.down()
        mouse.move(*end, steps=2)
        mouse.up()
        self.settle()

    def select(self, start_ns, end_ns):
        self.view("timeline")
        self.page.keyboard.press("0")
        self.drag(self.at(start_ns, -10), self.at(end_ns, -10))
