"""Find the telling parts of a C++ kernel's name: its function, its operation and its data type.

Libraries launch many operations through one template, and name the operation deep in its arguments:
`elementwise_kernel<128, 2, gpu_kernel_impl<BinaryFunctor<float, float, float, MulFunctor>>>`.
"""

import re
from typing import NamedTuple

_ANONYMOUS = re.compile(r"\(anonymous namespace\)::|<unnamed>::")
# The second form of a lambda is that of Nsight Systems.
_LAMBDA = re.compile(r"::(\{lambda#\d+\}|\[lambda *\]|operator *(const)?(?=::[{\[]))")
_SCOPE = re.compile(r"(?<!\w)\w+::")
_WORD = re.compile(r"[A-Z]+\d*(?![a-z])|[A-Z]?[a-z\d]+")
_MANGLED_TOKEN = re.compile(r"L[a-z]n?\d+E|[ST][\dA-Z]*_|(\d{1,4})")

_FLOAT = r"(__nv_|__)?(b?float|half|double|fp[48])\d*(_t|_e\dm\d\w*)?"
_INTEGER = r"(unsigned |signed )?(bool|char|short|int|long)"
_TYPES = [re.compile(rf"\b({kinds})\b", re.IGNORECASE) for kinds in (_FLOAT, _INTEGER)]
#: A name that has only these words says how an operation is launched, but not which.
_PLUMBING = re.compile(
    r"(kernel|sm|u?int)\d*[xf]?|\d\w*|[abt]|impl|cuda|gpu|device|global|internal|launch|operator"
    r"|func|functor|wrapper|ops?|unary|binary|ternary|pointwise|scalar|list|alpha|nocast|enable|for"
    r"|or|later|only|to|vectorized|unrolled|elementwise|multi|tensor|apply|outputs|with|complex"
    r"|true|false|const|void|unsigned|signed|decltype"
)
#: A name with one of these words describes data or tuning. So do its own template arguments.
_DATA = re.compile(
    r"array|tuple|metadata|policy\d*|params|traits|config|calculator|iterator|type|state|shape"
    r"|strided|load|store"
)


class Parts(NamedTuple):
    namespace: str
    function: str
    #: Each of these two may be empty.
    operation: str
    data_type: str

    @property
    def is_launcher(self) -> bool:
        """Whether the function is as general as `elementwise_kernel` or CUTLASS's `Kernel`."""
        return all(map(_PLUMBING.fullmatch, words(self.function)))


def words(name: str) -> list[str]:
    """Split at underscores and capitals, and return the words in lower case."""
    return [word.lower() for word in _WORD.findall(name)]


def _without(brackets: str, name: str) -> str:
    """Remove each pair of these brackets with its contents, unless they are unbalanced."""
    kept, level = [], 0
    for part in re.split(f"([{re.escape(brackets)}])", name):
        level += part == brackets[0]
        if level == 0:
            kept.append(part)
        level -= part == brackets[1]
        if level < 0:
            break
    return "".join(kept) if level == 0 else name


def without_parameters(name: str) -> str:
    return re.sub(r"> (?=>)", ">", _without("()", _ANONYMOUS.sub("", name)))


def without_scopes(bare: str) -> str:
    """Remove the namespaces and lambdas of a name that has no parameters."""
    return _SCOPE.sub("", _LAMBDA.sub("", bare))


def _templates_of_mangled(name: str) -> str:
    """Demanglers refuse very long names, such as CUTLASS's. List the templates in one of those."""
    scopes: list[str] = []
    templates: list[str] = []
    end = 0
    while token := _MANGLED_TOKEN.search(name, end):
        end = token.end() + int(token[1] or 0)
        if token[1] and name[end : end + 1] == "I":
            templates.append(name[token.end() : end])
        elif token[1] and not templates:
            scopes.append(name[token.end() : end])
    return "::".join(scopes + templates[:1]) + f"<{', '.join(templates[1:])}>"


def _operation(function: str, arguments: str) -> str:
    """Return the first name among the template arguments that adds to the function's."""
    known = set(words(function))
    depth, data_depth = 0, None
    for token in re.findall(r"[<>,]|\b[^\W\d]\w*", arguments):
        depth += (token == "<") - (token == ">")
        if data_depth is not None:
            if depth < data_depth or (depth == data_depth and token == ","):
                data_depth = None
        elif any(map(_DATA.fullmatch, own := words(token))):
            data_depth = depth
        elif not any(kinds.fullmatch(token) for kinds in _TYPES) and any(
            word not in known and not _PLUMBING.fullmatch(word) for word in own
        ):
            return str(token)
    return ""


def parts(name: str) -> Parts:
    """A name that is not C++ is all `function`."""
    name = _templates_of_mangled(name) if name.startswith("_Z") else name
    bare = without_parameters(name).removeprefix("void ")
    bare = re.sub(r"^std::enable_if<.*?>::type ", "", bare)
    qualified, _, arguments = bare.partition("<")
    namespace, _, function = qualified.rpartition("::")
    # The parameters of a lambda are often the only place that has the data type.
    typed = without_parameters(re.sub(r"lambda\(([^()]*)\)", r"lambda \1", name)).partition("<")[2]
    data_type = next((found[0] for kinds in _TYPES if (found := kinds.search(typed))), "")
    if "OpaqueType<" in typed:  # PyTorch moves bytes of any type, so what was found is an index's.
        data_type = ""
    return Parts(namespace, function, _operation(function, without_scopes(arguments)), data_type)
