"""The declaration of a view. Every form of output is made from it."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal, NamedTuple

from pynvmlx._analysis.diff import matching
from pynvmlx._analysis.summary.scan import Accumulator
from pynvmlx._base import shortening
from pynvmlx._model.tables import Table

if TYPE_CHECKING:
    from pynvmlx._analysis.summary.job import JobSummary

#: An "id" numbers the row, as a rank does. A "metric" has the unit of its row's sampled metric.
Unit = Literal["ns", "count", "percent", "bytes", "bytes/s", "joules", "id", "text", "metric"]


class Column(NamedTuple):
    """A column of the terminal and the page. JSON and CSV also have the table's other columns."""

    key: str
    heading: str
    unit: Unit
    #: An explanation, for the page's tooltip and the terminal's legend.
    about: str = ""
    #: Whether the page's last row shows its sum.
    is_summed: bool = False
    #: Whether to hide it when no value is above zero.
    is_optional: bool = False
    #: Whether the terminal's full report leaves it out, to save width.
    is_detail: bool = False


@dataclass(frozen=True)
class DiffTable:
    """One time column that `diff` compares."""

    #: The key in the JSON of `diff`.
    key: str
    title: str
    #: How a sentence names a row's time, such as "The GPU time of range {}".
    subject: str
    #: The columns to read. None means that the view has no such figure.
    time: str = "total_ns"
    calls: str | None = None
    launches: str | None = "count"
    #: With this column, a row does not fail because of its longest call, which is often warm-up.
    longest_call: str | None = None
    on_gpu: bool = True
    can_fail: bool = True
    #: If so, `time` is a column of bytes. They do not grow with a run, and only the peak can fail.
    is_memory: bool = False
    #: Filters or renames a copy of the rows before they are matched.
    prepare: Callable[[Table], Table] = lambda rows: rows
    match: matching.Matcher = matching.by_name


@dataclass(frozen=True)
class View:
    #: The word after `--by`, which is also the name of the view's file.
    name: str
    #: The key in JSON.
    key: str
    title: str
    accumulator: type[Accumulator]
    columns: Sequence[Column]
    diff: Sequence[DiffTable] = ()
    #: A phrase that says what the figures are, shown beside the title.
    about: str = ""
    #: The message for a table with no rows.
    if_empty: str = ""
    #: When the report without `--by` has this table. The page has every view.
    in_report: Literal["always", "if it has rows", "never"] = "always"
    needs_stacks: bool = False
    #: Chooses the rows for `--top N`, or all of them for None.
    top: Callable[[Table, int | None], Table] = lambda rows, count: rows[:count]

    # The remaining fields adjust the terminal's table.

    #: Filters the rows, or adds columns that exist only for display.
    prepare: Callable[[Table, JobSummary], Table] = lambda rows, summary: rows
    name_heading: str = "Name"
    #: The text of the last column, for the rows that are shown.
    labels: Callable[[Table, JobSummary], Iterable[str]] = lambda shown, summary: shown["name"]
    #: Ever shorter forms of a label, for a narrow terminal.
    label_forms: shortening.Forms = shortening.plain_forms
    #: Those of the short report, where they differ.
    brief_label_forms: shortening.Forms | None = None
    #: For rows that are peers, such as ranks: the column that numbers them. They are listed in its
    #: order. If they do not all fit, the top rows are followed by the min, mean and max of all.
    numbered_by: str | None = None
    #: Sentences to print below the table, given all its rows and those that are shown.
    remarks: Callable[[Table, Table, JobSummary], Iterable[str]] = lambda rows, shown, summary: ()
