"""Draw charts and panels on one time axis, and redraw them from their rows on zoom or pan."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib import pyplot
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator

from pynvmlx._analysis import downsampling
from pynvmlx._analysis.downsampling import Floats
from pynvmlx._report.plots.lanes import COLOURS, Chart, Lane
from pynvmlx._report.plots.panels import Panel

#: Redraws for a new start and end time, in seconds.
Redraw = Callable[[float, float], None]

# These sizes are in inches.
_WIDTH, _PANEL, _LANE, _MAX_CHART, _LINE = 8.0, 0.85, 0.24, 4.0, 0.2
_LINE_COLUMNS, _LANE_COLUMNS = 1500, 500
#: Fractions of a lane's height: the height of a full bar, and the minimum height of any bar.
_FILLED, _MIN_BAR = 0.8, 0.2
_MAX_BOXES, _FEW_LANES = 250, 4
_LINE_COLOURS = (*COLOURS, "#5d3a9b", "#303030")
_LEGEND_LETTERS = 90
#: Names may hold `$`, `_` or `\`, which must not be parsed as TeX.
_PLAIN = {"parse_math": False, "usetex": False, "fontsize": "small"}


class _ShownOnce(Figure):  # type: ignore[misc]
    def _repr_mimebundle_(self, **_: Any) -> dict[str, Any]:
        """Close the figure, since a notebook shows a cell's value and also every open figure."""
        if "inline" in matplotlib.get_backend():
            pyplot.close(self)
        return {}


def _boxes(left: Any, right: Any, bottom: Any, top: Any) -> Floats:
    corners = np.broadcast_arrays(left, bottom, left, top, right, top, right, bottom)
    return np.stack(corners, axis=1).reshape(-1, 4, 2)


def _draw_boxes(lane: Lane, floor: int, first: float, last: float) -> Iterator[Floats]:
    min_width = (last - first) / _LANE_COLUMNS / 2
    for spans in lane.parts.values():
        starts, ends = spans.within(first, last)
        # Leave a thin gap between neighbouring boxes that are wide enough.
        right = np.where(
            ends - starts > 8 * min_width, ends - min_width, np.maximum(ends, starts + min_width)
        )
        yield _boxes(starts / 1e9, right / 1e9, floor, floor + _FILLED)


def _draw_bars(lane: Lane, floor: int, first: float, last: float) -> Iterator[Floats]:
    """Draw stacked bars, each as high as the busy fraction of its column of pixels."""
    edges = np.linspace(first, last, _LANE_COLUMNS + 1)
    shares = np.stack([spans.shares(edges) for spans in lane.parts.values()])
    sums = shares.sum(axis=0)
    heights = np.maximum(lane.whole.shares(edges), _MIN_BAR) * _FILLED
    tops = floor + np.cumsum(shares, axis=0) * heights / np.where(sums > 0, sums, 1)
    x, below = np.repeat(edges / 1e9, 2)[1:-1], np.full(2 * _LANE_COLUMNS, float(floor))
    for top in np.repeat(tops, 2, axis=1):
        yield np.stack([np.append(x, x[::-1]), np.append(top, below[::-1])], axis=1)[None]
        below = top


def _legend_columns(labels: Sequence[str]) -> int:
    if sum(len(label) + 6 for label in labels) <= _LEGEND_LETTERS:
        return max(len(labels), 1)
    return max(_LEGEND_LETTERS // (max(map(len, labels)) + 6), 1)


def _legend_rows(labels: Sequence[str]) -> int:
    return math.ceil(len(labels) / _legend_columns(labels))


def _heading(axes: Axes, title: str, handles: Sequence[Any], labels: Sequence[str]) -> None:
    """Put the title and the legend above the axes, where they hide no data."""
    is_beside = len(title) + sum(len(label) + 6 for label in labels) < _LEGEND_LETTERS - 10
    if labels:
        is_right = is_beside and bool(title)
        legend = axes.legend(
            handles,
            ["?"] * len(labels),  # matplotlib skips labels that start with an underscore.
            loc="lower right" if is_right else "lower left",
            bbox_to_anchor=(int(is_right), 1),
            ncols=_legend_columns(labels),
            frameon=False,
            fontsize="small",
            borderpad=0,
            borderaxespad=0.2,
            handlelength=1.2,
            handletextpad=0.5,
            columnspacing=1.2,
            labelspacing=0.3,
        )
        for text, label in zip(legend.get_texts(), labels, strict=True):
            text.set(text=label, **_PLAIN)
    lines = 0 if is_beside else _legend_rows(labels)
    axes.set_title(title, loc="left", pad=4 + 1.15 * lines * pyplot.rcParams["font.size"], **_PLAIN)


def _height(chart: Chart) -> float:
    """If there are few lanes of work, make them taller, so that stacked colours are visible."""
    lanes = len(chart.lanes) + 1 - _FILLED
    is_roomy = chart.legend and len(chart.lanes) <= _FEW_LANES
    return min(_LANE * lanes * (1.7 if is_roomy else 1), _MAX_CHART)


def _chart(axes: Axes, chart: Chart) -> Redraw:
    floors = range(len(chart.lanes))[::-1]
    shapes = [
        [PolyCollection([], facecolors=colour, linewidths=0, snap=False) for colour in lane.parts]
        for lane in chart.lanes
    ]
    for shape in itertools.chain(*shapes):
        axes.add_collection(shape, autolim=False)
    stride = math.ceil(len(floors) * _LANE * 0.7 / _MAX_CHART)
    labels = [lane.label for lane in chart.lanes]
    axes.set_yticks([floor + _FILLED / 2 for floor in floors][::stride], labels[::stride], **_PLAIN)
    axes.set_ylim(_FILLED - 1, len(floors))
    axes.tick_params(axis="y", length=0)
    axes.spines["left"].set_visible(False)
    handles = [Patch(facecolor=colour) for colour in chart.legend]
    _heading(axes, chart.title, handles, list(chart.legend.values()))

    def redraw(first: float, last: float) -> None:
        view = first * 1e9, last * 1e9
        for lane, floor, own in zip(chart.lanes, floors, shapes, strict=True):
            is_few = len(lane.whole.within(*view)[0]) <= _MAX_BOXES
            polygons = (_draw_boxes if is_few else _draw_bars)(lane, floor, *view)
            for shape, vertices in zip(own, polygons, strict=True):
                shape.set_verts(vertices)

    return redraw


def _panel(axes: Axes, panel: Panel, *, with_legend: bool) -> Redraw:
    has_many_gpus = len(panel.curves) > len(_LINE_COLOURS)
    style = {"linewidth": 0.6, "alpha": 0.5} if has_many_gpus else {"linewidth": 1}
    lines = []
    for curve in panel.curves:
        colour = _LINE_COLOURS[0 if has_many_gpus else curve.colour]
        lines += axes.plot([], [], color=colour, label=curve.label, markersize=3, **style)
    axes.set_ylabel(panel.unit, **_PLAIN)
    axes.grid(axis="y", linewidth=0.5, alpha=0.4)
    if math.isnan(panel.high):
        _show_message(axes, "No readings")
    else:
        low = panel.low - 2 if panel.unit == "°C" else min(panel.low, 0)
        high = max(panel.high, 100 if panel.unit == "%" else low)
        room = (high - low) or 1
        axes.set_ylim(low - 0.03 * room, low + 1.08 * room)
        axes.yaxis.set_major_locator(MaxNLocator(3, steps=[1, 2, 5, 10], integer=room > 2))
    labels = [c.label + " (no readings)" * (not len(c.readings)) for c in panel.curves]
    if has_many_gpus:
        _heading(axes, panel.title, lines[:1], [f"each of {len(lines):,} GPUs"])
    else:
        has_empty_curve = any(not len(curve.readings) for curve in panel.curves)
        _heading(
            axes, panel.title, lines, labels * (len(lines) > 1 and (with_legend or has_empty_curve))
        )

    def redraw(first: float, last: float) -> None:
        for line, curve in zip(lines, panel.curves, strict=True):
            x, y = curve.readings.line(first, last, _LINE_COLUMNS)
            alone = downsampling.alone(x)
            line.set(data=(x, y / panel.size), marker="." if alone else "", markevery=alone or None)

    return redraw


def _show_message(axes: Axes, text: str) -> None:
    axes.text(0.5, 0.5, text, ha="center", va="center", transform=axes.transAxes, **_PLAIN)
    axes.set_yticks([])


def _redraw_on_zoom(all_axes: Sequence[Axes], redraws: Sequence[Redraw]) -> None:
    drawn: list[float] = []

    def on_change(axes: Axes) -> None:
        if (view := sorted(axes.get_xlim())) != drawn:
            drawn[:] = view
            for redraw in redraws:
                redraw(*view)

    for axes in all_axes:
        axes.callbacks.connect("xlim_changed", on_change)


def figure(
    charts: Sequence[Chart],
    panels: Sequence[Panel],
    *,
    length_s: float = 0,
    empty: str,
    time_label: str = "Time (s)",
    notes: Sequence[str] = (),
) -> Figure:
    """The time axis covers all the data, and at least 0 to `length_s`."""
    heights = [_height(chart) for chart in charts]
    heights += [_PANEL] * (len(panels) if charts or panels else 1)
    if len(heights) == 1 and panels:
        heights = [2 * _PANEL]
    legends = sum(_legend_rows(list(chart.legend.values())) for chart in charts)
    height = sum(heights) + _LINE * (1.5 * len(heights) + legends + 2 + len(notes))
    drawn = pyplot.figure(figsize=(_WIDTH, height), layout="constrained", FigureClass=_ShownOnce)
    all_axes = drawn.subplots(len(heights), sharex=True, squeeze=False, height_ratios=heights)[:, 0]
    for axes in all_axes:
        axes.spines[["top", "right"]].set_visible(False)
        axes.tick_params(labelsize="small")
        axes.ticklabel_format(useOffset=False)
    redraws = [_chart(axes, chart) for axes, chart in zip(all_axes, charts, strict=False)]
    for axes, panel in zip(all_axes[len(charts) :], panels, strict=False):
        # The GPUs have the same colours in every panel, so one legend is enough.
        redraws.append(_panel(axes, panel, with_legend=panel is panels[0] or not panel.title))
    if not redraws:
        _show_message(all_axes[0], empty)
    all_axes[-1].set_xlabel(time_label, **_PLAIN)
    if notes:
        drawn.supxlabel("\n".join(notes), x=0.99, ha="right", wrap=True, **_PLAIN)
    drawn.align_ylabels(all_axes[len(charts) :])
    _redraw_on_zoom(all_axes, redraws)
    spans = [(0, length_s), *(chart.span for chart in charts)]
    spans += [c.readings.span for panel in panels for c in panel.curves if len(c.readings)]
    first, last = min(first for first, _ in spans), max(last for _, last in spans)
    all_axes[0].set_xlim((first, last) if first < last else (first - 0.5, first + 0.5))
    return drawn
