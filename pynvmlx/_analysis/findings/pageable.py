"""Large copies that the driver has to pass through a pinned buffer of its own."""

import numpy as np
from numpy.typing import NDArray

from pynvmlx._analysis.findings import gaps as steps
from pynvmlx._analysis.findings.cases import Case
from pynvmlx._analysis.findings.charges import LEAST_REPEATS, Cause, Charges, charged
from pynvmlx._analysis.findings.places import Places
from pynvmlx._analysis.findings.results import Finding
from pynvmlx._base.formatting import duration, size
from pynvmlx._model.tables import Table

#: The details. A gap has the first, and a copy one of the others, with its bytes as the amount.
STAGING, _UPLOAD, _DOWNLOAD = -1, 0, 1


def is_staging(gaps: steps.Gaps) -> NDArray[np.bool_]:
    """Whether most of a gap passed in the call that made the upload after it."""
    launched = gaps.after.launch_ns
    is_in_call = (launched >= 0) & (gaps.end_ns - launched >= launched - gaps.start_ns)
    found: NDArray[np.bool_] = is_in_call & (gaps.after.what == steps.PAGEABLE_UPLOAD)
    return found


def tells_kinds(copies: Table) -> bool:
    """Whether they say what the host's memory was, for all that had the size to matter."""
    large = copies[copies["bytes"] >= steps.LARGE_BYTES]
    ends = ("src_kind", steps.UPLOADS), ("dst_kind", steps.DOWNLOADS)
    return all((large[kind][np.isin(large["direction"], ways)] > 0).all() for kind, ways in ends)


def suspects(copies: Table, places: Places) -> Charges:
    is_download = np.isin(copies["direction"], steps.DOWNLOADS)
    is_upload = np.isin(copies["direction"], steps.UPLOADS)
    is_pageable = np.where(is_download, copies["dst_kind"], copies["src_kind"]) == steps.PAGEABLE
    chosen = (is_download | is_upload) & is_pageable & (copies["bytes"] >= steps.LARGE_BYTES)
    chosen &= ~places.compiles(copies["stack_id"])
    rows = copies[chosen]
    return charged(
        *(rows[name].copy() for name in ("start_ns", "end_ns", "device")),
        cause=Cause.PAGEABLE,
        place=places.of(rows["stack_id"]),
        detail=np.where(is_download[chosen], _DOWNLOAD, _UPLOAD),
        amount=rows["bytes"],
    )


def copying(case: Case) -> Finding | None:
    copies = case.only(lambda key: key.detail != STAGING)
    moved, staging_ns = copies.sum, case.sum.ns - copies.sum.ns
    if moved.count < LEAST_REPEATS:
        return None
    ways = {key.detail for key in copies.ledger}
    way = " and ".join(
        word for detail, word in ((_UPLOAD, "from"), (_DOWNLOAD, "to")) if detail in ways
    )
    staged = f" Of the wait, {duration(staging_ns)} passed before uploads began."
    finding = Finding(
        "pageable",
        f"Copies {way} pageable memory hold up the GPU",
        f"{moved.count:,} copies moved {size(moved.amount)} {way} pageable memory. GPU "
        f"{case.device} waited for them, with nothing else to run, for {case.cost()}."
        f"{staged if staging_ns else ''}",
        "Use pinned memory that is allocated once (pin_memory=True, cupyx.empty_pinned, "
        "cudaMallocHost), and copy on another stream while kernels run. Or copy less often.",
        case.sum.ns,
    )
    return case.locate(finding, "They were made at {}.", context=2)
