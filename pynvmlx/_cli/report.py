"""`pynvmlx report`: summarise a recording."""

import argparse
import sys

from rich.console import Console

from pynvmlx._analysis.job import summarise
from pynvmlx._cli.reading import open_recording
from pynvmlx._report import documents, prose
from pynvmlx._report.spelling import printable
from pynvmlx._report.terminal import print_report


def run(arguments: argparse.Namespace) -> int:
    recording, console = open_recording(arguments), Console()
    if arguments.json:
        documents.write_json(summarise(recording, arguments.by), console.file, arguments.top)
    elif arguments.csv:
        summary = summarise(recording, arguments.by or "kernel")
        (table,) = summary.tables.values()
        documents.write_csv(table[: arguments.top], console.file)
        for remark in *prose.losses(summary), *summary.notes:
            print(f"pynvmlx: {printable(remark)}", file=sys.stderr)
    else:
        print_report(recording, console, by=arguments.by, top=arguments.top)
    return 0
