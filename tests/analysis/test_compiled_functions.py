"""Scopes from XLA's ranges, and compiling told apart from the steady state."""

import collections
import importlib.util
import itertools
import sys

import numpy as np
import pytest
from support import children, jobs, made_up
from support.made_up import kernel, sample, stacked_job

import pynvmlx
from pynvmlx import Trace
from pynvmlx._analysis.calltree.xla import Xla

MODULE = "XlaModule:#hlo_module=jit_f,program_id=7#"
GRAPH = "Thunk:#hlo_op=command_buffer_1#"


def recorded(name):
    """One JAX program on an H200, with and without XLA's CUDA graphs.

    `simulate` and `simple` scan over the scopes `diffuse` and `react`, of which the second calls
    the jitted `mix`. `flat` has four identical layers, each in a scope of its own.
    """
    return pynvmlx.load(children.TESTS / "data" / f"{name}.pnx")


def kernel_scopes(tables):
    which, origins = Xla(tables).origins(tables, np.zeros(1, bool))
    found = collections.defaultdict(set)
    for name, index in zip(tables.names[tables.rows["kernels"]["name_id"]], which, strict=True):
        paths = [frame.function for frame in origins[index] if frame.kind == "scope"]
        pairs = itertools.pairwise(["", *paths])
        if scope := tuple(path.removeprefix(f"{outer}/") for outer, path in pairs):
            found[scope[0], name].add(scope)
    return found


def test_scopes_of_replayed_kernels_never_contradict_those_without_graphs():
    replayed, truth = (kernel_scopes(recorded(n)._data) for n in ("xla-graphs", "xla-no-graphs"))
    assert replayed.keys() == truth.keys()
    for key, (scope,) in replayed.items():
        assert {true[: len(scope)] for true in truth[key]} == {scope}
    assert replayed["jit(simple)", "loop_add_fusion"] == {("jit(simple)", "diffuse")}
    assert replayed["jit(simple)", "loop_reduce_fusion"] == {("jit(simple)", "react", "jit(mix)")}
    assert len(truth["jit(flat)", "loop_subtract_fusion_3"]) == 4


def test_scopes_are_functions_but_the_calling_line_keeps_their_time():
    tables = recorded("xla-no-graphs")._data
    caller = stacked_job(kernels=[kernel(stack="main:11")]).rows
    tables.rows.update(stacks=caller["stacks"], frames=caller["frames"])
    kernels = tables.rows["kernels"]
    is_main = kernels["thread"] == tables.rows["processes"]["pid"][0]
    kernels["stack_id"][is_main] = 0
    counts = dict(Trace(tables).summary("function")[["name", "count"]].tolist())
    assert counts["jit(simulate)/diffuse"] == 4 * 20
    assert counts["jit(mix)/dot_general"] == 4 * (20 + 20 + 4)
    assert not [name for name in counts if "eval_jaxpr" in name or "while" in name]
    durations = kernels["end_ns"] - kernels["start_ns"]
    steady, tuning = durations[is_main].sum(), durations[~is_main].sum()
    for by in "line", "file":
        rows = Trace(tables).summary(by)[["self_ns", "compile_ns"]]
        assert rows.tolist() == [(tuning, tuning), (steady, 0)]


def thunk(op, name=None):
    return f"Thunk:#{'' if name is None else f'name={name},'}hlo_op={op},unique_hlo_op_id=1#"


def under(chain, kernels=("k",), thunks=()):
    """One launch of the kernels in nested ranges. The thunks lie in the last of those."""
    names = list(dict.fromkeys([*chain, *thunks, *kernels]))
    ranges = [
        made_up.span(0, 99, id=n + 1, parent=min(n, len(chain)) or -1, name_id=names.index(name))
        for n, name in enumerate([*chain, *thunks])
    ]
    owned = {"range_id": len(chain), "correlation": 1, "stack": "main:1"}
    rows = [kernel(name_id=names.index(name), **owned) for name in kernels]
    return stacked_job(names, ranges=ranges, kernels=rows)


@pytest.mark.parametrize(
    ("chain", "expected"),
    [
        ([MODULE, thunk("a", "jit(f)/jit(main)/cond/branch_1_fun/body/mul")], ("body", "mul")),
        ([MODULE, thunk("a", "jit(f)/jvp(net/dense)/a,b")], ("jvp(net/dense)", "a,b")),
        ([MODULE, thunk("while.1", "jit(f)/solve/while"), "mine", thunk("copy")], ("solve",)),
        ([MODULE.replace("#", "#prefix=jit(f)/all,", 1), thunk("a", "part")], ("all", "part")),
    ],
)
def test_names_of_thunks(chain, expected):
    assert kernel_scopes(under(chain)) == {("jit(f)", "k"): {("jit(f)", *expected)}}


@pytest.mark.parametrize(
    ("seen", "runs", "expected"),
    [
        (["add.1"], 1, ("net", "add.1")),
        (["add.1", "add.2"], 2, ("net",)),
        (["add.1", "add.2"], 1, ("net",)),
        (["add.1", "add.2"], 3, ()),
        (["add.1"], 2, ()),
        (["mul"], 1, ()),
    ],
)
def test_shared_kernel_gets_only_what_all_its_thunks_share(seen, runs, expected):
    thunks = [thunk(op, f"jit(f)/net/{op}") for op in seen]
    found = kernel_scopes(under([MODULE, GRAPH], ["add_1"] * runs, thunks))
    assert found == {("jit(f)", "add_1"): {("jit(f)", *expected)}}


def test_work_in_a_compile_range_has_no_scope():
    rows = Trace(under(["XlaCompile:#module=jit_f#", MODULE])).summary("function")
    assert rows[["name", "self_ns", "compile_ns"]].tolist() == [
        ("main", 0, 10),
        ("(compiling)", 10, 10),
    ]


def test_users_work_beside_a_compile_range_is_steady():
    tables = under(["XlaCompile:#module=jit_f#"])
    tables.rows["kernels"][["range_id", "launch_ns"]] = -1, made_up.EPOCH + 5
    assert Trace(tables).summary("line")["compile_ns"].tolist() == [0]
    tables.rows["kernels"]["stack_id"] = -1
    assert Trace(tables).summary("line")["compile_ns"].tolist() == [10]


@pytest.mark.parametrize(
    ("frame", "is_compiling"),
    [
        ("jax/_src/compiler.py:backend_compile_and_load", True),
        ("jax/_src/compiler.py:<module>", False),
        ("jax/_src/interpreters/pxla.py:MeshComputation.compile", True),
        ("jax/_src/interpreters/pxla.py:ExecuteReplicated.__call__", False),
        ("jax/_src/pjit.py:_cpp_pjit.<locals>.cache_miss", False),
        ("jax/_src/interpreters/partial_eval.py:trace_to_jaxpr_nounits", False),
        ("torch/_dynamo/convert_frame.py:_compile", True),
        ("torch/_dynamo/eval_frame.py:compile_wrapper", False),
        ("torch/_inductor/compile_fx.py:compile_fx_backward", True),
        ("torch/_inductor/compile_fx.py:cudagraphify.<locals>.run", False),
        ("torch/_inductor/runtime/triton_heuristics.py:benchmark_all_configs", True),
        ("torch/_inductor/runtime/triton_heuristics.py:CachingAutotuner.run", False),
        ("triton/runtime/autotuner.py:Autotuner._bench", True),
        ("triton/runtime/autotuner.py:Autotuner.run", False),
        ("cupy/cuda/compiler.py:_compile_with_cache_cuda", True),
        ("not_cupy/cuda/compiler.py:_compile_with_cache_cuda", False),
    ],
)
def test_compiling_is_known_by_library_frames(frame, is_compiling):
    stack = f"main:1 > /lib/{frame}:5 > (inferred)"
    tables = stacked_job(kernels=[kernel(stack=stack), kernel(0, 1, stack="main:1")])
    (row,) = Trace(tables).summary("line")
    assert (row["total_ns"], row["compile_ns"]) == (11, 10 * is_compiling)


def test_users_code_that_jax_traces_is_compile_time():
    tracing = "main:1 > /lib/jax/_src/interpreters/partial_eval.py:trace_to_jaxpr:5 > model:11"
    samples = [sample(0, 70, tracing), sample(70, 5, "main:1 > model:11")]
    rows = Trace(stacked_job(stack_samples=samples)).summary("function")
    assert rows[["name", "wall_ns", "compile_wall_ns"]].tolist() == [
        ("main", 75, 70),
        ("model", 75, 70),
        ("(compiling)", 70, 70),
    ]


_COMPILED = """\
import torch
from support.gpu import Gpu
import pynvmlx
gpu = Gpu()
@torch.library.custom_op("test::work", mutates_args=())
def work(x: torch.Tensor) -> torch.Tensor:
    gpu.spin()
    return x.clone()
work.register_fake(torch.empty_like)
@torch.compiler.disable
def plain(): gpu.spin()
@torch.compile(backend="eager")
def model(x):
    x = work(x)
    plain()  # first break
    x = work(x)
    plain()  # second break
    return work(x)
model(torch.ones(1))
with pynvmlx.trace(stacks=True) as t:
    model(torch.ones(1))  # the call
t.save("job.pnx")
"""


@pytest.mark.skipif(not importlib.util.find_spec("torch"), reason="needs PyTorch")
def test_graphs_of_torch_compile_go_to_the_calling_line_and_not_to_graph_breaks(tmp_path):
    (tmp_path / "job.py").write_text(_COMPILED)
    jobs.run([sys.executable, "job.py"], tmp_path)
    t = pynvmlx.load(tmp_path / "job.pnx")
    lines, functions = (t.summary(by) for by in ("line", "function"))
    lines = lines[lines["function"] == "model"][["source", "count"]].tolist()
    assert {line for line in lines if line[1]} == {
        ("plain()  # first break", 1),
        ("plain()  # second break", 1),
    }
    counts = dict(functions[["name", "count"]].tolist())
    assert (counts["torch.compile(model)"], counts["model"], counts["<module>"]) == (3, 2, 5)
    assert not any("resume" in name for name in counts)
