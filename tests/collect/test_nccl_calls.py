"""NCCL's calls, from a stand-in. tests/gpu/test_ranks_on_gpu.py has NCCL itself."""

import textwrap

import pytest
from support import children, jobs
from support.gpu import names

pytestmark = pytest.mark.simulated  # It compiles against NVIDIA's headers.

_PRELUDE = """
    import ctypes, struct
    gpu, nccl, HASH = Gpu(), ctypes.CDLL("./nccl.so"), 2**63 + 5
    stream = gpu.stream()
    def call(name, form="", *values, launches=False):
        payload = struct.pack(form, *values)
        launch = ctypes.CFUNCTYPE(None)(lambda: launches and gpu.spin(name="nccl", stream=stream))
        nccl.call(b"nccl" + name.encode(), payload, len(payload), launch)
    def all_reduce(size, **options):
        call("AllReduce", "QQii", HASH, size, 0, 12345, **{"launches": True} | options)
    nccl.initialize(b"ncclCommInitRankConfig", struct.pack("Qiiii", HASH, 4, 3, 0, 99), 24)
    """


@pytest.fixture
def recorded(tmp_path):
    source = (children.TESTS / "native/nccl.c").read_text()
    children.compile_with_nvidia_headers(source, tmp_path / "nccl.so")

    def run(code, *flags):
        code = textwrap.dedent(_PRELUDE) + textwrap.dedent(code)
        jobs.run(jobs.record(code, "-q", *flags), tmp_path)
        t = jobs.load(tmp_path / "run")
        assert set(t.collectives["range_id"]) == set(t.kernels["range_id"]) - {-1}
        rows = t.collectives[["sequence", "bytes", "peer", "replayed"]].tolist()
        return t, [(name, *row) for name, row in zip(names(t, "collectives"), rows, strict=True)]

    return run


def test_single_and_grouped_calls(recorded):
    t, calls = recorded("""
        all_reduce(100)
        call("AllGather", "QQ", HASH, 200, launches=True)
        call("GroupStart"), call("GroupStart")
        call("Send", "QQii", HASH, 300, 0, 9), call("GroupEnd")
        call("Recv", "QQii", HASH, 400, 0, 9), call("Recv", "QQii", HASH, 500, 2, 9)
        call("GroupEnd", launches=True)
        call("Broadcast", "QQii", HASH, 600, 1, 9, launches=True)
        """)
    assert sorted(calls, key=lambda call: call[2]) == [
        ("AllReduce", 0, 100, -1, 0),
        ("AllGather", 1, 200, -1, 0),
        ("Send", 0, 300, 0, 0),
        ("Recv", 1, 400, 0, 0),
        ("Recv", 0, 500, 2, 0),
        ("Broadcast", 2, 600, 1, 0),
    ]
    assert set(t.collectives[["communicator", "comm_size", "comm_rank"]].tolist()) == {(5, 4, 3)}


def test_captured_call_counts_at_each_replay_and_not_at_its_capture(recorded):
    _, calls = recorded("""
        gpu.begin_capture(stream)
        all_reduce(100)
        graph = gpu.end_capture(stream)
        for _ in range(2):
            gpu.replay(graph, stream)
        all_reduce(200)
        """)
    assert calls == [("AllReduce", 0, 100, -1, 1)] * 2 + [("AllReduce", 1, 200, -1, 0)]


def test_calls_are_numbered_while_nothing_is_traced(recorded):
    code = """
        all_reduce(1), all_reduce(2)
        gpu.call("cuProfilerStart")
        all_reduce(3)
        """
    assert recorded(code, "--capture-range", "cudaProfilerApi")[1] == [("AllReduce", 2, 3, -1, 0)]


def test_older_nccl_has_bytes_but_no_communicator(recorded):
    t, calls = recorded("""
        call("AllReduce", "Qii", 100, 0, 9, launches=True)
        call("AllReduce", launches=True)
        """)
    assert calls == [("AllReduce", -1, 100, -1, 0), ("AllReduce", -1, -1, -1, 0)]
    assert t.summary("collective")[["bytes", "wait_ns"]].tolist() == [(100, -1)]
