"""`pynvmlx demo`: record a small program, or show a recording of it if there is no GPU."""

import argparse
import dataclasses
import sys
from pathlib import Path

import pynvmlx
from pynvmlx._analysis.summary.job import summarize_briefly
from pynvmlx._api.exporting import export_page
from pynvmlx._cli import writing
from pynvmlx._cli.demo import recording
from pynvmlx._model.batches import InMemory
from pynvmlx._report.text.printing import new_console
from pynvmlx._report.text.short import print_short_report

_DEFAULT_PAGE = Path("pynvmlx-demo.html")
_STORED = "This report was not measured now. It comes from a recording of the demo on an H100."


def run(arguments: argparse.Namespace) -> int:
    try:
        from pynvmlx._cli.demo.driver import Driver  # It needs the compiled code.

        Driver()
    except pynvmlx.Error as error:
        cause = str(error).partition(". ")[0].rstrip(".")
        print(
            f"There is no usable GPU here: {cause}. `pynvmlx doctor` shows details.\n{_STORED}\n",
            file=sys.stderr,
        )
        tables, notes = recording.load()._data, [_STORED]
    else:
        program = recording.choose_program()
        print(f"Running `pynvmlx record -- python {program}` on GPU 0.\n", file=sys.stderr)
        tables, notes = recording.record(program)._data, []
    print_short_report(summarize_briefly(InMemory(tables)), new_console())
    print(file=sys.stderr)
    batches = InMemory(dataclasses.replace(tables, notes=tables.notes + notes))
    try:
        target = arguments.html or _DEFAULT_PAGE
        export_page(batches, target, title="demo")
        writing.announce(target)
    except OSError as error:
        if arguments.html:
            raise
        why = f"{error.strerror or error}. Choose another path with --html"
        print(f"The page was not written to {_DEFAULT_PAGE}: {why}.", file=sys.stderr)
    return 0
