"""Kernels of torch.compile are named by the comments in Inductor's generated wrapper."""

import sys

import pytest
from support import children, jobs

# In the form that PyTorch 2.13 writes.
WRAPPER = """\
def partition_0(args):
    primals_1, primals_2, s0 = args
    with torch.cuda._DeviceGuard(0):
        torch.cuda.set_device(0)
        buf0 = empty_strided_cuda((s0, 64), (64, 1), torch.float32)
        # Topologically Sorted Source Nodes: [qkv], Original ATen: [aten.t, aten.mm]
        extern_kernels.mm(primals_1, primals_2, out=buf0)
        del primals_2
        buf1 = buf0; del buf0  # reuse
        # Topologically Sorted Source Nodes: [qkv, gelu], Original ATen: [aten.addmm, aten.gelu]
        triton_poi_fused_addmm_gelu_0_xnumel = 64*(s0 // 2)
        raw_stream0 = get_raw_stream(0)
        triton_poi_fused_addmm_gelu_0.run(buf1, triton_poi_fused_addmm_gelu_0_xnumel, stream=raw_stream0)
        aten.index_put_(buf1, [primals_1], buf1, False)
        # Topologically Sorted Source Nodes: [qkv_1], Original ATen: [aten.t, aten.mm]
        # [Provenance debug handles] extern_kernels.mm:2
        extern_kernels.mm(buf1, primals_1, out=buf1)
        # Topologically Sorted Source Nodes: [], Original ATen: [aten.cumsum]
        workspace_0 = empty_strided_cuda((512, ), (1, ), torch.uint8)
        workspace_0.zero_()
        raw_stream0 = get_raw_stream(0)
        triton_spl_fused_cumsum_1.run(buf1, workspace_0, 1, 64, stream=raw_stream0)
        # Topologically Sorted Source Nodes: [y], Original ATen: [mine.own]
        buf2 = torch.ops.mine.own.default(buf1)
    return (buf2, )
"""  # noqa: E501

# The wrapper is written while the job runs, and Dynamo's frames are around it.
PROGRAM = """
import ctypes, pathlib, unittest.mock
import pynvmlx
from support.gpu import Gpu

def generate(path, text):
    path = pathlib.Path(path).absolute()
    path.parent.mkdir(parents=True)
    path.write_text(text)
    exec(compile(text, str(path), "exec"), names)

gpu, names = Gpu(), {{}}
stream = gpu.stream()
generate("site-packages/torch/_dynamo/eval_frame.py", '''
def compile_wrapper(function): function()
def _fn(): partition_0([1, 2, 8])
def launch(*arguments, **options): gpu.launch(*spin, stream=stream)
''')
generate("cache/ab/cab" + "x" * 49 + ".py", {wrapper!r})
library = unittest.mock.MagicMock()
library.mm = library.run = library.index_put_ = library.zero_ = names["launch"]
names |= dict.fromkeys(names["partition_0"].__code__.co_names, library)
names |= {{"gpu": gpu, "stream": stream, "empty_strided_cuda": lambda *sizes: library}}
names["spin"] = gpu._kernels["spin"], (1, 1, 1), (1, 1, 1), [ctypes.c_longlong(1000)]

def own_operator(x):
    names["launch"]()

library.ops.mine.own.default = own_operator

def model():
    names["_fn"]()

def eager():
    names["compile_wrapper"](model)

def replayed():
    gpu.begin_capture(stream)
    names["compile_wrapper"](model)
    graph = gpu.end_capture(stream)
    for _ in range(2):
        gpu.replay(graph, stream)

with pynvmlx.trace(stacks=True) as t:
    eager()
    replayed()
t.save("traced.pnx")
"""
LAUNCHES = {"qkv [t, mm]": 2, "qkv, gelu [addmm, gelu]": 1, "[cumsum]": 2}


def record(folder, *flags):
    (folder / "job.py").write_text(PROGRAM.format(wrapper=WRAPPER))
    jobs.run(jobs.record([sys.executable, "job.py"], "-q", *flags), folder)


def source_nodes(trace):
    rows = trace.summary("function")
    return {row["name"]: row["count"] for row in rows if row["name"].endswith("]")}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("inductor")
    record(folder)
    return folder


@pytest.mark.parametrize("name", ["run", "traced.pnx"])
def test_kernels_and_graph_nodes_are_named_by_their_source_nodes(folder, name):
    t = jobs.load(folder / name)
    assert source_nodes(t) == {nodes: 3 * count for nodes, count in LAUNCHES.items()}
    # The call that has no comment does not take that of the call before it.
    counts = dict(t.summary("function")[["name", "count"]].tolist())
    assert counts["own_operator"] == 3
    assert counts["torch.compile(model)"] == 3 * (sum(LAUNCHES.values()) + 2)
    assert not any(row["name"].endswith("]") for row in t.summary("line"))


def test_tree_has_them_below_the_compiled_function(folder):
    lines = children.command("report", "run", "--tree", "--top", "50", cwd=folder).stdout
    lines = lines.splitlines()
    at = next(at for at, line in enumerate(lines) if "torch.compile(model)" in line)
    below = lines[at + 1][lines[at].index("torch.compile(model)") :]
    assert below in [f"  {nodes}" for nodes in LAUNCHES]


def test_no_source_leaves_out_the_names_of_variables(tmp_path):
    record(tmp_path, "--no-source")
    assert b"qkv" not in jobs.bodies(tmp_path / "run")
