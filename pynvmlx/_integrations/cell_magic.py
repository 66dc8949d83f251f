"""The `%%pynvmlx` cell magic."""

import ast
import html
from collections.abc import Callable
from typing import Any

from IPython.core.magic import no_var_expand
from IPython.display import display

from pynvmlx._analysis.summary.job import summarize_briefly
from pynvmlx._api.trace import Trace
from pynvmlx._collect.ranges import enable_nvtx
from pynvmlx._collect.tracer import trace
from pynvmlx._integrations.step_trace import TRACE_DEFAULTS
from pynvmlx._model.batches import InMemory
from pynvmlx._report import headline, notebook, prose
from pynvmlx._report.html import render


def _compiled(shell: Any, cell: str) -> Callable[[], object]:
    """Return a function that runs the cell and gives its value.

    `run_cell` would swallow an exception, and a notebook that is run whole would then go on.
    """
    # The first line of the cell is the magic's own.
    source = "\n" * (1 + len(cell) - len(cell.lstrip("\n"))) + shell.transform_cell(cell)
    name = shell.compile.cache(source, shell.execution_count)  # Stacks get their text from there.
    tree = shell.transform_ast(shell.compile.ast_parse(source, name))
    has_value = tree.body and isinstance(tree.body[-1], ast.Expr)
    last = ast.Expression(tree.body.pop().value) if has_value else "None"
    statements, value = shell.compile(tree, name, "exec"), shell.compile(last, name, "eval")

    def run() -> object:
        exec(statements, shell.user_global_ns, shell.user_ns)
        return eval(value, shell.user_global_ns, shell.user_ns)

    return run


def _show(traced: Trace) -> None:
    batches = InMemory(traced._data)
    summary = summarize_briefly(batches, with_tables=False)
    if not summary.launches or summary.findings is None:
        print("pynvmlx: The cell launched no GPU work.")
        return
    lead = " ".join([*prose.alarms(summary), *headline.answer(summary)])
    page = notebook.as_frame(render(batches, "Cell").html)
    rich = f"<p><b>{html.escape(lead)}</b></p>{summary.findings._repr_html_()}{page}"
    display({"text/plain": f"{lead}\n{summary.findings!r}", "text/html": rich}, raw=True)


def register(shell: Any) -> None:
    def pynvmlx(line: str, cell: str) -> object:
        """Trace the cell's GPU work, and show the findings and the page.

        The line takes options of `pynvmlx.trace`, as in `%%pynvmlx operators=True, hz=1000`.
        Afterwards the variable `pynvmlx_trace` holds the `Trace`.
        """
        options, run = shell.ev(f"dict({line}\n)"), _compiled(shell, cell)
        traced = None
        try:
            with trace(**TRACE_DEFAULTS | options) as traced:
                return run()
        finally:
            if traced is not None:
                shell.user_ns["pynvmlx_trace"] = traced
                _show(traced)

    enable_nvtx()  # A library looks for a tool only once, perhaps in a cell that is not traced.
    shell.register_magic_function(no_var_expand(pynvmlx), "cell")
