"""A job as one HTML file that needs no server and makes no request. docs/page.md describes it."""

import html
from typing import NamedTuple

import pynvmlx
from pynvmlx._base.formatting import printable
from pynvmlx._model.batches import Batches
from pynvmlx._report.html import contents, packing, web


class Page(NamedTuple):
    html: bytes
    #: Warnings about what the recording lost, and what the page leaves out.
    remarks: list[str]


def render(
    batches: Batches, title: str, *, libraries: bool = False, start_s: float | None = None
) -> Page:
    """Make the page. `start_s` is the `--start` value of the batches' first moment, if known."""
    data = contents.gather(batches, libraries=libraries)
    data |= {"title": title, "version": pynvmlx.__version__, "start_s": start_s}
    remarks = list(data["losses"])
    if data["timeline"]["step_ns"]:
        remarks.append(
            f"There are more than {contents.MAX_EVENTS:,} events, so the timeline is downsampled. "
            "The totals are exact. --start, --end and --ranks choose a part to see in full."
        )
    return Page(web.document(html.escape(printable(title)), packing.pack(data)).encode(), remarks)
