"""Replace this module with pynvmlx.pynvml, so that `import pynvml` returns that."""

import sys

from pynvmlx import pynvml

sys.modules[__name__] = pynvml
