"""`python -m pynvmlx.pynvml TOOL [ARGUMENT ...]` runs an unmodified tool on these bindings."""

import importlib.util
import os
import runpy
import sys

from pynvmlx import Error, pynvml

_USAGE = """\
usage: python -m pynvmlx.pynvml TOOL [ARGUMENT ...]

Runs TOOL with pynvmlx.pynvml in the place of nvidia-ml-py. It is a module, as for
`python -m`, an installed Python command, or the path of a script."""


def _is_runnable_module(name: str) -> bool:
    try:
        spec = importlib.util.find_spec(name)
        is_package = spec is not None and spec.submodule_search_locations is not None
        return bool(importlib.util.find_spec(f"{name}.__main__") if is_package else spec)
    except (ModuleNotFoundError, ValueError):
        return False


def _run(tool: str) -> object:
    """Returns what the process is to exit with."""
    if os.path.isfile(tool) and (tool.endswith(".py") or os.sep in tool):
        sys.path[0] = os.path.dirname(os.path.realpath(tool))
        runpy.run_path(tool, run_name="__main__")
        return 0
    if not tool.startswith(".") and _is_runnable_module(tool):
        runpy.run_module(tool, run_name="__main__", alter_sys=True)
        return 0
    from importlib.metadata import entry_points

    for command in entry_points(group="console_scripts", name=tool):
        return command.load()()
    return f"pynvmlx: {tool!r} is not a module, a command or a script that this Python can run."


def main() -> object:
    if len(sys.argv) < 2 or sys.argv[1].startswith("-"):
        wants_help = sys.argv[1:] in (["-h"], ["--help"])
        print(_USAGE, file=sys.stdout if wants_help else sys.stderr)
        return 0 if wants_help else 2
    try:
        pynvml.install()
    except Error as error:
        return f"pynvmlx: {error}"
    del sys.argv[0]
    return _run(sys.argv[0])


if __name__ == "__main__":
    raise SystemExit(main())
