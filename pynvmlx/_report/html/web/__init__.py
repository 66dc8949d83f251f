"""Bundle the page's scripts and styles into one document, without Node.js.

The scripts are ES modules that use only `import { … } from "./….js"`, and `export` in front of a
function, class or constant.
"""

import base64
import hashlib
import re
import string
from importlib import resources

_IMPORT = re.compile(r'^import (\{[^}]*\}) from "\./(\w+)\.js";$', re.MULTILINE)
_EXPORT = re.compile(r"^export ((?:async )?(?:function\*?|class|const) (\w+))", re.MULTILINE)
_STYLES = ("theme", "layout", "summary", "tables", "timeline", "code", "memory", "ranks")


def _read(name: str) -> str:
    return resources.files(__name__).joinpath(name).read_text("utf-8")


def _script() -> str:
    """Concatenate the modules in import order, each in its own scope."""
    modules: dict[str, str] = {}

    def include(name: str) -> None:
        if name in modules:
            return
        text = _read(f"{name}.js")
        for _, needed in _IMPORT.findall(text):
            include(needed)
        names = ", ".join(match[2] for match in _EXPORT.finditer(text))
        body = _EXPORT.sub(r"\1", _IMPORT.sub(r"const \1 = $\2;", text))
        modules[name] = f"const ${name} = (() => {{\n{body}return {{ {names} }};\n}})();\n"

    include("main")
    return "".join(modules.values())


def _allowed(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"


def document(title: str, data: str) -> str:
    """The title is HTML. The policy lets the browser run this script alone, and fetch nothing."""
    script, style = _script(), "".join(_read(f"{name}.css") for name in _STYLES)
    policy = (
        f"default-src 'none'; script-src {_allowed(script)}; style-src {_allowed(style)}; "
        "img-src data:; base-uri 'none'; form-action 'none'"
    )
    parts = {"title": title, "policy": policy, "style": style, "data": data, "script": script}
    return string.Template(_read("page.html")).substitute(parts)
