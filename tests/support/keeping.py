"""Keep what a test made on the GPU, so that it can become a file of tests/data."""

import os
import shutil
from pathlib import Path


def keep(*paths):
    if folder := os.environ.get("PYNVMLX_KEEP_RECORDINGS"):
        Path(folder).mkdir(parents=True, exist_ok=True)
        for path in paths:
            shutil.copy(path, folder)
