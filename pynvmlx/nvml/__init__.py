"""NVML, named as CuPy names its libraries' functions: `nvmlDeviceGetName` is `deviceGetName`.

Results are returned, failures raise `pynvmlx.NVMLError`, and the best version of each C function
is chosen when the library loads. GPUs have NVML's numbers here, whatever CUDA_VISIBLE_DEVICES says.
"""

from pynvmlx import _native  # noqa: F401  (It raises a clear error if nothing is compiled.)
from pynvmlx.nvml._base import *  # noqa: F403
from pynvmlx.nvml._constants import *  # noqa: F403
from pynvmlx.nvml._functions import *  # noqa: F403
