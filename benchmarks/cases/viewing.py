"""How large the HTML page is, and how fast it opens and redraws, in Chromium with no GPU."""

import collections
import importlib.util
import shutil
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
from data import large_recordings
from harness.timing import alternate, interval, show

from pynvmlx._cli import main

_MILLION = 1_000_000
_TIMELINE_IS_DRAWN = "canvas[data-shown]"

# A frame is timed from the key press to the pixels. Reading a pixel forces the drawing.
_FRAME = """async (key) => {
  const canvas = document.querySelector("canvas");
  await new Promise((done) => requestAnimationFrame(() => setTimeout(done)));
  let start;
  requestAnimationFrame(() => (start = performance.now()));
  const before = performance.now();
  dispatchEvent(new KeyboardEvent("keydown", { key }));
  const handling = performance.now() - before;
  await new Promise((done) => requestAnimationFrame(done));
  canvas.getContext("2d").getImageData(0, 0, 1, 1);
  return [handling + performance.now() - start, canvas.dataset.shown];
}"""


def _perfetto_seconds(path: Path, kernels: int) -> float:
    """Time only the loading, after Perfetto has started and the file has been read."""
    sys.path.append(str(Path(__file__).parents[2] / "tests"))
    data = path.read_bytes()
    with importlib.import_module("support.perfetto_judge").started() as processor:
        processor.query("select 1")
        start = time.perf_counter()
        processor.load(data)
        seconds = time.perf_counter() - start
        if processor.query("select count(*) from slice where category = 'kernel'") != [(kernels,)]:
            raise RuntimeError("Perfetto has lost kernels")
    return seconds


def _open(browser: Any, path: Path) -> tuple[Any, float]:
    """Open the page in a new tab with no cache, and time it until the timeline is drawn."""
    page = browser.new_page(viewport={"width": 1366, "height": 768})
    page.set_default_timeout(120_000)
    start = time.perf_counter()
    page.goto(f"{path.as_uri()}#timeline")
    page.wait_for_function("(drawn) => document.querySelector(drawn)", arg=_TIMELINE_IS_DRAWN)
    return page, time.perf_counter() - start


def _redraws(page: Any) -> None:
    """Time frames at each zoom level down to 50 ns, with a pan to either side."""
    start = time.perf_counter()
    page.get_by_role("button", name="Select what is shown").evaluate("(button) => button.click()")
    show("    tables of a span that holds everything, s", f"{time.perf_counter() - start:.2f}")
    frames: list[float] = []
    levels: set[int] = set()
    while len(levels) == len(frames) // 3:
        for key in "daw":
            milliseconds, shown = page.evaluate(_FRAME, key)
            frames.append(milliseconds)
        levels.add(round(np.ptp(list(map(float, shown.split())))))
    figures = f"{np.median(frames):.1f} in the median, and {max(frames):.1f} at most"
    show(f"    a frame at each of {len(levels)} zooms, ms", figures)


def _write(kernels: int, folder: Path) -> Path:
    trace = large_recordings.repeated(kernels)
    source, target = folder / f"{kernels}.pnx", folder / f"{kernels}.html"
    trace.save(source)
    start = time.perf_counter()
    if main(["report", str(source), "--html", str(target)]):
        raise RuntimeError("the page was not written")
    figures = f"{target.stat().st_size / 1e6:.2f} MB, in {time.perf_counter() - start:.1f} s"
    show(f"{kernels:,} kernels and {len(trace.ranges):,} ranges", figures)
    return target


def page() -> None:
    """Measure pages of a million kernels, of nearly the most that stay exact, and of 10**7."""
    if not (importlib.util.find_spec("playwright") and shutil.which("chromium")):
        show("the page", "left out, as it needs Playwright and Chromium")
        return
    playwright = importlib.import_module("playwright.sync_api")
    with tempfile.TemporaryDirectory() as folder, playwright.sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=shutil.which("chromium"))
        for kernels in _MILLION, 3 * _MILLION, 10 * _MILLION:
            path, seconds = _write(kernels, Path(folder)), collections.defaultdict(list)
            trace = path.with_suffix(".pftrace")
            if kernels == _MILLION:
                main(["export", str(path.with_suffix(".pnx")), "-o", str(trace)])
            for _, who in alternate([path, trace] if trace.exists() else [path], 5):
                if who == trace:
                    seconds[who].append(_perfetto_seconds(trace, kernels))
                else:
                    tab, taken = _open(browser, path)
                    seconds[who].append(taken)
                    tab.close()
            show("    opening, s", interval(seconds[path], form="{:.2f}"))
            if trace.exists():
                show("    loading in Perfetto, s", interval(seconds[trace], form="{:.2f}"))
                ratio = interval(seconds[path], over=seconds[trace], form="{:.2f}")
                show("    the first over the second", ratio)
            tab, _ = _open(browser, path)
            _redraws(tab)
            tab.close()
