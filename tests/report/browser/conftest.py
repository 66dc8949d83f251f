"""Pages in the Chromium and the Firefox that are installed, with all that they log or ask for."""

import contextlib
import importlib.util
import os
import shutil
import warnings
from pathlib import Path

import pytest

from pynvmlx import LossWarning
from pynvmlx._cli import main
from pynvmlx._model.batches import InMemory
from pynvmlx._model.tables import Tables
from pynvmlx._report.html import render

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
                "--disable-gpu",  # Without a GPU it would be emulated, at twice the cost.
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

_SETTLE = "new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)))"
# Scroll events arrive with the next frame, so wait for that before hiding the current view.
_SHOW = """(async (name) => {
    await new Promise(requestAnimationFrame);
    const tab = document.querySelector(`nav a[href='#${name}']`);
    tab.focus();
    tab.click();
})"""
_CELLS = """(view) => [...view.querySelectorAll("thead tr, tbody tr")].map((row) =>
    [...row.cells].map((cell) => (cell.querySelector(".named > div") ?? cell).textContent))"""


def _by_header(cells):
    header, *rows = cells or [[]]
    return [dict(zip(header, row, strict=True)) for row in rows]


def pytest_configure(config):
    config.addinivalue_line("markers", "every_browser: runs in Firefox as well as in Chromium")


def pytest_generate_tests(metafunc):
    """Firefox is slow to drive, so it gets the tests of layout, input, drawing and browser APIs."""
    names = (
        list(_BROWSERS) if metafunc.definition.get_closest_marker("every_browser") else ["chromium"]
    )
    metafunc.parametrize("browser", names, indirect=True)


class _Browser:
    """Starting a browser or a tab costs more than most tests do, so both are used again."""

    def __init__(self, launched):
        self._launched, self._idle = launched, []

    def take_tab(self, **options):
        if self._idle and not options:
            return self._idle.pop()
        return self._launched.new_page(**{"viewport": LAPTOP} | options)

    def give_back(self, page):
        page.evaluate("localStorage.clear()")
        page.mouse.move(0, 0)
        page.set_viewport_size(LAPTOP)
        self._idle.append(page)


_running = {}
_cleanup = contextlib.ExitStack()


@pytest.hookimpl(trylast=True)
def pytest_runtest_teardown(nextitem):
    """Playwright holds the thread's event loop, so it must stop before tests elsewhere run."""
    if nextitem is None or nextitem.path.parent != Path(__file__).parent:
        _running.clear()
        _cleanup.close()


@pytest.fixture
def browser(request):
    name = request.param
    programs, options = _BROWSERS[name]
    path = next(filter(None, map(shutil.which, programs)), None)
    if not (path and importlib.util.find_spec("playwright")):
        give_up = pytest.fail if os.environ.get("PYNVMLX_REQUIRE_BROWSER") else pytest.skip
        give_up(f"the page's tests need {name} and playwright")
    from playwright.sync_api import sync_playwright

    if not _running:
        _running["playwright"] = _cleanup.enter_context(sync_playwright())
    if name not in _running:
        launcher = getattr(_running["playwright"], name)
        _running[name] = _Browser(launcher.launch(executable_path=path, **options))
    return _running[name]


@pytest.fixture
def opener(browser, tmp_path):
    """Opens tables, or a recording with flags. No page may log anything or make a request."""
    every = []

    def open_page(job, *flags, edit=None, address="", **options):
        path = tmp_path / f"page-{len(every)}.html"
        if isinstance(job, Tables):
            path.write_bytes(render(InMemory(job), "job", start_s=0).html)
        else:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore", LossWarning)
                assert main(["report", str(job), "--html", str(path), *flags]) == 0
        if edit:
            path.write_bytes(edit(path.read_bytes()))
        every.append((Opened(browser, path.as_uri() + address, **options), path))
        return every[-1][0]

    yield open_page
    for opened, _ in every:
        opened.close()
    for opened, path in every:
        assert opened.complaints == []
        assert set(opened.requests) <= {path.as_uri()}  # Firefox does not report a file.


class Opened:
    def __init__(self, browser, address, **options):
        self._browser, self._is_reusable = browser, not options
        self.page = page = browser.take_tab(**options)
        page.set_default_timeout(60_000)
        self.complaints, self.requests = [], []
        self._listeners = {
            "console": self._note,
            "pageerror": lambda error: self.complaints.append(error.stack),
            "dialog": lambda dialog: self.complaints.append(dialog.message),
            "request": lambda request: self.requests.append(request.url.split("#")[0]),
        }
        for listener in self._listeners.items():
            page.on(*listener)
        page.goto(address)
        self._wait_until_open()

    def close(self):
        if not self._is_reusable:
            self.page.close()
            return
        self._browser.give_back(self.page)
        for listener in self._listeners.items():
            self.page.remove_listener(*listener)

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
        self.page.evaluate(_SETTLE)

    def view(self, name):
        """Clicks by script are far cheaper. The tests of input use the real mouse."""
        self.page.evaluate(f"{_SHOW}({name!r}).then(() => {_SETTLE})")
        return self.page.locator(f"#{name}-view")

    def table(self, title):
        """Its rows as dictionaries of text, by their headers."""
        script = f"""async (title) => {{
            await {_SHOW}("tables");
            const view = document.querySelector("#tables-view");
            [...view.querySelectorAll(".bar button")].find((b) => b.textContent === title).click();
            while (view.querySelector(".more")) view.querySelector(".more").click();
            return ({_CELLS})(view);
        }}"""
        return _by_header(self.page.evaluate(script, title))

    def rows(self, view):
        return _by_header(view.evaluate(_CELLS))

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
