"""`pynvmlx doctor`: show what is installed, what works, and how to fix what does not."""

import argparse
import json
import platform
import textwrap
from typing import Any

import numpy as np

import pynvmlx
from pynvmlx._base import uncompiled
from pynvmlx._base.errors import NotCompiledError
from pynvmlx._base.formatting import printable

Diagnosis = dict[str, Any]

_TITLES = {"nvml": "NVML", "cuda": "CUDA driver", "cupti": "CUPTI"}
_CHECKS = "sampling", "tracing", "nvtx", "counters", "gpm", "pc_sampling"


def _why_no_measuring() -> str:
    return f"It needs Linux and the compiled install. {uncompiled.cause_and_cure()}"


def diagnose() -> Diagnosis:
    versions = {
        "pynvmlx": pynvmlx.__version__,
        "python": platform.python_version(),
        "numpy": np.__version__,
    }
    try:
        from pynvmlx._cli import doctor_checks
    except NotCompiledError:
        checks = {name: {"works": False, "detail": _why_no_measuring()} for name in _CHECKS}
        nothing: Diagnosis = {"core": None, "environment": {}, "libraries": {}, "gpus": []}
        return {"versions": versions, **nothing, "checks": checks}
    return {"versions": versions, **doctor_checks.diagnose()}


def _wrapped(text: str, first: str, rest: str) -> list[str]:
    return textwrap.wrap(
        text,
        100,
        initial_indent=first,
        subsequent_indent=rest,
        break_on_hyphens=False,
        break_long_words=False,
    )


def _verdict_lines(name: str, verdict: str) -> list[str]:
    return _wrapped(verdict, f"{name:<13}", " " * 13)


def _library_lines(title: str, library: Diagnosis) -> list[str]:
    if library["path"]:
        lines = [f"{title} {library['version']}: {library['path']}"]
    else:
        lines = [f"{title}: not usable", *_wrapped(library["problem"], "  ", "  ")]
    empty: dict[str, list[str]] = {}
    for attempt in library["tried"]:
        if attempt["turned_down"] == "not here":
            empty.setdefault(attempt["source"], []).append(attempt["path"])
        else:
            verdict = attempt["turned_down"] or "chosen"
            lines.append(f"  {attempt['path']} ({attempt['source']}): {verdict}")
    for source, folders in empty.items():
        lines += _wrapped(", ".join(folders), f"  not in {source}: ", "      ")
    return lines


def _lines(diagnosis: Diagnosis) -> list[str]:
    lines = [", ".join(f"{name} {version}" for name, version in diagnosis["versions"].items())]
    if diagnosis["core"] is None:
        reading = "works: pynvmlx.load and plot, and the commands report, view, export and diff"
        lines += ["core: none", "", *_verdict_lines("reading", reading)]
        return lines + _verdict_lines("measuring", f"DOES NOT WORK: {_why_no_measuring()}")
    lines.append(f"core: {diagnosis['core']}")
    lines += [f"{name}={value}" for name, value in diagnosis["environment"].items()]
    for name, library in diagnosis["libraries"].items():
        lines += ["", *_library_lines(_TITLES[name], library)]
    lines += ["", "  CUDA  NVML  GPU" if diagnosis["gpus"] else "No GPU was found."]
    for gpu in diagnosis["gpus"]:
        index = "hidden" if gpu["index"] is None else gpu["index"]
        identity = f"{gpu['name']}, {gpu['uuid']}, {gpu['pci_bus_id']}"
        lines.append(f"{index:>6}{gpu['nvml_index']:>6}  {identity}")
    lines.append("")
    for name, check in diagnosis["checks"].items():
        verdict = "works" if check["works"] else "DOES NOT WORK"
        lines += _verdict_lines(name, f"{verdict}: {check['detail']}")
    return lines


def run(arguments: argparse.Namespace) -> int:
    diagnosis = diagnose()
    if arguments.json:
        print(json.dumps(diagnosis, indent=2))
    else:
        print("\n".join(map(printable, _lines(diagnosis))))
    return 0 if all(diagnosis["checks"][name]["works"] for name in ("sampling", "tracing")) else 1
