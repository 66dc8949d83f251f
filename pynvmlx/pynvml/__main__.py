"""`python -m pynvmlx.pynvml TOOL [ARGUMENT ...]` runs an unmodified tool on these bindings."""

import importlib.util
import os
import sys
from importlib.abc import InspectLoader
from importlib.machinery import ModuleSpec
from types import CodeType, ModuleType

from pynvmlx import Error, pynvml
from pynvmlx.pynvml._install import install_in_subprocesses

_USAGE = """\
usage: python -m pynvmlx.pynvml TOOL [ARGUMENT ...]

Runs TOOL with pynvmlx.pynvml in the place of nvidia-ml-py. It is a module, as for
`python -m`, an installed Python command, or the path of a script."""


def _spec(module: str) -> ModuleSpec | None:
    """Find the module that `python -m` would run."""
    try:
        spec = importlib.util.find_spec(module)
        is_package = spec is not None and spec.submodule_search_locations is not None
        return importlib.util.find_spec(f"{module}.__main__") if is_package else spec
    except (ImportError, ValueError):
        return None


def _run_as_main(module: ModuleType, code: CodeType) -> None:
    """runpy would take `__main__` back while the tool's threads and exit handlers still need it."""
    module.__name__ = "__main__"
    sys.modules["__main__"] = module
    exec(code, vars(module))


def _run(tool: str) -> object:
    """Returns what the process is to exit with."""
    if os.path.isfile(tool) and (tool.endswith(".py") or os.sep in tool):
        sys.path[0] = os.path.dirname(os.path.realpath(tool))
        script = ModuleType("__main__")
        script.__file__ = os.path.abspath(tool)
        with open(tool, "rb") as source:
            text = source.read()
        _run_as_main(script, compile(text, script.__file__, "exec"))
        return 0
    spec = _spec(tool)
    if (
        spec
        and isinstance(spec.loader, InspectLoader)
        and (code := spec.loader.get_code(spec.name))
    ):
        sys.argv[0] = spec.origin or tool
        _run_as_main(importlib.util.module_from_spec(spec), code)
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
    install_in_subprocesses()
    del sys.argv[0]
    return _run(sys.argv[0])


if __name__ == "__main__":
    raise SystemExit(main())
