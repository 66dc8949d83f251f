"""`pynvmlx demo`: trace a small workload, or show a recording of it where that cannot be done."""

import argparse
import sys

from rich.console import Console

import pynvmlx
from pynvmlx._demo import recording, workload
from pynvmlx._pieces import InMemory
from pynvmlx._report.terminal import print_report


def run(arguments: argparse.Namespace) -> int:
    try:
        driver = workload.open_gpu()
    except pynvmlx.Error as error:
        cause = str(error).partition(". ")[0].rstrip(".")
        print(
            f"There is no usable GPU here: {cause}. `pynvmlx doctor` tells more.\n"
            "What follows was not measured now. It is a recording of the demo on an H100.\n",
            file=sys.stderr,
        )
        trace = recording.load()
    else:
        print("Sampling at 1 kHz and tracing a small workload on GPU 0.\n", file=sys.stderr)
        trace = workload.record(driver)
    print_report(InMemory(trace._data), Console(highlight=False))
    return 0
