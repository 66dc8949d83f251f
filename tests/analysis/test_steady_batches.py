"""Cutting a batch down to the judged part, which skips the rows of one that lies wholly inside."""

import itertools
import random

import numpy as np
import pytest
from support import loops
from support.loops import MS, CutAt
from support.made_up import EPOCH
from support.stepped import forward, in_range, job

from pynvmlx._analysis.steps.judged import Judged
from pynvmlx._analysis.steps.steady import launched_in, overlapping
from pynvmlx._analysis.summary.scan import Batch
from pynvmlx._analysis.work import Communication
from pynvmlx._model.arrays import NEVER


def batches_and_edges(seed):
    """The host is up to ten steps ahead of the GPU, and some kernels have no time of launch."""
    chance, program = random.Random(seed), loops.Program()
    for _ in range(60):
        in_range(program, "step", forward)
    tables = job(program)
    kernels = tables.rows["kernels"]
    kernels["launch_ns"] -= chance.randrange(60 * MS)
    kernels["launch_ns"][::7] = -1
    times = [EPOCH + chance.randrange(loops.S, program.now) for _ in range(34)]
    cut, kinds = CutAt(tables, times[4:]), Communication(tables.names)
    windows = itertools.pairwise([-NEVER, *cut.cuts([0]), NEVER])
    return [Batch(0, cut.of_process(0, w), w, w[1], kinds) for w in windows], sorted(times[:4])


def rows_of(batch, name):
    return batch.tables.rows[name].tolist()


def check(batch, cut, is_kept):
    for name in "kernels", "ranges":
        assert rows_of(cut, name) == [row.item() for row in batch.tables.rows[name] if is_kept(row)]
    assert cut.work.start_ns.tolist() == cut.tables.rows["kernels"]["start_ns"].tolist()


@pytest.mark.parametrize("seed", range(8))
def test_work_is_judged_by_when_it_was_launched(seed):
    batches, (a, b, c, d) = batches_and_edges(seed)

    def is_kept(row):
        has_launch = "launch_ns" in row.dtype.names and row["launch_ns"] >= 0
        time = row["launch_ns" if has_launch else "start_ns"]
        return a <= time < b or c <= time < d

    for batch in batches:
        check(batch, launched_in(batch, Judged.between(np.array([a, b, c, d]), (a, d))), is_kept)


@pytest.mark.parametrize("seed", range(8))
def test_findings_get_all_that_overlaps_their_window(seed):
    batches, (start, *_, end) = batches_and_edges(seed)
    for batch in batches:
        cut = overlapping(batch, (start, end))
        check(batch, cut, lambda row: row["start_ns"] < end and row["end_ns"] >= start)
