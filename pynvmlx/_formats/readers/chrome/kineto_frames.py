"""Parse the names of Kineto's Python function events and backward nodes."""

import re
import sys

from pynvmlx._model.frames import Frame

#: The prefix of the event around a backward node, its hooks and the summing of its results.
EVALUATE = "autograd::engine::evaluate_function: "

_FUNCTION = re.compile(r"(.*)\(([0-9]{1,9})\): (.*)", re.DOTALL)
_MODULE = re.compile(r"nn\.Module: (.+)_[0-9]+", re.DOTALL)
# PyTorch strips the sys.path prefix from file names, so libraries are recognized by package name.
_PACKAGES = (
    "torch torchvision torchaudio torchmetrics triton functorch numpy scipy pandas PIL sklearn "
    "transformers diffusers accelerate datasets tokenizers peft timm einops deepspeed megatron "
    "apex flash_attn xformers vllm sglang lightning pytorch_lightning ray tqdm wandb tensorboard "
    "cupy jax sympy typing_extensions IPython ipykernel tornado zmq traitlets pytest _pytest pluggy"
)
_LIBRARIES = sys.stdlib_module_names | set(_PACKAGES.split())
_LIBRARY_PATH = re.compile(r"(site|dist)-packages|/lib(64)?/python3|torchinductor_|^<frozen")


def parse(name: str) -> Frame:
    """Kineto gives the function's first line, not the line that was running."""
    if module := _MODULE.fullmatch(name):  # Its path is known only once all calls are read.
        return Frame(kind="module", module=module[1])
    if not (match := _FUNCTION.fullmatch(name)):
        return Frame(re.sub(r" at 0x[0-9a-f]+>$", ">", name))
    file = match[1]
    package = re.split(r"[/\\]", file)[0].removesuffix(".py")
    is_user = package not in _LIBRARIES and not _LIBRARY_PATH.search(file)
    return Frame(match[3], file, first_line=int(match[2]), is_user=is_user)


def parse_node(name: str) -> Frame:
    return Frame(name.removeprefix(EVALUATE).removeprefix("torch::autograd::"), kind="node")
