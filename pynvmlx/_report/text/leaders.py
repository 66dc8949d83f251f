"""The short report's tables: the modules, lines, kernels and copies that cost a step most."""

from collections.abc import Iterator, Sequence

import numpy as np

from pynvmlx._analysis.calltree.contexts import OUTSIDE_USER_CODE
from pynvmlx._analysis.summary.job import JobSummary
from pynvmlx._analysis.views import view_named
from pynvmlx._base.formatting import counted, duration, number, percent
from pynvmlx._model.arrays import longest_first
from pynvmlx._model.tables import Table
from pynvmlx._report.text.layout import Section

#: Modules get a table if this share of the GPU time is inside lines such as `trainer.train()`.
_MIN_INSIDE_SHARE = 0.25
_MIN_COPY_SHARE, _MIN_LINE_SHARE = 0.1, 0.005
#: A module is only a wrapper if one of its children has this share of its time.
_WRAPPER_SHARE = 0.9


def _without_wrappers(modules: Table) -> Table:
    """The rows are depth first, so a module's longest child is the row after it."""
    depths, times = modules["depth"], modules["total_ns"]
    is_wrapper = np.append((np.diff(depths) > 0) & (times[1:] > _WRAPPER_SHARE * times[:-1]), False)
    rows = modules.copy()
    above: list[int] = []
    for row, depth in enumerate(depths.tolist()):
        above[depth:] = [int(is_wrapper[row])]
        rows["depth"][row] -= sum(above[:depth])
    kept: Table = rows[~is_wrapper]
    return kept


class Leaders:
    def __init__(self, summary: JobSummary) -> None:
        assert summary.steps is not None
        self._summary, self._tables, steps = summary, summary.judged_tables, summary.steps
        counts = [own.steady_steps for own in steps.judged.values() if own.steady_steps]
        self._steps = sum(counts) or 1
        self._gpu_ns = sum(
            int(self._tables[key]["total_ns"].sum()) for key in ("kernels", "copies")
        )
        steady = steps.steady
        self._idle = steady["idle_ns"].sum() / max(steady["wall_ns"].sum(), 1) if counts else 0.5
        self._scope = "in the marked part" if steps.judged else "in the whole job"
        if counts:
            ranks = f", as a mean of {len(counts):,} processes" * (len(counts) > 1)
            self._scope = f"per steady step{ranks}"

    def _cells(self, rows: Table, key: str) -> list[str]:
        values = (rows[key] / self._steps).tolist()
        if key == "count":
            return [number(value) if value >= 10 else f"{value:.2g}" for value in values]
        return [duration(value) for value in values]

    def _section(
        self, by: str, shown: Table, hidden: int, columns: dict[str, str], whole_ns: int = 0
    ) -> Section:
        """`columns` has the headings by key. Shares are the first's, of the GPU time by default."""
        view = view_named(by)
        shares = 100 * shown[next(iter(columns))] / max(whole_ns or self._gpu_ns, 1)
        figures = [map(percent, shares.tolist()), *(self._cells(shown, key) for key in columns)]
        rows: list[Sequence[str]] = [*zip(*figures, view.labels(shown, self._summary), strict=True)]
        more = f" ({counted(hidden, 'more row')} with --by {by})" * (hidden > 0)
        headers = ["Share", *columns.values(), view.name_heading]
        title = f"{view.title} {self._scope}{more}"
        forms_of = view.brief_label_forms or view.label_forms
        return Section(title, headers, rows, forms_of=forms_of, is_name_minor=True)

    def _modules(self, count: int) -> Section:
        modules = self._tables["modules"]
        shown = view_named("module").top(_without_wrappers(modules), count)
        backward = {"backward_ns": "Backward"} if shown["backward_ns"].any() else {}
        columns = {"total_ns": "GPU", **backward, "count": "Launches"}
        return self._section("module", shown, len(modules) - len(shown), columns)

    def _lines(self, count: int) -> Section:
        lines = self._tables["lines"]
        gpu, wall = lines["self_ns"], lines["self_wall_ns"].clip(0)
        # The host's time costs a step only as far as the GPU waits for it.
        # Outside the user's code it is mostly that of other threads, which wait.
        is_own = ~np.isin(lines["name"], OUTSIDE_USER_CODE)
        weights = gpu + self._idle * wall * is_own
        order = np.argsort(-weights, kind="stable")[:count]
        order = order[weights[order] > _MIN_LINE_SHARE * weights.sum()]
        columns = {"self_ns": "Self GPU"} | ({"self_wall_ns": "Self wall"} if wall.any() else {})
        # In a job that is mostly idle, the wall time is what counts.
        whole_ns = (
            int(wall[np.union1d(np.flatnonzero(is_own), order)].sum()) if self._idle > 0.5 else 0
        )
        columns = dict(reversed(columns.items())) if whole_ns else columns
        shown = longest_first(lines[order], next(iter(columns)))
        return self._section("line", shown, len(lines) - len(shown), columns, whole_ns)

    def sections(self, count: int) -> Iterator[Section]:
        if "lines" in self._tables and len(lines := self._tables["lines"]):
            inside_ns = lines["self_ns"][lines["is_inside"]].sum()
            if len(self._tables["modules"]) and inside_ns >= _MIN_INSIDE_SHARE * self._gpu_ns:
                yield self._modules(count)
            if (section := self._lines(count)).rows:
                yield section
        for by, min_share in ("kernel", 0), ("copy", _MIN_COPY_SHARE):
            rows = self._tables[view_named(by).key]
            if len(rows) and rows["total_ns"].sum() >= min_share * self._gpu_ns:
                columns = {"total_ns": "GPU", "count": "Calls"}
                yield self._section(by, rows[:count], len(rows) - count, columns)
