"""Estimate the counters of kernels that are too short to hold a whole sample.

What a sample counted is the sum of each kernel's rate times its time in the sample. Launches fall
on the samples' edges in ever different ways, so least squares can solve many samples for the rates.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pynvmlx._analysis.busy import overlap_ns
from pynvmlx._model.arrays import Integers
from pynvmlx._model.intervals import Spans

Floats = NDArray[np.float64]

#: This many samples are solved together, for the kernels that take the most time in them.
_BLOCK, _MOST_KERNELS = 4096, 512
#: With fewer samples of a kernel, a wrong rate could fit them all.
_MIN_SAMPLES = 20
#: A kernel is not as busy at its ends, and may do nothing for this long at each.
_EDGE_NS = 1500
#: The first and the last eighth and third of a launch may have rates of their own. That is looked
#: for in the kernels that take the most time.
_SHAPE_DIVISORS, _MOST_SHAPED = (8, 3), 64
#: Those parts explain only some of a kernel's unevenness.
_SHAPE_MARGIN = 1.5
#: How far apart the clocks of the counters and of the kernels may seem to be.
_SHIFT_NS = 4000
#: A rate is given if its error is at most this share of the counter's highest rate.
_MAX_ERROR = 0.1
#: The sizes that have a rate must be this share of a name's time, or they would misrepresent it.
_MIN_SHARE = 0.95
#: No counter reads this much, and sums of less cannot overflow.
_MAX_VALUE = 1e18


class Rates(NamedTuple):
    #: A name comes once for each size of its launches.
    name_ids: Integers
    #: Each of these has a row for each counter. Its time is 0 where a rate cannot be given.
    means: Floats
    errors: Floats
    known_ns: Floats


class _Design(NamedTuple):
    """Each has a row for each sample, and but for `shapes` a column for each kernel."""

    times: Floats
    #: The times within `_EDGE_NS` of the launches' starts, and of their ends.
    ends: list[Floats]
    #: How an offset between the clocks changes the times.
    slopes: Floats
    #: Ways to move a kernel's traffic within its launches.
    shapes: Floats


def _ridge_inverse(times: Floats) -> Floats:
    """One made-up sample of each column alone makes a wide error of what the others leave open."""
    return np.asarray(np.linalg.inv(times.T @ times + _EDGE_NS**2 * np.eye(times.shape[1])))


def _solve(design: _Design, amounts: Floats, highest: Floats) -> tuple[Floats, ...]:
    """Return the rates, their errors and the highest rates.

    The error is what the rate would be off by if every sample's misfit pushed it the same way, if
    each kernel did nothing at its ends, and if the clocks were as far apart and the kernels as
    uneven as the misfits suggest.
    """
    times, ends, slopes, shapes = design
    inverse = _ridge_inverse(times)
    weights, unknown = inverse @ times.T, _EDGE_NS**2 * np.abs(inverse).sum(axis=1)
    rates, totals = weights @ amounts, times.sum(axis=0).clip(1)
    # The share of each column's rate by which its idle ends would move each row's estimate.
    biases = np.sum([np.abs(np.diag(own.sum(axis=0) / totals) - weights @ own) for own in ends], 0)
    is_sharp = unknown + biases.diagonal() <= _MAX_ERROR
    highest = np.maximum(highest, rates[is_sharp].max(axis=0, initial=0))
    misfits, drifts = amounts - times @ rates, weights @ (slopes @ rates)
    visible = slopes @ rates - times @ drifts
    apart_ns = (misfits * visible).sum(axis=0) / (visible**2).sum(axis=0).clip(1e-9)
    absorbed = weights @ shapes
    unevenness = _ridge_inverse(left := shapes - times @ absorbed) @ (left.T @ misfits)
    errors = (
        np.abs(weights) @ np.abs(misfits) + np.abs(drifts * apart_ns) + np.c_[unknown] * highest
    )
    errors += np.maximum(biases @ np.abs(rates), _SHAPE_MARGIN * np.abs(absorbed @ unevenness))
    # A counter that stayed at 0 has no misfit, which says nothing of a kernel that is not sharp.
    return rates, np.where(np.c_[is_sharp] & (abs(apart_ns) <= _SHIFT_NS), errors, np.inf), highest


def _times_in(samples: Spans, kernels: Spans, columns: Integers, shift_ns: int) -> Floats:
    """Return how long the kernels of each column ran in each sample.

    Column 0 is the time between them, which has a rate too: other processes may use the GPU.
    """
    (starts, ends), width = (side + shift_ns for side in samples), int(columns.max()) + 1
    firsts = np.searchsorted(ends, kernels[0], "right")
    counts = (np.searchsorted(starts, kernels[1]) - firsts).clip(0)
    which = np.repeat(np.arange(len(counts)), counts)
    at = np.arange(len(which)) + (firsts - np.cumsum(counts) + counts)[which]
    lengths = np.minimum(kernels[1][which], ends[at]) - np.maximum(kernels[0][which], starts[at])
    sums = np.bincount(at * width + columns[which], lengths, len(starts) * width)
    times = sums.reshape(-1, width).astype(float)
    times[:, 0] = ends - starts - times[:, 1:].sum(axis=1)
    return times


def _design(samples: Spans, kernels: Spans, columns: Integers) -> _Design:
    times, earlier, later = (
        _times_in(samples, kernels, columns, shift) for shift in (0, -_SHIFT_NS, _SHIFT_NS)
    )
    (starts, ends), lengths = kernels, kernels[1] - kernels[0]

    def at_both_ends(part_ns: Integers) -> list[Floats]:
        parts = (starts, starts + part_ns), (ends - part_ns, ends)
        # Column 0 is the time between the kernels, which has no ends.
        return [
            _times_in(samples, part, columns, 0) * (np.arange(times.shape[1]) > 0) for part in parts
        ]

    shapes = [
        (part - times / divisor)[:, 1 : 1 + _MOST_SHAPED]
        for divisor in _SHAPE_DIVISORS
        for part in at_both_ends(lengths // divisor)
    ]
    edges = at_both_ends(np.minimum(_EDGE_NS, lengths // 2))
    return _Design(times, edges, (later - earlier) / (2 * _SHIFT_NS), np.hstack(shapes))


def _are_plain(samples: Spans, kernels: Spans, copies: Spans) -> NDArray[np.bool_]:
    """Kernels that run at once slow each other, and a copy moves bytes that are no kernel's."""
    starts, ends = np.sort(kernels[0])[1:], np.sort(kernels[1])[:-1]
    shared_ns = overlap_ns((starts[starts < ends], ends[starts < ends]), *samples)
    has_kernel = overlap_ns(kernels, samples[0] - _SHIFT_NS, samples[1] + _SHIFT_NS) > 0
    return np.asarray(has_kernel & (shared_ns <= _EDGE_NS) & (overlap_ns(copies, *samples) == 0))


def _of_block(
    samples: Spans, values: Floats, name_ids: Integers, kernels: Spans, copies: Spans
) -> Rates:
    # A launch that takes twice as long has other data, and so may have another rate.
    lengths = kernels[1] - kernels[0]
    keys, which = np.unique(name_ids * np.int64(64) + np.frexp(lengths)[1], return_inverse=True)
    chosen = np.argsort(-np.bincount(which, lengths), kind="stable")[:_MOST_KERNELS]
    columns = np.zeros(len(keys), np.int64)
    columns[chosen] = 1 + np.arange(len(chosen))
    is_read = np.abs(values) < _MAX_VALUE
    is_counted = is_read.any(axis=1)
    is_used = _are_plain(samples, kernels, copies) & is_read[is_counted].all(axis=0)
    is_used &= (
        overlap_ns((kernels[0][rest := columns[which] == 0], kernels[1][rest]), *samples) == 0
    )
    samples = samples[0][is_used], samples[1][is_used]
    values = np.where(is_read, values, 0)[:, is_used]
    design = _design(samples, kernels, columns[which])
    times, amounts = design.times, values * (samples[1] - samples[0])
    # One wild reading must not excuse errors of its own size.
    highest = np.quantile(np.pad(values, [(0, 0), (1, 0)]), 0.99, axis=1)
    means, errors, highest = _solve(design, amounts.T, highest)
    is_given = (errors <= _MAX_ERROR * highest) & is_counted
    is_given &= np.c_[np.count_nonzero(times, axis=0) >= _MIN_SAMPLES]
    names, own_ns = np.append(-1, keys[chosen] // 64), np.c_[times.sum(axis=0)]
    is_alike = np.equal.outer(names, names)
    is_given &= is_alike @ (own_ns * is_given) >= _MIN_SHARE * (is_alike @ own_ns)
    figures = np.where(is_given, np.broadcast_arrays(means, errors, own_ns), 0)
    return Rates(names[1:], *figures[:, 1:].transpose(0, 2, 1))


def rates(
    samples: Spans, values: Floats, name_ids: Integers, kernels: Spans, copies: Spans
) -> Iterator[Rates]:
    """Yield the rates in each block of one GPU's samples. The kernels are in order of start."""
    starts, ends = kernels
    reach = np.maximum.accumulate(ends)
    # Outside these samples, the kernels of other batches may have run.
    first, end = np.searchsorted(samples[0], starts[0]), np.searchsorted(samples[1], starts[-1])
    for block in range(first // _BLOCK * _BLOCK, end, _BLOCK):
        part = slice(max(block, first), min(block + _BLOCK, end))
        if part.stop - part.start < _MIN_SAMPLES:
            continue
        own = samples[0][part], samples[1][part]
        near = slice(np.searchsorted(reach, own[0][0]), np.searchsorted(starts, own[1][-1]))
        if near.start < near.stop:
            yield _of_block(
                own, values[:, part], name_ids[near], (starts[near], ends[near]), copies
            )
