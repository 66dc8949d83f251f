"""The hooks into real CPU builds of PyTorch. PYNVMLX_TORCH_PYTHON names a Python with another."""

import collections
import importlib.util
import os
import re
import sys

import numpy as np
import pytest
from support import children, jobs, pythons, stacks
from support.gpu import names, owners
from support.stalls import LONG_S

pytestmark = pytest.mark.simulated

PROGRAM = children.TESTS / "native/torch_program.py"
LAYERS = [f"Net.layers.{layer}.{name}" for layer in range(3) for name in ("up", "down")]


def python_with_torch(which):
    if which == "other":
        python = os.environ.get("PYNVMLX_TORCH_PYTHON")
        assert python or not os.environ.get("PYNVMLX_REQUIRE_PYTHONS"), "no second PyTorch"
        return python or pytest.skip("PYNVMLX_TORCH_PYTHON names no program")
    return sys.executable if importlib.util.find_spec("torch") else pytest.skip("needs torch")


def kernels_library(folder):
    source = children.TESTS / "native/torch_kernels.cpp"
    return jobs.compile_program(source, folder / "kernels.so", "-shared", "-fPIC")


class Kernel:
    def __init__(self, trace, row, name, owner):
        frames = stacks.frames(trace, row["stack_id"])
        self.name, self.owner, self.kinds = name, owner, list(frames["kind"])
        self.functions = stacks.functions(trace, row["stack_id"])
        self.is_backward = "backward" in self.kinds
        self.lines = [text.strip() for text in frames["source"][frames["is_user"]] if text]
        paths = frames["function"][frames["kind"] == "module"]
        self.module = re.sub(r"^Net_\d", "Net", paths[-1]) if len(paths) else None


def kernels_of(trace):
    rows = zip(trace.kernels, names(trace), owners(trace), strict=True)
    return [Kernel(trace, *row) for row in rows]


def count_by_module(kernels, name, *, is_backward):
    return collections.Counter(
        k.module for k in kernels if (k.name, k.is_backward) == (name, is_backward)
    )


def check_plain(kernels):
    assert count_by_module(kernels, "aten::addmm", is_backward=False) == dict.fromkeys(LAYERS, 2)
    assert count_by_module(kernels, "aten::mm", is_backward=True) == dict.fromkeys(LAYERS, 4)
    # Autograd sums a bias's gradient only after the node has ended.
    assert count_by_module(kernels, "aten::sum", is_backward=True) == dict.fromkeys(LAYERS, 2)
    tanh = [k for k in kernels if k.name == "aten::tanh_backward"]
    assert {(k.lines[1], k.lines[2], k.lines[-1]) for k in tanh} == {
        ("loss.backward()", "loss = model(ones()).sum()", "hidden = hidden.tanh()")
    }
    sums = [k for k in kernels if k.name == "aten::add_"]
    accumulated = [k.functions[-2:] for k in sums if k.is_backward]
    assert accumulated == [["(backward)", "AccumulateGrad"]] * 12
    assert [k.owner for k in sums if not k.is_backward] == ["Optimizer.step#SGD.step"] * 24
    assert {k.owner for k in tanh} == {"step"}
    assert (kernels[-1].name, kernels[-1].is_backward, kernels[-1].owner) == (
        "aten::tanh",
        False,
        None,
    )


def check_view_without_a_kernel(kernels):
    lines = {k.name: k.lines[-1] for k in kernels if k.is_backward and "node" not in k.kinds}
    assert lines["aten::copy_"] == "part = ones()[:, :2]"
    assert lines["aten::tanh_backward"] == "loss = part.tanh().sum()"


def check_custom_function(kernels):
    (kernel,) = [k for k in kernels if k.name == "aten::mul" and k.is_backward]
    assert kernel.lines[-2:] == ["scaled = Scale.apply(ones())", "return gradient * 2"]


def check_checkpointed(kernels):
    assert count_by_module(kernels, "aten::mm", is_backward=True) == dict.fromkeys(LAYERS, 2)
    again = [k for k in kernels if k.name == "aten::tanh" and k.is_backward]
    assert sorted(k.module for k in again) == [f"Net.layers.{layer}" for layer in range(3)]
    # They are no part of the node that happened to need them first.
    assert not any("return self.down(hidden)" in k.lines for k in again)


def check_several_threads(kernels):
    found = [k.functions[-1] for k in kernels if k.name == "aten::tanh_backward"]
    assert sorted(found) == ["first", "second", "second"]


def check_replayed(kernels):
    assert count_by_module(kernels, "aten::addmm", is_backward=False) == dict.fromkeys(LAYERS, 2)
    assert count_by_module(kernels, "aten::mm", is_backward=True) == dict.fromkeys(LAYERS, 4)
    assert {k.owner for k in kernels} == {"captured step"}
    (lines,) = {tuple(k.lines[1:4]) for k in kernels if k.name == "aten::tanh_backward"}
    assert lines == ("kernels.replay(graph)", "loss.backward()", "loss = model(ones()).sum()")


def check_distributed(kernels):
    paths = [path.replace("Net", "DistributedDataParallel.module") for path in LAYERS]
    assert count_by_module(kernels, "aten::mm", is_backward=True) == dict.fromkeys(paths, 2)
    assert {k.owner for k in kernels if k.name == "aten::addmm"} == {
        "DistributedDataParallel.forward"
    }


CHECKS = {
    "plain": check_plain,
    "view_without_a_kernel": check_view_without_a_kernel,
    "custom_function": check_custom_function,
    "checkpointed": check_checkpointed,
    "reentrant": check_checkpointed,
    "several_threads": check_several_threads,
    "replayed": check_replayed,
    "distributed": check_distributed,
}


@pytest.mark.parametrize("which", ["own", "other"])
def test_each_kernel_of_a_training_has_its_forward_line_module_and_range(which, tmp_path):
    """One job has all the cases, since importing PyTorch takes longer than they do."""
    python = python_with_torch(which)
    job, t = pythons.record([python, PROGRAM, kernels_library(tmp_path)], tmp_path)
    assert (t._data.notes, jobs.losses(t)) == ([], {})
    kernels = kernels_of(t)
    for function, check in CHECKS.items():
        check([k for k in kernels if function in k.functions])

    main = t.processes["pid"][0]
    on_other_thread = [
        k for k, row in zip(kernels, t.kernels, strict=True) if row["thread"] != main
    ]
    assert count_by_module(on_other_thread, "aten::mm", is_backward=True) == dict.fromkeys(
        LAYERS, 2
    )
    assert count_by_module(on_other_thread, "aten::sum", is_backward=True) == dict.fromkeys(
        LAYERS, 1
    )
    assert not any(name.startswith("aten::") for name in names(t, "ranges"))
    if which == "own":
        assert job.stdout == jobs.run([python, PROGRAM], tmp_path).stdout


def test_hooks_follow_a_late_import_and_end_with_their_trace(tmp_path):
    python_with_torch("own")
    children.run(
        f"""
        import ctypes
        from support.gpu import names, owners
        from support.waiting import wait_until
        def step():
            with torch.profiler.record_function("step"):
                torch.nn.Linear(4, 4)(torch.ones(2, 4)).sum().backward()
        def has_step():
            step()
            return "step" in names(early.read(), "ranges")
        with pynvmlx.Tracer(stacks=True) as early:
            import torch
            wait_until(has_step)
        ctypes.CDLL({str(kernels_library(tmp_path))!r}).launch_kernels_of_operators()

        with pynvmlx.trace() as t:
            step()
        assert len(t.ranges) == 0 < len(t.kernels)
        with pynvmlx.trace(operators=True) as t:
            step()
        assert owners(t) == names(t) and len(t.frames) == 0
        rows = {{row["name"]: row for row in t.summary("operator")}}
        assert (rows["aten::linear"]["count"], rows["aten::linear"]["self_ns"]) == (1, 0)
        assert rows["aten::linear"]["total_ns"] == rows["aten::addmm"]["total_ns"] > 0
        assert rows["AddmmBackward0"]["total_ns"] > 0
        with pynvmlx.trace(stacks=True) as t, torch.profiler.profile() as other:
            step()
        assert names(t, "ranges") == ["step"] and "backward" in t.frames["kind"]
        assert "aten::addmm" in {{event.name for event in other.events()}}
        """
    )


# Every symbol is there, but a record does not do what it should.
_SYMBOLS = [
    "_ZN2at17addGlobalCallbackENS_22RecordFunctionCallbackE",
    "_ZN2at14removeCallbackEm",
    "_ZNK2at14RecordFunction4nameEv",
    "_ZNK2at14RecordFunction7isAsyncEv",
    "_ZN2at14RecordFunction15currentThreadIdEv",
    "_ZN5torch8profiler4impl12profilerTypeEv",
    "_ZN2at15sequence_number17get_and_incrementEv",
    "_ZN2at14RecordFunction6beforeEPKcl",
    "_ZN2at14RecordFunctionC1ENS_11RecordScopeE",
    "_ZN2at14RecordFunctionD1Ev",
    "_ZN2at14RecordFunction9_setAsyncEv",
]


@pytest.mark.parametrize(
    "symbols", [_SYMBOLS[1:], _SYMBOLS], ids=["lacks one", "behaves otherwise"]
)
def test_unknown_pytorch_gives_plain_stacks_and_one_note(symbols, tmp_path):
    source = "".join(f"long {name}(void) {{ return 0; }}\n" for name in symbols)
    library = children.compile_c(source, tmp_path / "libtorch_cpu.so")
    code = f"import ctypes; ctypes.CDLL({str(library)!r}); Gpu().spin(); time.sleep({LONG_S})"
    jobs.run(jobs.record(code, "-q"), tmp_path)
    t = jobs.load(tmp_path / "run")
    (note,) = t._data.notes
    assert note.startswith("This build of PyTorch differs")
    assert jobs.count(t) == 1
    assert np.all(t.kernels["stack_id"] >= 0)
