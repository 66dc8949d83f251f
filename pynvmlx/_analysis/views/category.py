"""The table of kernels, summed by the kind of work that each does."""

from collections.abc import Iterator

import numpy as np

from pynvmlx._analysis.calltree.plugin import COMPILING
from pynvmlx._analysis.categories import category_of
from pynvmlx._analysis.summary.job import JobSummary
from pynvmlx._analysis.summary.scan import Accumulator, Scan
from pynvmlx._analysis.summary.timed import STATISTICS
from pynvmlx._analysis.summary.view import Column, DiffTable, View
from pynvmlx._analysis.views.kernel import KernelTotals, compiling_remark
from pynvmlx._base import shortening
from pynvmlx._model.arrays import longest_first
from pynvmlx._model.tables import Table, from_columns, name_array

_ROOM_FOR_A_KERNEL = 60


def _row_of(kernel_name: str) -> str:
    return kernel_name if kernel_name == COMPILING.function else category_of(kernel_name)


class CategoryTotals(Accumulator):
    def __init__(self, scan: Scan) -> None:
        super().__init__(scan)
        self._kernels = scan.accumulator(KernelTotals)

    def table(self) -> Table:
        kernels = self._kernels.table()
        names, firsts, which, sizes = np.unique(
            name_array([_row_of(name) for name in kernels["name"]]),
            return_index=True,
            return_inverse=True,
            return_counts=True,
        )
        count, total = np.zeros((2, len(names)), np.int64)
        np.add.at(count, which, kernels["count"])
        np.add.at(total, which, kernels["total_ns"])
        is_compiling = names == COMPILING.function
        top_kernel = kernels["name"][firsts]
        top_kernel[is_compiling] = None
        rows = from_columns(
            name=names,
            count=count,
            total_ns=total,
            share=total * (100 / max(total.sum(), 1)),
            kernels=np.where(is_compiling, -1, sizes),
            top_kernel=top_kernel,
        )
        return longest_first(rows)


def _remarks(rows: Table, shown: Table, summary: JobSummary) -> Iterator[str]:
    yield from compiling_remark(rows, shown, summary)
    for kernel in shown["top_kernel"][shown["name"] == "other"]:
        (short,) = shortening.shorten([kernel], _ROOM_FOR_A_KERNEL, shortening.cpp_forms)
        yield f'The kernel with the most time in "other" is "{short}".'


VIEW = View(
    name="category",
    key="categories",
    title="Categories",
    about="kernels by the kind of work that their names show",
    accumulator=CategoryTotals,
    columns=[*STATISTICS[:3], Column("kernels", "Kernels", "count", is_summed=True)],
    diff=[DiffTable("categories", "Categories of kernels", "Category {}")],
    if_empty="No finished kernel was recorded.",
    in_report="never",
    name_heading="Category",
    remarks=_remarks,
)
