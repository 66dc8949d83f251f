"""Assign the slices of one track to lanes, so that no two in a lane partly overlap.

Perfetto ends whichever slice began last on a track, so a partial overlap would silently swap two
ends. It draws lanes that have one name as one track.
"""

import heapq
from collections.abc import Iterable, Iterator

import numpy as np

from pynvmlx._model.arrays import Integers

# Past a depth of a few hundred Perfetto loses track of which slice ends, and reports no error.
_MAX_DEPTH = 200


def _lanes(spans: Iterable[tuple[int, int]], nests: bool) -> Iterator[int]:
    parents: list[tuple[int, int, int]] = []  # A stack of (end, lane, depth), in order of start.
    taken: list[tuple[int, int]] = []  # A heap of (end of its outermost slice, lane).
    free: list[int] = []
    for start, end in spans:
        while parents and parents[-1][0] <= start:
            parents.pop()
        if parents and end <= parents[-1][0] and parents[-1][2] < _MAX_DEPTH:
            _, lane, depth = parents[-1]
        else:
            while taken and taken[0][0] <= start:
                heapq.heappush(free, heapq.heappop(taken)[1])
            lane, depth = heapq.heappop(free) if free else len(taken), 0
            heapq.heappush(taken, (end, lane))
        if nests:
            parents.append((end, lane, depth + 1))
        yield lane


def assign(starts: Integers, ends: Integers, *, nests: bool) -> Integers:
    """Return a lane, counted from 0, for each slice. The slices must be sorted by start.

    With `nests`, a slice that fits in the innermost open slice shares its lane. Any other slice
    takes the lowest free lane.
    """
    # Only slices that overlap another need the Python loop, and on a stream few do.
    overlaps_earlier = starts[1:] < np.maximum.accumulate(ends)[:-1]
    is_crowded = np.zeros(len(starts), bool)
    is_crowded[1:] = overlaps_earlier
    is_crowded[:-1] |= overlaps_earlier
    spans = zip(starts[is_crowded].data, ends[is_crowded].data, strict=True)
    lanes = np.zeros(len(starts), np.int64)
    lanes[is_crowded] = np.fromiter(_lanes(spans, nests), np.int64)
    return lanes
