"""Write the core's row structs from the tables' layouts: row_structs.py LAYOUTS OUTPUT."""

import runpy
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

_C_TYPES = {"i4": "int32_t", "i8": "int64_t"}


def render(tables: Mapping[str, Sequence[tuple[str, str]]]) -> str:
    """A header with one struct a table, laid out as NumPy lays out its dtype."""
    lines = ["// Generated from pynvmlx/_layouts.py.", "#pragma once", "#include <cstdint>"]
    lines += ["namespace pynvmlx {", "#pragma pack(push, 4)"]
    for table, columns in tables.items():
        struct = f"{table.title()}Row"
        size = sum(int(code[1:]) for _, code in columns)
        lines.append(f"struct {struct} {{")
        lines += [f"  {_C_TYPES[code]} {name} = -1;" for name, code in columns]
        lines += ["};", f"static_assert(sizeof({struct}) == {size});"]
    return "\n".join([*lines, "#pragma pack(pop)", "}", ""])


if __name__ == "__main__":
    Path(sys.argv[2]).write_text(render(runpy.run_path(sys.argv[1])["RECORDED"]))
