"""`pynvmlx.plot` and `Trace.plot`: what is drawn, and where."""

import io
import sys
from xml.etree import ElementTree

import numpy as np
import pytest
from support import children, made_up
from support.made_up import EPOCH, HOUR, NCCL, kernel, samples, span

import pynvmlx
from pynvmlx import Trace
from pynvmlx._model.tables import empty, sample_dtype

pyplot = pytest.importorskip("matplotlib.pyplot")

MS, SECOND = 10**6, 10**9
NAN = np.nan


@pytest.fixture(autouse=True)
def _no_window():
    pyplot.switch_backend("agg")
    yield
    pyplot.close("all")


def job(*names, seconds=1, **rows):
    rows.setdefault("processes", [made_up.process(end_ns=EPOCH + seconds * SECOND)])
    return made_up.job(*names, **rows)


def title(axes):
    return axes.get_title("left")


def legend(axes):
    return [text.get_text() for text in axes.get_legend().get_texts()] if axes.get_legend() else []


def lanes(axes):
    return [text.get_text() for text in axes.get_yticklabels()]


def boxes(axes):
    """For each colour of each lane, the starts and ends of its boxes, rounded to 10 ms."""
    return [
        [tuple(path.get_extents().intervalx.round(2)) for path in shape.get_paths()]
        for shape in axes.collections
    ]


def assert_points(line, x, y):
    np.testing.assert_allclose(line.get_xydata().T, [x, y])


def drawn_texts(figure):
    file = io.BytesIO()
    with pyplot.rc_context({"svg.fonttype": "none"}):
        figure.savefig(file, format="svg")
    return [text.text for text in ElementTree.fromstring(file.getvalue()).findall(".//{*}text")]


def test_metrics_of_one_gpu_share_panels_by_unit():
    rows = samples(
        [5, 6, 7],
        utilization_gpu=[0, 50, 100],
        memory_used=[2**29, 2**30, 2**31],
        utilization_memory=1,
        memory_free=7,
        power_draw=NAN,
        dram_read=3e9,
    )
    percent, memory, rate = pynvmlx.plot(rows).axes
    assert [(title(a), legend(a), a.get_ylabel()) for a in (percent, memory, rate)] == [
        ("", ["utilization_gpu", "utilization_memory"], "%"),
        ("memory_used", [], "GiB"),
        ("dram_read", [], "GB/s"),
    ]
    assert_points(percent.lines[0], [0, 1, 2], [0, 50, 100])
    assert_points(memory.lines[0], [0, 1, 2], [0.5, 1, 2])
    assert (rate.get_xlabel(), rate.get_xlim()) == ("Time (s)", (0, 2))


def test_each_gpu_has_a_line_of_one_colour_in_every_panel():
    rows = np.concatenate([samples([1, 0], n, power_draw=[n, 9], clocks_sm=5) for n in (2, 3)])
    power, clocks = pynvmlx.plot(rows).axes
    assert (title(power), legend(power)) == ("power_draw", ["GPU 2", "GPU 3"])
    assert_points(power.lines[1], [0, 1], [9, 3])
    first, second = ([line.get_color() for line in axes.lines] for axes in (power, clocks))
    assert first == second
    assert len(set(first)) == 2


def test_nan_and_missed_ticks_leave_gaps_and_a_lone_reading_is_a_dot():
    rows = samples([0, 1, 2, 3, 4, 9, 10, 11], power_draw=[1, 2, NAN, 4, np.inf, 6, 7, 8])
    (line,) = pynvmlx.plot(rows).axes[0].lines
    assert_points(line, [0, 1, NAN, 3, NAN, 9, 10, 11], [1, 2, NAN, 4, NAN, 6, 7, 8])
    assert (line.get_marker(), line.get_markevery()) == (".", [3])
    (line,) = pynvmlx.plot(samples([0, 1, 2, 7, 8], power_draw=1)).axes[0].lines
    assert_points(line, [0, 1, 2, NAN, 7, 8], [1, 1, 1, NAN, 1, 1])


def test_counters_cover_the_time_before_them_and_busy_the_time_after():
    (line,) = pynvmlx.plot(samples([0, 1], sm_active=[10, 20])).axes[0].lines
    assert_points(line, [-1, 0, 0, 1], [10, 10, 20, 20])
    rows = Trace(job(kernels=[kernel(0, 250 * MS)])).busy(hz=2)
    (line,) = pynvmlx.plot(rows, "busy").axes[0].lines
    assert_points(line, [0, 0.5, 0.5, 1], [50, 50, 0, 0])


@pytest.mark.parametrize("metrics", [["power.draw", "sm_active"], "power_draw, counters"])
def test_metrics_chooses_and_orders_the_panels(metrics):
    figure = pynvmlx.plot(samples([0, 1], sm_active=1, clocks_sm=2, power_draw=NAN), metrics)
    assert list(map(title, figure.axes)) == ["power_draw", "sm_active"]
    assert [text.get_text() for text in figure.axes[0].texts] == ["No readings"]


def test_of_very_many_columns_the_known_metrics_are_drawn():
    rows = samples([0, 1], power_draw=1, **{f"errors_{n}": 0 for n in range(12)})
    figure = pynvmlx.plot(rows)
    assert list(map(title, figure.axes)) == ["power_draw"]
    assert "1 of 13 metrics are shown. metrics= chooses others." in drawn_texts(figure)


def test_data_frame_is_taken_for_its_rows():
    frame = pytest.importorskip("pandas").DataFrame(samples([0, 1], power_draw=[3, 4]))
    assert_points(pynvmlx.plot(frame).axes[0].lines[0], [0, 1], [3, 4])


def test_million_readings_keep_their_peaks_and_gaps_and_return_on_zooming():
    rows = np.zeros(10**6, sample_dtype(["power_draw"]))
    rows["time_ns"], rows["power_draw"] = EPOCH + np.arange(10**6) * MS, 100
    rows["power_draw"][[123_456, 123_457, 999_998]] = 700, 3, 500
    rows["power_draw"][500_000:600_000] = NAN
    (axes,) = pynvmlx.plot(rows).axes
    x, y = axes.lines[0].get_data()
    assert len(x) < 7000
    assert np.unique(y[~np.isnan(y)]).tolist() == [3, 100, 500, 700]
    assert x[y == 700] == pytest.approx(123.456, abs=0.5)
    (gap,) = np.flatnonzero(np.isnan(x))
    assert x[[gap - 1, gap + 1]].tolist() == [499.999, 600]
    axes.set_xlim(123.4555, 123.4575)
    assert_points(axes.lines[0], [123.455, 123.456, 123.457, 123.458], [100, 700, 3, 100])


def test_trace_has_work_ranges_and_metrics_on_one_axis():
    tables = job(
        ["short", "void long<int>(float*)", "step", made_up.NAMES[NCCL]],
        devices=[made_up.device(0), made_up.device(1)],
        kernels=[
            kernel(0, 100 * MS, stream=7),
            kernel(200 * MS, 300 * MS, stream=7, name_id=1),
            kernel(600 * MS, 400 * MS, stream=9, name_id=NCCL),
        ],
        memcpys=[span(100 * MS, 100 * MS, device=0, stream=7)],
        ranges=[span(start * MS, 200 * MS, id=start, name_id=2) for start in (100, 500)],
        samples=np.concatenate([samples([0.25, 0.5], n, power_draw=70 + n) for n in (0, 1)]),
    )
    work, ranges, power = Trace(tables).plot().axes
    assert lanes(work) == ["GPU 0, stream 7", "GPU 0, stream 9"]
    assert legend(work) == ["long<int>", "short", "communication", "copies and memsets"]
    assert boxes(work) == [[(0.2, 0.5)], [(0, 0.1)], [(0.1, 0.2)], [(0.6, 1)]]
    assert (lanes(ranges), boxes(ranges)) == (["step"], [[(0.1, 0.3), (0.5, 0.7)]])
    (line,) = power.lines  # The other GPU had no work.
    assert_points(line, [0.25, 0.5], [70, 70])
    assert {axes.get_xlim() for axes in (work, ranges, power)} == {(0, 1)}
    assert len(Trace(tables).plot(metrics=[]).axes) == 2


def test_many_kernels_are_drawn_as_shares_and_a_lone_one_is_still_seen():
    tables = job(kernels=[kernel(stream=7)])
    rows = tables.rows["kernels"] = np.repeat(tables.rows["kernels"], 100_001)
    rows["start_ns"] = EPOCH + np.append(np.arange(100_000) * 4000, 901 * MS)
    rows["end_ns"] = rows["start_ns"] + 2000
    (axes,) = Trace(tables).plot().axes
    (metadata,) = axes.collections[0].get_paths()
    assert len(metadata.vertices) < 2500
    top = metadata.vertices[:1000:2]
    assert top[:200, 1] == pytest.approx([0.4] * 200)  # Half of a full lane.
    assert top[200:][top[200:, 1] > 0].tolist() == [pytest.approx([0.9, 0.16])]
    axes.set_xlim(1e-6, 39e-6)
    assert len(axes.collections[0].get_paths()) == 10


def test_what_is_left_out_is_said():
    tables = job(
        list("abcdefghij"),
        kernels=[kernel(n * MS, n + 1, stream=n, name_id=n % 10) for n in range(17)],
        ranges=[span(0, (n + 1) * MS, id=n, name_id=n) for n in range(10)],
    )
    work, ranges = Trace(tables).plot().axes
    assert (title(work), lanes(work)) == ("GPU work, all streams together", ["GPU 0"])
    assert legend(work) == [*"gfedc", "other kernels"]
    assert title(ranges) == "Ranges on the host (the 8 longest of 10 names)"
    assert lanes(ranges) == list("jihgfedc")


def test_cut_recording_shows_what_never_ended_and_its_losses():
    tables = job(
        kernels=[kernel(0, 300 * MS, stream=7)],
        unfinished=[{"process": 0, "device": 0, "stream": 7, "name_id": 1, "launch_ns": EPOCH}],
        ranges=[span(100 * MS, 0, id=0, name_id=2) | {"end_ns": -1}],
    )
    tables.losses.update(unfinished=1, cut_short=1)
    figure = Trace(tables).plot()
    work, ranges = figure.axes
    assert (legend(work), boxes(work)) == (["a", "unfinished"], [[(0, 0.3)], [(0.3, 1)]])
    assert boxes(ranges) == [[(0.1, 1)]]
    text = " ".join(drawn_texts(figure))
    assert "1 GPU operations had not finished" in text
    assert "1 of the processes got cut short" in text


def test_only_a_host_that_began_after_the_first_had_ended_starts_with_it():
    starts = {0: 0, 1: 5 * HOUR, 2: 500 * MS}
    tables = job(
        processes=[
            made_up.process(n, host=f"node{n}", start_ns=EPOCH + at, end_ns=EPOCH + at + SECOND)
            for n, at in starts.items()
        ],
        devices=[made_up.device(n, f"node{n}") for n in starts],
        kernels=[kernel(at + 100 * MS, 200 * MS, process=n, device=n) for n, at in starts.items()],
    )
    (axes,) = Trace(tables).plot().axes
    assert boxes(axes) == [[(0.1, 0.3)], [(0.1, 0.3)], [(0.6, 0.8)]]
    assert axes.get_xlim() == (0, 1.5)
    assert axes.get_xlabel() == "Time (s), with 1 of the hosts shifted to start with the first"


def test_recording_of_only_samples_has_only_panels():
    (axes,) = Trace(job(samples=samples([0.25, 0.5], power_draw=[1, 2]))).plot().axes
    assert_points(axes.lines[0], [0.25, 0.5], [1, 2])


def test_nothing_to_draw_is_said():
    for tables in job(), job(processes=[], devices=[]):
        assert "The trace holds no GPU work, ranges or readings" in drawn_texts(
            Trace(tables).plot()
        )
    for rows in samples([], power_draw=[]), samples([0, 1], power_draw=NAN):
        assert "No readings to plot" in drawn_texts(pynvmlx.plot(rows))
    assert "No readings" in drawn_texts(pynvmlx.plot(samples([], power_draw=[]), "power_draw"))


@pytest.mark.parametrize(
    ("name", "shown"),
    [
        *((name, name) for name in (r"$\frac{a$", "$x^2$", r"\$5", "_hidden", "</svg>&amp;")),
        ("\x1b[2J\n", r"\x1b[2J\n"),
    ],
)
def test_names_stay_text(name, shown):
    tables = job(
        [name],
        kernels=[kernel()],
        ranges=[span(0, 5, id=0, name_id=0)],
        samples=samples([0, 1], **{name: 1}),
    )
    assert drawn_texts(Trace(tables).plot()).count(shown) == 3


@pytest.mark.parametrize(
    ("rows", "metrics", "error", "message"),
    [
        ([1, 2], None, TypeError, "rows must be the rows of a Sampler.*not a list"),
        (Trace(made_up.job()), None, TypeError, r"A Trace has a plot\(\) of its own"),
        (np.zeros(3), None, ValueError, "with the integers time_ns and device"),
        (empty("kernels"), None, ValueError, "with the integers time_ns and device"),
        (samples([0], power_draw=1), "power_drew", ValueError, "power_drew"),
        (samples([0], power_draw=1), 5, TypeError, "metrics must be a name or a list of names"),
        (samples([0]), "power_draw", ValueError, "no metric was sampled"),
    ],
)
def test_wrong_arguments_open_no_figure(rows, metrics, error, message):
    with pytest.raises(error, match=message):
        pynvmlx.plot(rows, metrics)
    assert pyplot.get_fignums() == []


def test_without_matplotlib_the_error_names_the_cure(monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    with pytest.raises(ImportError, match="Plots need matplotlib: pip install matplotlib"):
        pynvmlx.plot(samples([0], power_draw=1))
    with pytest.raises(ImportError, match="Plots need matplotlib: pip install matplotlib"):
        Trace(job()).plot()


def test_real_recording_is_drawn():
    figure = pynvmlx.load(children.TESTS / "data/format-1/demo-h100.pnx").plot()
    assert legend(figure.axes[0]) == ["react", "smooth", "copies and memsets"]
    assert lanes(figure.axes[1]) == ["checkpoint", "step", "set up"]
    assert [axes.get_ylabel() for axes in figure.axes[2:]] == ["%", "MiB", "W", "°C", "MHz"]
    assert "utilization_gpu" in drawn_texts(figure)
