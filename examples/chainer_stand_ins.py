"""Import this before Chainer 7.8.1, to run it on today's Python, NumPy, setuptools and CuPy.

It changes no installed file, and is harmless where Chainer would run without it.
"""

import os
import sys
import types

import numpy as np

# Chainer's check at import needs numpy.distutils, which Python 3.12 lacks, and pkg_resources, which
# recent setuptools lacks. All that it does is to warn: of macOS's BLAS, and of a CuPy after 7.
_check = types.ModuleType("chainer._environment_check")
vars(_check)["check"] = lambda: None
sys.modules.setdefault(_check.__name__, _check)

# NumPy 2 removed sctypes, which Chainer reads at import. NumPy 1.24 removed float, which
# resize_images uses.
vars(np).setdefault(
    "sctypes",
    {"int": [np.int8, np.int16, np.int32, np.int64], "float": [np.float16, np.float32, np.float64]},
)
vars(np).setdefault("float", float)

# CuPy 14 has no cuDNN bindings. Chainer then uses its own kernels, and warns unless told to.
os.environ.setdefault("CHAINER_CUDNN", "0")
