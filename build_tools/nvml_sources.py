"""Write the lists that the build takes from nvml.h: `-m build_tools.nvml_sources HEADER FOLDER`."""

import re
import sys
from collections.abc import Iterable
from pathlib import Path

from build_tools.nvml_header import Header, declared_name


def short_name(constant: str) -> str:
    """Return its name in pynvmlx.nvml, or "" for struct versions, vGPU and GRID."""
    if re.search(r"_v\d+$|^NVML_255_|VGPU_|GRID_", constant) and "NVML_ERROR_" not in constant:
        return ""
    if not constant.startswith("nvml"):
        return constant.removeprefix("NVML_")
    words = constant.removeprefix("nvml").replace("Throttle", "Event").replace("PState", "Pstate")
    return re.sub(r"(?<=[a-z])(?=[A-Z])", "_", words).upper()


def _macro(name: str, items: Iterable[str]) -> str:
    return f"#define {name}(X)" + "".join(f" \\\n  X({item})" for item in items) + "\n"


def _stub(names: Iterable[str]) -> str:
    return "".join(f"{name}: int\n" for name in dict.fromkeys(names) if name)


def _simulated(header: Header) -> str:
    lines = []
    for struct in header.structs():
        fields = ", ".join(f"FIELD({name})" for name in struct.fields)
        lines.append(f"STRUCT({struct.type}, {fields})\n")
    for function in header.functions():
        arguments = ", ".join(f"ARGUMENT({declared_name(one)})" for one in function.parameters)
        lines.append(
            f"FUNCTION({function.name}, ({', '.join(function.parameters)}), {arguments})\n"
        )
    return "".join(lines)


def sources(header: Header) -> dict[str, str]:
    functions = (function.name.removeprefix("nvml") for function in header.functions())
    constants = header.constants()
    return {
        "nvml_functions.h": _macro("PYNVMLX_NVML_FUNCTIONS", functions),
        "nvml_constants.h": _macro(
            "PYNVMLX_NVML_CONSTANTS", (f'{name}, "{short_name(name)}"' for name in constants)
        ),
        "nvml_simulated.inc": _simulated(header),
        "_constants.pyi": _stub(map(short_name, constants)),
        "_header.pyi": _stub(constants),
    }


if __name__ == "__main__":
    for file, text in sources(Header(Path(sys.argv[1]).read_text("latin-1"))).items():
        (Path(sys.argv[2]) / file).write_text(text)
