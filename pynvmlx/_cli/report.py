"""`pynvmlx report`: summarise a recording."""

import argparse
import sys

from rich.console import Console

from pynvmlx._analysis.summary.job import CODE_TABLE_BY, summarize
from pynvmlx._base.errors import Error
from pynvmlx._base.formatting import printable
from pynvmlx._cli import reading
from pynvmlx._report import documents, prose
from pynvmlx._report.text.terminal import print_summary


def _write_page(arguments: argparse.Namespace) -> int:
    from pynvmlx._cli import pages

    if arguments.by or arguments.tree or arguments.top:
        raise Error("The page has every table. Leave out --by, --tree and --top, or --html.")
    pages.export(arguments, arguments.html)
    return 0


def run(arguments: argparse.Namespace) -> int:
    if arguments.html:
        return _write_page(arguments)
    by = "tree" if arguments.tree else arguments.by or ("kernel" if arguments.csv else None)
    with reading.progress() as follow:
        recording = reading.open_recording(arguments)
        summary = summarize(follow(recording), by, libraries=arguments.libraries)
    if by in CODE_TABLE_BY and not summary.has_stacks and summary.launches:
        summary.notes.append(prose.NO_STACKS)
    console = Console()
    if arguments.json:
        documents.write_json(summary, console.file, arguments.top)
    elif arguments.csv:
        ((name, table),) = summary.tables.items()
        documents.write_csv(documents.limited(name, table, arguments.top), console.file)
        for remark in *prose.losses(summary), *summary.notes:
            print(f"pynvmlx: {printable(remark)}", file=sys.stderr)
    else:
        print_summary(summary, console, by, arguments.top)
    return 0
