"""Rows of the report that stand for more than a name: failed calls, and families of ranges."""

import numpy as np
import pytest
from support import made_up
from support.loops import CutAt
from support.made_up import EPOCH

from pynvmlx import Trace
from pynvmlx._analysis.summary.job import summarize
from pynvmlx._model.batches import InMemory
from pynvmlx._report import prose


def test_failed_calls_are_counted_and_failed_launches_lead_the_report():
    statuses = {
        "cudaLaunchKernel": [0, 9, 1, 9, 0],
        "cudaMalloc": [2, 0],
        "cudaGetLastError": [9, 0],
        "cudaEventQuery": [600, 600, 700],
        "cudaFree": [-1],
    }
    calls = [
        made_up.span(at, 1, name_id=name_id, status=status)
        for name_id, own in enumerate(statuses.values())
        for at, status in enumerate(own)
    ]
    tables = made_up.job(list(statuses), api=calls)
    summary = summarize(CutAt(tables, [EPOCH + 2]))
    for rows in summary.tables["api"], Trace(tables).summary("api"):
        assert sorted(rows[["name", "count", "failed", "error"]].tolist()) == [
            ("cudaEventQuery", 3, 1, 700),
            ("cudaFree", 1, -1, -1),
            ("cudaGetLastError", 2, 0, -1),
            ("cudaLaunchKernel", 5, 3, 9),
            ("cudaMalloc", 2, 1, 2),
        ]
    expected = "CUDA calls failed: cudaLaunchKernel 3 of 5 times (error 9, invalid configuration)."
    assert list(prose.head(summary))[-1] == expected


def one_after_another(names):
    different = list(dict.fromkeys(names))
    ranges = [
        made_up.span(20 * n, n + 1, id=n, name_id=different.index(name))
        for n, name in enumerate(names)
    ]
    return made_up.job(different, ranges=ranges)


LAYERS = [f"layer {n}" for n in range(10)]


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (
            ["bwd, op_id = 25", "bwd, op_id = 166", "fwd, op_id = 1"],
            {"bwd": 2, "fwd, op_id = 1": 1},
        ),
        (
            [
                "aten::t, seq = 6, op_id = 7, sizes = [[4, 4]], input_op_ids = [(18,0), (0,-1)]",
                "aten::t, op_id = 9, sizes = [[4, 4]], input_op_ids = [(32,0), (0,-1)]",
            ],
            {"aten::t, sizes = [[4, 4]]": 2},
        ),
        (["M:#program_id=1#", "M:#program_id=2#"], {"M:#program_id=*#": 2}),
        ([f"step {n}" for n in range(10)], {"step *": 10}),
        (LAYERS[:9], dict.fromkeys(LAYERS[:9], 1)),
        (LAYERS * 2, dict.fromkeys(LAYERS, 2)),
    ],
)
def test_ranges_that_differ_only_by_an_id_share_a_row(names, expected):
    tables = one_after_another(names)
    summary = summarize(InMemory(tables))
    for rows in summary.tables["ranges"], Trace(tables).summary("range"):
        assert dict(rows[["name", "count"]].tolist()) == expected
    assert tables.names[tables.rows["ranges"]["name_id"]].tolist() == names


def test_merged_row_has_an_exact_median_and_counts_nested_work_once():
    tables = made_up.job(
        [f"aten::sum, op_id = {n}" for n in range(3)],
        ranges=[
            made_up.span(n, ns, id=n, parent=n - 1, name_id=n) for n, ns in enumerate([90, 20, 7])
        ],
        kernels=[made_up.kernel(5, 100, range_id=2, launch_ns=EPOCH + 3)],
    )
    rows = summarize(InMemory(tables), "range").tables["ranges"]
    assert rows[["wall_median_ns", "total_ns", "launches"]].tolist() == [(20, 100, 1)]


class CutWithOwners(CutAt):
    """As in a recording, a batch knows the ranges of other batches."""

    def of_process(self, process, window):
        every = InMemory.of_process(self, process).rows["ranges"]
        batch = super().of_process(process, window)
        batch.other_ranges = every[~np.isin(every["id"], batch.rows["ranges"]["id"])]
        return batch


@pytest.mark.parametrize("cuts", [[], [25], [5, 150, 1050, 2500]], ids=str)
def test_range_has_the_gpu_time_of_each_call_also_if_that_is_in_later_batches(cuts):
    tables = made_up.job(
        ["step"],
        ranges=[made_up.span(10 * n, 2 + n, id=n, name_id=0) for n in range(3)],
        kernels=[
            made_up.kernel(1000 * n + at, ns, range_id=n, launch_ns=EPOCH + 10 * n + 1)
            for n, ns in enumerate([10, 20, 60])
            for at in (2, 100)
        ],
    )
    (row,) = summarize(CutWithOwners(tables, [EPOCH + at for at in cuts]), "range").tables["ranges"]
    names = ["mean_ns", "median_ns", "min_ns", "max_ns"]
    assert row[["total_ns", *names]].tolist() == (180, 60, 40, 20, 120)
    assert row[["wall_ns", *(f"wall_{name}" for name in names)]].tolist() == (9, 3, 3, 2, 4)
    np.testing.assert_equal(row.tolist(), Trace(tables).summary("range")[0].tolist())
