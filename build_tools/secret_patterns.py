"""Write the patterns of secrets as a header for the core: secret_patterns.py SECRETS OUTPUT."""

import runpy
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any


def render(secrets: Mapping[str, Any]) -> str:
    lines = ["// Generated from pynvmlx/_base/secrets.py.", "// clang-format off", "#pragma once"]
    lines += ["namespace pynvmlx::recording::secret_patterns {"]
    for name in "MASK", "LITERAL":
        lines.append(f'constexpr char k{name.title()}[] = R"re({secrets[name]})re";')
    for name in "EVERYWHERE", "UNQUOTED":
        lines.append(f"constexpr const char* k{name.title()}[] = {{")
        lines += [*(f'    R"re({pattern})re",' for pattern in secrets[name]), "};"]
    return "\n".join([*lines, "}", ""])


if __name__ == "__main__":
    Path(sys.argv[2]).write_text(render(runpy.run_path(sys.argv[1])))
