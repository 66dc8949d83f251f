"""Write the core's row structs from the tables' layouts: row_structs.py LAYOUTS OUTPUT."""

import runpy
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

_C_TYPES = {"i4": "int32_t", "i8": "int64_t"}


def _description(struct: str, name: str, code: str, layouts: Mapping[str, Any]) -> str:
    as_steps = "true" if name in layouts["STORED_AS_STEPS"] else "false"
    after = f'"{base}"' if (base := layouts["STORED_AFTER"].get(name)) else "nullptr"
    return f'      {{"{name}", "{code}", offsetof({struct}, {name}), {as_steps}, {after}}},'


def render(layouts: Mapping[str, Any]) -> str:
    """A header with one struct a table, laid out as NumPy lays out its dtype."""
    lines = ["// Generated from pynvmlx/_model/schema.py.", "#pragma once", "#include <array>"]
    lines += ["#include <cstdint>", '#include "storage/column.h"']
    lines += ["namespace pynvmlx {", "#pragma pack(push, 4)"]
    for table, columns in layouts["RECORDED"].items():
        struct = f"{table.title().replace('_', '')}Row"
        size = sum(int(code[1:]) for _, code in columns)
        stored = [(name, code) for name, code in columns if name != "process"]
        lines.append(f"struct {struct} {{")
        lines += [f"  {_C_TYPES[code]} {name} = -1;" for name, code in columns]
        lines += [f"  static std::array<Column, {len(stored)}> columns() {{", "    return {{"]
        lines += [_description(struct, name, code, layouts) for name, code in stored]
        lines += ["    }};", "  }", "};", f"static_assert(sizeof({struct}) == {size});"]
    return "\n".join([*lines, "#pragma pack(pop)", "}", ""])


if __name__ == "__main__":
    Path(sys.argv[2]).write_text(render(runpy.run_path(sys.argv[1])))
