"""What the .pyi files of pynvmlx.nvml declare."""

import ast
from pathlib import Path

from pynvmlx import nvml

_NODES = {
    node.name: node
    for stub in Path(nvml.__file__).parent.glob("*.pyi")
    for node in ast.parse(stub.read_text()).body
    if isinstance(node, ast.FunctionDef | ast.ClassDef)
}


def returns(function):
    return ast.unparse(_NODES[function].returns)


def fields(kind):
    declared = (node for node in _NODES[kind].body if isinstance(node, ast.AnnAssign))
    return {node.target.id: ast.unparse(node.annotation) for node in declared}
