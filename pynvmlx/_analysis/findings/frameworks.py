"""Tell which framework a job uses, so that advice can be given in that framework's terms."""

import functools
import re
from collections.abc import Mapping
from typing import Literal

from pynvmlx._model.tables import Tables

Name = Literal["JAX", "PyTorch", "Triton", "Chainer", "CuPy", "CUDA"]
#: The same advice in the terms of several frameworks. It must have an entry for "CUDA".
Advice = Mapping[Name, str]

_INDUCTOR = r"\ntriton_(poi|red|per|tem)_"
#: What each framework leaves in the names of kernels and ranges, and the folder of its frames.
#: JAX comes first, because its programs often load their data with PyTorch.
_SIGNS: dict[Name, tuple[str, str]] = {
    "JAX": (r"XlaModule:|\n(loop|input)_\w*fusion", "/jax/_src/"),
    "PyTorch": (f"at::native::|{_INDUCTOR}", "/torch/"),
    "CuPy": (r"\ncupy_", "/cupy/"),
}
#: An environment is often named after a framework that this job does not use.
_ENVIRONMENT = re.compile(r"^.*/lib(64)?/python3[^/\n]*", re.MULTILINE)
#: Advice that has no entry for a framework is that for the one beneath it.
_BUILT_ON: dict[Name, Name] = {"Triton": "PyTorch", "Chainer": "CuPy"}


class Framework:
    def __init__(self, metadata: Tables) -> None:
        self._metadata = metadata

    @functools.cached_property
    def _names(self) -> str:
        return "\n".join(["", *self._metadata.names.tolist()])

    @functools.cached_property
    def _frames(self) -> str:
        frames = self._metadata.rows["frames"][["file", "function"]].tolist()
        lines = "\n".join(f"/{file}:{function}" for file, function in frames)
        return _ENVIRONMENT.sub("", lines)

    def has_name(self, pattern: str) -> bool:
        """Whether the name of any kernel, range or API call has a match of the pattern."""
        return re.search(pattern, self._names) is not None

    def has_frame(self, file: str, function: str = r"\w+") -> bool:
        """Whether a frame's path has the first pattern, and its function is the second.

        Before Python 3.11, the name of a method lacks that of its class.
        """
        return re.search(rf"{file}.*:(\S+\.)?{function}$", self._frames, re.MULTILINE) is not None

    @functools.cached_property
    def name(self) -> Name:
        """Kernels outrank frames, since a job may import a framework that does none of its work."""
        found = [name for name, (pattern, _) in _SIGNS.items() if self.has_name(pattern)]
        found += [name for name, (_, folder) in _SIGNS.items() if self.has_frame(folder)]
        name: Name = found[0] if found else "CUDA"
        if name == "CuPy" and self.has_frame("/chainer/"):
            return "Chainer"
        # A model that has a few Triton kernels is tuned like any other model.
        has_model = self.is_compiled or self.has_frame("/torch/nn/modules/", "_call_impl")
        if name != "JAX" and not has_model and self.has_frame("/triton/runtime/jit", "run"):
            return "Triton"
        return name

    @functools.cached_property
    def is_compiled(self) -> bool:
        """Whether the job uses torch.compile. Dynamo is often imported without being used."""
        return self.has_name(_INDUCTOR) or self.has_frame("/_inductor/output_code", "__call__")

    def choose(self, advice: Advice) -> str:
        name = self.name if self.name in advice else _BUILT_ON.get(self.name, "CUDA")
        return advice.get(name, advice["CUDA"])
