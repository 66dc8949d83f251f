"""The Python examples in the README and the docs run, in order, on the simulated driver."""

import re
import shutil

import pytest
from support import children
from support.manual import FENCE, PAGES

pytestmark = pytest.mark.simulated

#: The tests of the integrations cover these.
_FRAMEWORKS = re.compile(r"\b(import (cupy|torch)|trainer\.extend|Trainer)\b")
_EXTRAS = {"plot(": "matplotlib", "to_pandas": "pandas", "duckdb": "duckdb", "parquet": "pyarrow"}

# What the examples leave to the reader.
_PROGRAM = """
from support.gpu import Gpu

_gpu = Gpu()

def work(batch=None):
    with pynvmlx.annotate("step"):
        _gpu.fill(2_000_000)
    _gpu.synchronize()
    time.sleep(0.01)

train = step = work_and_synchronize = work
batches = range(3)
"""
_NVML_ONLY = """
from pynvmlx.testing import simulated_gpus

_block = simulated_gpus(2)
gpu, _ = _gpus = _block.__enter__()
gpu.answer("nvmlDeviceGetSamples", [1, [{"timeStamp": 5, "sampleValue": {"uiVal": 7}}]])
"""
_AROUND = {"nvml": (_NVML_ONLY, ""), "testing": (_NVML_ONLY, "test_one_gpu_is_lost(_gpus)")}


def examples_of(page):
    blocks = FENCE.findall(page.read_text("utf-8"))
    return [code for kind, code in blocks if kind == "python" and not _FRAMEWORKS.search(code)]


@pytest.mark.parametrize("page", [*filter(examples_of, PAGES)], ids=lambda page: page.name)
def test_examples_run(page, tmp_path):
    before, after = _AROUND.get(page.stem, (_PROGRAM, ""))
    code = "\n".join([before, *examples_of(page), after])
    for words, module in _EXTRAS.items():
        if words in code:
            pytest.importorskip(module)
    shutil.copytree(children.TESTS / "data/format-1/job-h100", tmp_path / "run")
    (tmp_path / "tests").symlink_to(children.TESTS)
    child = children.run(code, cwd=tmp_path, MPLBACKEND="agg")
    assert "Traceback" not in child.stderr
