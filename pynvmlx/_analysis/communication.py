"""Recognize communication kernels by name. They spin while they wait for other ranks."""

import re

# A word such as "all_reduce" is not enough: Inductor names the kernels that compute on a
# collective's result after it, and local reductions use the word too.
_FUNCTIONS = (
    r"nccl[A-Za-z]*Kernel",
    # The custom all-reduces of vLLM and SGLang, and those that they take from MSCCL++.
    r"cross_device_reduce_",
    r"all_reduce_(one|two)_shot_",
    r"allreduce_LL_\dnode",
    # Those from FlashInfer and TensorRT-LLM, which may have a normalization fused in.
    r"allreduce_fusion_kernel_",
    r"(one|two)[sS]hotAll[rR]educe\w*Kernel",
    # PyTorch's symmetric memory.
    r"multimem_\w*(reduce|all_gather)_kernel",
    r"(one|two)_shot_all_reduce_kernel",
    r"c10d::(symmetric_memory|nvshmem_extension)::",
    # DeepEP. Its layout kernel only counts the rank's own tokens.
    r"deep_ep::(?!(\w+::)*get_dispatch_layout)",
    r"hybrid_ep::(dispatch|combine|device_sync)_kernel",
    # What NVSHMEM launches for its calls on a stream.
    r"nvshmemi_",
    r"(alltoall|barrier|broadcast|f?collect|rdxn|reducescatter|sync)\w*_on_stream_kernel",
)
# Match at the start, so that a type among another kernel's arguments does not count.
_NAME = re.compile(
    rf"(void )?(\w+::|\(anonymous namespace\)::|<unnamed>::)*({'|'.join(_FUNCTIONS)})"
)


def is_communication(kernel_name: str) -> bool:
    return _NAME.match(kernel_name) is not None
