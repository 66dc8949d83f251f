"""Write the core's row structs and their storage from the schema: row_structs.py SCHEMA OUTPUT."""

import runpy
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

_C_TYPES = {"i4": "int32_t", "i8": "int64_t"}


def _struct(struct: str, columns: Any, schema: Mapping[str, Any]) -> Iterator[str]:
    """It is laid out as NumPy lays out the dtype."""
    stored = [(name, code) for name, code in columns if name != "process"]
    yield f"struct {struct} {{"
    yield from (f"  {_C_TYPES[code]} {name} = -1;" for name, code in columns)
    yield f"  static std::array<Column, {len(stored)}> columns() {{ return {{{{"
    for name, code in stored:
        as_steps = "true" if name in schema["STORED_AS_STEPS"] else "false"
        after = f'"{base}"' if (base := schema["STORED_AFTER"].get(name)) else "nullptr"
        yield f'    {{"{name}", "{code}", offsetof({struct}, {name}), {as_steps}, {after}}},'
    yield "  }}; }\n};"
    yield f"static_assert(sizeof({struct}) == {sum(int(code[1:]) for _, code in columns)});"


def _lines(schema: Mapping[str, Any]) -> Iterator[str]:
    tables = schema["RECORDED"]
    structs: dict[Any, str] = {}
    yield "// Generated from pynvmlx/_model/schema.py.\n#pragma once"
    yield "#include <array>\n#include <cstdint>\n#include <tuple>"
    yield '#include "storage/column.h"\n#include "storage/row_vector.h"'
    yield "namespace pynvmlx {\n#pragma pack(push, 4)"
    for name, table in tables.items():
        if table.columns not in structs:  # Tables with the same columns share a struct.
            structs[table.columns] = f"{name.title().replace('_', '')}Row"
            yield from _struct(structs[table.columns], table.columns, schema)
    yield "#pragma pack(pop)\nstruct RowTables {"
    yield from (f"  RowVector<{structs[table.columns]}> {name};" for name, table in tables.items())
    yield "  template <class Visit> void for_each(Visit visit) {"
    yield from (f'    visit("{name}", {name});' for name in tables)
    yield "  }\n  void sort() {"
    for name, table in tables.items():
        key = ", ".join(f"+row.{column}" for column in table.sort_key)
        yield f"    {name}.sort_by([](const auto& row) {{ return std::make_tuple({key}); }});"
    yield "  }\n};\n}\n"


if __name__ == "__main__":
    Path(sys.argv[2]).write_text("\n".join(_lines(runpy.run_path(sys.argv[1]))))
