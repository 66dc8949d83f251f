"""`pynvmlx report`: summarize a recording."""

import argparse
import functools
import sys
from pathlib import Path

from pynvmlx._analysis.summary import workers
from pynvmlx._analysis.summary.job import summarize, summarize_briefly
from pynvmlx._base.errors import Error
from pynvmlx._base.formatting import printable
from pynvmlx._cli import reading, writing
from pynvmlx._report import json_csv, prose
from pynvmlx._report.text.printing import new_console
from pynvmlx._report.text.short import print_short_report
from pynvmlx._report.text.terminal import print_summary


def _write_page(arguments: argparse.Namespace, path: Path) -> int:
    from pynvmlx._api.exporting import export_page
    from pynvmlx._cli import export

    if arguments.by or arguments.tree or arguments.top:
        raise Error("The page has every table. Leave out --by, --tree and --top, or --html.")
    if path.is_dir():
        raise Error(f"{path} is not a regular file. --html takes a name such as run.html.")
    writing.refuse_own_input(path, filter(Path.is_file, map(Path, arguments.recording)))
    # In `report --html rank*.json` the page's name was forgotten, and the path is a trace.
    if path.is_file() and path.suffix.lower() not in (".html", ".htm"):
        with path.open("rb") as file:
            if not b"<!doctype html".startswith(file.read(14).lower()):
                raise Error(
                    f"{path} is not a page, so it is not replaced. --html takes the name to "
                    "write, such as run.html."
                )
    return export.write(arguments, path, export_page)


def run(arguments: argparse.Namespace) -> int:
    if arguments.html:
        return _write_page(arguments, arguments.html)
    if arguments.all and arguments.csv:
        raise Error("A CSV holds one table. Choose it with --by, or use --json for all of them.")
    by = "tree" if arguments.tree else arguments.by or ("kernel" if arguments.csv else None)
    is_short = not (by or arguments.all or arguments.json)
    compute = summarize_briefly if is_short else functools.partial(summarize, by=by)
    with reading.progress() as follow, workers.allowed():
        recording = reading.open_recording(arguments)
        choice = reading.step_choice(arguments)
        summary = compute(follow(recording), libraries=arguments.libraries, step_choice=choice)
    if by and summary.views[0].needs_stacks and not summary.has_stacks and summary.launches:
        summary.notes.append(prose.NO_STACKS)
    console = new_console()
    if arguments.json:
        json_csv.write_json(summary, console.file, arguments.top)
    elif arguments.csv:
        (view,) = summary.views
        json_csv.write_csv(view.top(summary.tables[view.key], arguments.top), console.file)
        for remark in *prose.losses(summary), *summary.notes:
            print(f"pynvmlx: {printable(remark)}", file=sys.stderr)
    elif is_short:
        print_short_report(summary, console, arguments.top)
    else:
        print_summary(summary, console, arguments.top)
    return 0
