"""Includes, and the imports of Cython files, point down only. import-linter checks the rest."""

import configparser
import re

import pytest
from support.children import TESTS

ROOT = TESTS.parent
CORE_LAYERS = """
    recording
    sampling | tracing/session
    hooks
    tracing/memory
    tracing/host | tracing/activity | perfmon
    stacks | drivers
    discovery
    storage | base
    """


def depths(layers):
    lines = layers.strip().splitlines()
    return {name.strip(): depth for depth, line in enumerate(lines) for name in line.split("|")}


def upward(files, layer_of, pattern, layers):
    """Each file that uses a layer which is not below its own, with that layer."""
    depth = depths(layers)
    uses = {(file, used) for file in files for used in re.findall(pattern, file.read_text(), re.M)}
    assert uses
    return sorted(
        (file.name, used)
        for file, used in uses
        if used in depth and used != layer_of(file) and depth[used] <= depth[layer_of(file)]
    )


def test_core_includes_only_lower_layers():
    def layer_of(file):
        folder = file.parent.relative_to(ROOT / "csrc").as_posix()
        return folder.removesuffix("/cpython")

    files = [f for f in ROOT.glob("csrc/*/**/*.*") if "simulated" not in f.parts]
    assert upward(files, layer_of, r'^#include "(.+)/\w+\.h"', CORE_LAYERS) == []


@pytest.mark.skipif(not (ROOT / ".importlinter").exists(), reason="needs the checkout")
def test_cython_imports_only_lower_layers():
    settings = configparser.ConfigParser()
    settings.read(ROOT / ".importlinter")
    layers = settings["importlinter:contract:layers"]["layers"]
    files = list(ROOT.glob("pynvmlx/*/*.pyx"))
    assert upward(files, lambda file: file.parent.name, r"^ *from pynvmlx\.(\w+)", layers) == []
