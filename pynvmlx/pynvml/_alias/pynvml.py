"""The importer gets the module that this one puts in its own place."""

import sys

from pynvmlx import pynvml

sys.modules[__name__] = pynvml
