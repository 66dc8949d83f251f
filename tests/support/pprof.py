"""Profiles as Go's pprof reads them."""

import os
import re
import shutil
import subprocess

import pytest


def pprof(path, *flags):
    if not shutil.which("go"):
        assert not os.environ.get("PYNVMLX_REQUIRE_PPROF"), "go is missing"
        pytest.skip("needs Go")
    words = ["go", "tool", "pprof", *flags, path]
    result = subprocess.run(words, capture_output=True, text=True, check=True)
    assert result.stderr == ""
    return result.stdout


def top(path, *flags):
    """Each name's own figure, and that with what it calls."""
    text = pprof(path, "-top", "-nodefraction=0", *flags)
    rows = re.findall(
        r"^ *(\d+)(?:ns|B)? +\S+% +\S+% +(\d+)(?:ns|B)? +\S+% +(.*)$", text, re.MULTILINE
    )
    return {name: (int(own), int(total)) for own, total, name in rows if int(total)}
