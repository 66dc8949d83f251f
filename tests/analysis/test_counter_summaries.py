"""The counters' means by kernel and by range, on made-up tables."""

import random

import numpy as np
import pytest
from support import made_up
from support.made_up import EPOCH, kernel, span

from pynvmlx import Trace
from pynvmlx._analysis.summary.job import summarize
from pynvmlx._model.batches import InMemory

pytestmark = pytest.mark.simulated
NAN = pytest.approx(np.nan, nan_ok=True)


def counters(values, times=None, device=0):
    """A sample for each 10 ns, from the epoch on."""
    times = [10 * (n + 1) for n in range(len(values))] if times is None else times
    return made_up.samples([t / 1e9 for t in times], device, sm_active=values, power_draw=1)


def means(tables, by="kernel"):
    rows = Trace(tables).summary(by)
    assert "power_draw" not in rows.dtype.names
    (reported,) = summarize(InMemory(tables), by).tables.values()
    found, again = (
        {name: tuple(rest) for name, *rest in each[["name", "sm_active", "sampled_ns"]].tolist()}
        for each in (rows, reported)
    )
    np.testing.assert_equal(found, again)
    return found


def test_only_whole_samples_count_and_a_short_kernel_is_nan():
    kernels = [kernel(5, 30), kernel(41, 28, name_id=1)]
    tables = made_up.job(kernels=kernels, samples=counters([1, 20, 40, 1, 1, 7, 1]))
    assert means(tables) == {"a": (30, 20), "b": (NAN, 0)}


def test_sample_that_two_kernels_share_is_neither_s():
    kernels = [kernel(0, 50), kernel(25, 10, name_id=1), kernel(60, 30, name_id=2)]
    kernels.append(kernel(65, 10, name_id=1))
    tables = made_up.job(kernels=kernels, samples=counters([10, 10, 99, 99, 40, 0, 9, 9, 9]))
    assert means(tables) == {"a": (20, 30), "b": (NAN, 0), "c": (NAN, 0)}


def test_row_after_a_gap_stands_for_one_period_only():
    samples = counters([10, 10, 10, 70, 70], times=[10, 20, 30, 1000, 1010])
    assert means(made_up.job(kernels=[kernel(0, 1010)], samples=samples)) == {"a": (34, 50)}


def test_each_gpus_kernels_get_its_own_samples():
    samples = np.concatenate([counters([10, 10]), counters([np.nan, 30, 50], device=1)])
    tables = made_up.job(
        kernels=[kernel(0, 20), kernel(0, 30, name_id=1, device=1), kernel(name_id=2, device=2)],
        devices=[made_up.device(n) for n in range(3)],
        samples=samples[np.argsort(samples["time_ns"])],
    )
    assert means(tables) == {"a": (10, 20), "b": (40, 20), "c": (NAN, 0)}


def test_range_spans_its_work_with_the_gaps_and_counts_a_sample_once():
    ranges = [span(0, 9, id=1, name_id=0), span(1, 7, id=2, parent=1, name_id=0)]
    ranges.append(span(2, 1, id=3, parent=2, name_id=1))
    kernels = [
        kernel(10, 2, range_id=3, launch_ns=EPOCH + 2, name_id=2),
        kernel(48, 2, range_id=2, launch_ns=EPOCH + 5, name_id=2),
        kernel(58, 2, range_id=1, launch_ns=EPOCH + 9, name_id=2),
    ]
    tables = made_up.job(kernels=kernels, ranges=ranges, samples=counters([99, 20, 0, 0, 20, 60]))
    assert means(tables, "range") == {"a": (20, 50), "b": (NAN, 0)}


def test_without_counters_the_columns_are_as_ever():
    tables = made_up.job(kernels=[kernel()], samples=made_up.samples([0], power_draw=[1]))
    assert Trace(tables).summary().dtype.names[-1] == "share"
    assert len(Trace(tables).summary("cuda-line")) == 0


@pytest.mark.parametrize("seed", range(25))
def test_kernels_agree_with_a_plain_loop(seed):
    chance = random.Random(seed)
    values = [chance.uniform(0, 100) for _ in range(100)]
    spans = [
        (chance.randrange(900), chance.randrange(1, 120), chance.randrange(3)) for _ in range(9)
    ]
    expected = {made_up.NAMES[name]: [] for *_, name in spans}
    for start, length, name in spans:
        own = [
            value
            for n, value in enumerate(values)
            if start <= 10 * n <= start + length - 10
            and sum(s < 10 * n + 10 and s + d > 10 * n for s, d, _ in spans) == 1
        ]
        expected[made_up.NAMES[name]] += own * (len(own) >= 2)
    kernels = [kernel(start, length, name_id=name) for start, length, name in spans]
    assert means(made_up.job(kernels=kernels, samples=counters(values))) == {
        name: (pytest.approx(np.mean(own)) if own else NAN, 10 * len(own))
        for name, own in expected.items()
    }
