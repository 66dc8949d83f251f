"""A trace in a notebook: as a table, or as the page in a frame."""

import html

from pynvmlx._analysis.summary.job import summarize
from pynvmlx._base import shortening
from pynvmlx._base.formatting import printable
from pynvmlx._model.batches import InMemory
from pynvmlx._model.tables import Tables
from pynvmlx._report import prose
from pynvmlx._report.text.layout import Section
from pynvmlx._report.text.sections import sections

_ROWS = 15
_ROOM_FOR_NAMES = 100


def _element(tag: str, text: str, attributes: str = "") -> str:
    return f"<{tag}{attributes}>{html.escape(printable(text))}</{tag}>"


def _row(tag: str, figures: list[str], name: str) -> str:
    cells = [_element(tag, figure, ' style="white-space: nowrap"') for figure in figures]
    name_cell = _element(tag, name, ' style="text-align: left"')
    return f"<tr>{''.join(cells)}{name_cell}</tr>"


def _table(section: Section) -> str:
    short = shortening.shorten([row[-1] for row in section.rows], _ROOM_FOR_NAMES, section.forms_of)
    head = _row("th", list(section.headers[:-1]), section.headers[-1])
    body = [_row("td", list(row[:-1]), name) for row, name in zip(section.rows, short, strict=True)]
    caption = _element("caption", section.title)
    return f"<table>{caption}<thead>{head}</thead><tbody>{''.join(body)}</tbody></table>"


def as_html(heading: str, tables: Tables | None) -> str:
    parts = [_element("p", heading)]
    if tables is not None:
        summary = summarize(InMemory(tables), "function" if tables.has_stacks else "kernel")
        for section in sections(summary, _ROWS):
            parts += [_table(section), *(_element("p", remark) for remark in section.remarks)]
        parts += [_element("p", remark) for remark in (*prose.losses(summary), *summary.notes)]
    # Without these classes MathJax would typeset what lies between two dollar signs in a name.
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'


def as_frame(page: bytes) -> str:
    """The page is stored in the notebook, and the sandbox keeps its script away from the rest."""
    return (
        '<iframe title="pynvmlx" sandbox="allow-scripts" width="100%" height="720" '
        f'style="border: 0" srcdoc="{html.escape(page.decode())}"></iframe>'
    )
