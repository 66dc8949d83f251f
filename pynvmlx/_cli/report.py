"""`pynvmlx report`: summarise a recording."""

import argparse
import sys

from rich.console import Console

from pynvmlx._analysis.job import summarise
from pynvmlx._cli import reading
from pynvmlx._report import documents, prose
from pynvmlx._report.spelling import printable
from pynvmlx._report.terminal import print_summary


def run(arguments: argparse.Namespace) -> int:
    by = arguments.by or ("kernel" if arguments.csv else None)
    with reading.progress() as follow:
        summary = summarise(follow(reading.open_recording(arguments)), by)
    console = Console()
    if arguments.json:
        documents.write_json(summary, console.file, arguments.top)
    elif arguments.csv:
        (table,) = summary.tables.values()
        documents.write_csv(table[: arguments.top], console.file)
        for remark in *prose.losses(summary), *summary.notes:
            print(f"pynvmlx: {printable(remark)}", file=sys.stderr)
    else:
        print_summary(summary, console, by, arguments.top)
    return 0
