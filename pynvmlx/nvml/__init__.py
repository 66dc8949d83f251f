"""NVML, spelled as CuPy spells its libraries: `nvmlDeviceGetName` is `deviceGetName`.

Results are returned, failures raise `pynvmlx.NVMLError`, and the best version of each C function
is chosen when the library loads. GPUs have NVML's numbers here, whatever CUDA_VISIBLE_DEVICES says.
"""

from pynvmlx import _native  # noqa: F401  (It explains itself if the package is not compiled.)
from pynvmlx.nvml._base import *  # noqa: F403
from pynvmlx.nvml._clocks import *  # noqa: F403
from pynvmlx.nvml._confidential import *  # noqa: F403
from pynvmlx.nvml._constants import *  # noqa: F403
from pynvmlx.nvml._ecc import *  # noqa: F403
from pynvmlx.nvml._events import *  # noqa: F403
from pynvmlx.nvml._fabric import *  # noqa: F403
from pynvmlx.nvml._fields import *  # noqa: F403
from pynvmlx.nvml._gpm import *  # noqa: F403
from pynvmlx.nvml._identity import *  # noqa: F403
from pynvmlx.nvml._mig import *  # noqa: F403
from pynvmlx.nvml._modes import *  # noqa: F403
from pynvmlx.nvml._nvlink import *  # noqa: F403
from pynvmlx.nvml._pci import *  # noqa: F403
from pynvmlx.nvml._power import *  # noqa: F403
from pynvmlx.nvml._power_profiles import *  # noqa: F403
from pynvmlx.nvml._processes import *  # noqa: F403
from pynvmlx.nvml._system import *  # noqa: F403
from pynvmlx.nvml._thermal import *  # noqa: F403
from pynvmlx.nvml._topology import *  # noqa: F403
from pynvmlx.nvml._usage import *  # noqa: F403
from pynvmlx.nvml._video import *  # noqa: F403
