"""The result of tracing."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING

from pynvmlx._analysis import busy
from pynvmlx._analysis.summary.job import findings_of, table_of
from pynvmlx._analysis.views import BY, view_named
from pynvmlx._api.exporting import exporter_for
from pynvmlx._base import checks
from pynvmlx._base.errors import Error
from pynvmlx._formats.pnx import writer
from pynvmlx._formats.writers.shared import flat
from pynvmlx._formats.writers.shared.files import replacing
from pynvmlx._model import schema, tables
from pynvmlx._model.batches import InMemory
from pynvmlx._model.losses import LossReporter, warn_at_caller
from pynvmlx._model.tables import Names, Table
from pynvmlx._report import notebook, prose

if TYPE_CHECKING:
    import pandas
    from matplotlib.figure import Figure

    from pynvmlx._analysis.findings import Findings


class Trace:
    """What the GPU did, as NumPy tables that the caller owns.

    It comes from `trace()`, a `Tracer` or `load()`. docs/tables.md lists every column.
    """

    def __init__(self, tables: tables.Tables | None = None) -> None:
        self._filled = tables

    @property
    def _data(self) -> tables.Tables:
        if self._filled is None:
            raise Error(
                "A Trace is filled when its with block ends. To read while tracing, use "
                "pynvmlx.Tracer and its read()."
            )
        return self._filled

    @property
    def kernels(self) -> Table:
        """The kernels that finished, sorted by `start_ns`."""
        return self._data.rows["kernels"]

    @property
    def memcpys(self) -> Table:
        return self._data.rows["memcpys"]

    @property
    def memsets(self) -> Table:
        return self._data.rows["memsets"]

    @property
    def unfinished(self) -> Table:
        """The kernels that were still running or queued when waiting ended; `end_ns` is -1."""
        return self._data.rows["unfinished"]

    @property
    def api(self) -> Table:
        """CUDA runtime and driver calls, with `api=True`."""
        return self._data.rows["api"]

    @property
    def ranges(self) -> Table:
        """Ranges from `annotate` and NVTX. One that outlasted tracing has an `end_ns` of -1."""
        return self._data.rows["ranges"]

    @property
    def allocations(self) -> Table:
        """Allocations and frees, with `allocations=True`."""
        return self._data.rows["allocations"]

    @property
    def memory_totals(self) -> Table:
        """Snapshots of each process's GPU memory, with `memory=True`."""
        return self._data.rows["memory_totals"]

    @property
    def memory_by_stack(self) -> Table:
        """What each stack held at those snapshots. It has a row only where that changed."""
        return self._data.rows["memory_by_stack"]

    @property
    def samples(self) -> Table:
        """The rows of a `Sampler`, with `hz` or `metrics`."""
        return self._data.rows["samples"]

    @property
    def stack_samples(self) -> Table:
        """Where each Python thread was, by the wall clock, with `stacks=True`."""
        return self._data.rows["stack_samples"]

    @property
    def collectives(self) -> Table:
        """NCCL's calls. The kernels that carry one have the same `range_id`."""
        return self._data.rows["collectives"]

    @property
    def pc_samples(self) -> Table:
        """How often warps were found at each instruction, and why, with `pc_sampling=True`."""
        return self._data.rows["pc_samples"]

    @property
    def stacks(self) -> Table:
        """What the `stack_id` columns index: a tree, in which `parent` is the caller's row."""
        return self._data.rows["stacks"]

    @property
    def frames(self) -> Table:
        """What `stacks["frame"]` indexes: functions, files and lines."""
        return self._data.rows["frames"]

    @property
    def processes(self) -> Table:
        """What the `process` columns index."""
        return self._data.rows["processes"]

    @property
    def intervals(self) -> Table:
        """When each process was traced, under `record --standby` and its like. Otherwise empty."""
        return self._data.rows["intervals"]

    @property
    def devices(self) -> Table:
        """What the `device` columns index; for one process, in CUDA's order."""
        return self._data.rows["devices"]

    @property
    def names(self) -> Names:
        """What the `name_id` columns index: readable names of kernels, calls and ranges."""
        return self._data.names

    @property
    def losses(self) -> dict[str, int]:
        """The count of each kind of loss. All are 0 if the trace is complete."""
        return self._data.losses

    def summary(self, by: str = "kernel", *, libraries: bool = False) -> Table:
        """One table of the report, longest first. `by` is any choice of `pynvmlx report --by`.

        "function", "line" and "file" need `stacks=True`. Time in a library counts toward the
        innermost line of your own code, unless `libraries` is set. "cuda-line" needs
        `pc_sampling=True`. Kernels and ranges have a column for each sampled hardware counter.
        """
        view = view_named(checks.one_of("summary", by, BY))
        rows = table_of(InMemory(self._data), view, libraries=libraries)
        if view.needs_stacks and not self._data.has_stacks and rows["count"].any():
            warn_at_caller(prose.NO_STACKS, UserWarning)
        return rows

    def busy(self, hz: float = 1000) -> Table:
        """For each interval and each GPU that was used, the percent of it in which kernels ran.

        Kernels such as NCCL's spin while they wait, so they are `communication`, not `busy`.
        """
        rate = checks.real("hz", hz)
        if not 0 < rate <= 1e9:
            raise ValueError(f"hz must be more than 0 and at most 1e9, not {hz!r}")
        return busy.timeline(self._data, rate)

    def findings(self) -> Findings:
        """Performance problems with advice, costliest first, and the checks that could not run."""
        return findings_of(InMemory(self._data))

    def plot(self, metrics: str | Sequence[str] | None = None) -> Figure:
        """The GPUs' work, the ranges and the sampled metrics on one time axis, with matplotlib."""
        from pynvmlx._report import plots

        return plots.of_trace(self._data, metrics)

    def to_pandas(self, table: str = "kernels") -> pandas.DataFrame:
        """A table as a DataFrame, with `name`, `duration_ns` and words for the kinds."""
        rows = self._data.rows[checks.one_of("table", table, tables.DTYPES)]
        try:
            import pandas
        except ImportError as error:
            raise ImportError("to_pandas needs pandas: pip install pandas") from error
        columns = flat.with_words(rows, self.names)
        for column, values in columns.items():
            if isinstance(values, flat.Words):
                columns[column] = (
                    pandas.Categorical.from_codes(*values)
                    if column in tables.LABELS
                    else self.names[values.codes]
                )
        return pandas.DataFrame(columns, copy=False)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one .pnx file, which `pynvmlx.load` reads. If that fails, an older file stays."""
        target, batches = checks.path(path), InMemory(self._data)
        with replacing(target) as file:
            writer.write(batches, file)

    def export(self, path: str | os.PathLike[str], *, table: str | None = None) -> None:
        """Write the format that the suffix names. If that fails, an older export stays.

        That is .html for the page, .pftrace for Perfetto, .sqlite for Nsight Systems' schema, .json
        or .json.gz for torch.profiler's, .parquet, .csv, .pprof, .folded or .pnx. A .parquet is a
        folder, and so is the JSON of several processes. A `LossWarning` tells what the page
        or a CSV leaves out.

        Args:
            table: The one table that a .csv holds; "kernels" by default.
        """
        target = checks.path(path)
        export = exporter_for(target, table)
        LossReporter().report({}, export(InMemory(self._data), target))

    def __repr__(self) -> str:
        if self._filled is None:
            return "<Trace, still recording>"
        counts = [
            f"{len(rows):,} {name}"
            for name, rows in self._filled.rows.items()
            if name == "kernels" or (len(rows) and name not in schema.DESCRIPTIVE)
        ]
        if lost := sum(self.losses.values()):
            counts.append(f"{lost:,} losses")
        return f"<Trace: {', '.join(counts)}>"

    def _repr_html_(self) -> str:
        return notebook.as_html(repr(self).strip("<>"), self._filled)
