"""NCCL's calls in the files of torch.profiler and Nsight Systems, and in our exports of them."""

import csv
import json
import struct

import pytest
from support import exports, other_tools
from support.other_tools import event, global_id, kineto_call, kineto_kernel, spelled

import pynvmlx

KERNEL = "ncclDevKernel_AllReduce_Sum_f32_RING_LL"
HASH = 2**63 + 7
OPERATOR = {
    "Collective name": "allreduce",
    "dtype": "Float",
    "In msg nelems": 1000,
    "Out msg nelems": 1000,
    "In split size": "[]",
    "Out split size": "[]",
    "Group size": 2,
    "Process Group Name": "0",
    "Process Group Ranks": "[0, 1]",
    "Rank": 0,
    "Seq": 5,
}


def operator(start, changes=()):
    return event("cpu_op", "record_param_comms", start, start + 900, **OPERATOR | dict(changes))


def launch(start, name="nccl:all_reduce", length=1000, **args):
    return [
        event("user_annotation", name, start + 100, start + 800, **args),
        kineto_call(start + 200, start + 300, start),
        kineto_kernel(KERNEL, start + 1000, start + 1000 + length, start),
    ]


def torch_rank(folder, rank, steps=range(3)):
    """Rank 0 waits 3 us in each step."""
    events = []
    for step in steps:
        start = 10_000 * (step + 1)
        events += [operator(start, {"Rank": rank, "Seq": 5 + step})]
        events += launch(start, length=1000 if rank else 4000)
        events += [operator(start + 2000, {"Collective name": "wait"})]
    about = {"distributedInfo": {"rank": rank, "world_size": 2}, "host_name": f"node{rank}"}
    return other_tools.kineto(folder / f"{rank}.json", events[::-1], **about)


def nccl_range(start, name, fields=None, length=700):
    row = {"start": start, "end": start + length, "eventType": 59, "text": f"nccl{name}"}
    return row | {"globalTid": global_id(100, 101), "jsonText": fields and json.dumps(fields)}


def payload(size=4000, **more):
    return {"NCCL communicator ID": HASH, "Message size [bytes]": size, **more}


def creation(rank=0, name="CommInitRank"):
    return nccl_range(100, name, {"NCCL communicator ID": HASH, "No. of ranks": 2, "Rank": rank})


def nsys_file(path, ranges, launches, length=1000, **more):
    names = [{"id": 1, "value": KERNEL}, {"id": 3, "value": "cuLaunchKernelEx"}]
    kernels = [other_tools.nsys_kernel(at + 1000, at + 1000 + length, 1, at) for at in launches]
    calls = [other_tools.nsys_call(at + 200, at + 300, at) for at in launches]
    tables = {"StringIds": names, "KERNEL": kernels, "RUNTIME": calls, "TARGET_INFO_GPU": None}
    return other_tools.nsys(path, NVTX_EVENTS=ranges[::-1], **tables, **more)


def nsys_rank(folder, rank):
    starts = 10_000, 20_000, 30_000
    ranges = [creation(rank), *(nccl_range(start, "AllReduce", payload()) for start in starts)]
    return nsys_file(folder / f"rank{rank}.sqlite", ranges, starts, 1000 if rank else 4000)


def from_torch(folder, events):
    return pynvmlx.load(other_tools.kineto(folder / "run.json", events))


def calls(trace, columns):
    return spelled(trace, "collectives", columns)


def figures(trace):
    columns = ["name", "count", "bytes", "wait_ns", "transfer_ns", "comm_size", "bus_bytes_per_s"]
    return trace.summary("collective")[columns].tolist()


MATCHED = [("AllReduce", 6, 24_000, 9000, 6000, 2, 4e9)]


@pytest.mark.parametrize("write", [torch_rank, nsys_rank])
def test_files_of_two_ranks_are_matched(write, tmp_path):
    t = pynvmlx.load([write(tmp_path, rank) for rank in (0, 1)])
    assert figures(t) == MATCHED
    assert sorted(calls(t, "process comm_rank")) == [(0, 0)] * 3 + [(1, 1)] * 3


def test_ranks_may_begin_at_different_calls(tmp_path):
    t = pynvmlx.load([torch_rank(tmp_path, 0), torch_rank(tmp_path, 1, [1, 2])])
    assert sorted(calls(t, "process sequence")) == [(0, 4), (0, 5), (0, 6), (1, 5), (1, 6)]
    assert t.summary("collective")[["wait_ns", "unmatched_ns"]].tolist() == [(6000, 4000)]


@pytest.mark.parametrize("write", [torch_rank, nsys_rank])
@pytest.mark.parametrize("suffix", [".pnx", ".sqlite", ".json"])
def test_exports_keep_the_calls(write, suffix, tmp_path):
    paths = [write(tmp_path, rank) for rank in (0, 1)]
    assert exports.command(*paths, "-o", tmp_path / f"out{suffix}") == 0
    back, original = pynvmlx.load(tmp_path / f"out{suffix}"), pynvmlx.load(paths)
    columns = " ".join(original.collectives.dtype.names).replace("name_id", "name")
    assert sorted(calls(back, columns)) == sorted(calls(original, columns))
    assert figures(back) == MATCHED


@pytest.mark.parametrize("suffix", [".csv", ".parquet"])
def test_flat_exports_have_the_calls(suffix, tmp_path):
    t, path = pynvmlx.load(nsys_rank(tmp_path, 1)), tmp_path / f"out{suffix}"
    if suffix == ".csv":
        t.export(path, table="collectives")
        rows = list(csv.DictReader(path.read_text().splitlines()))
    else:
        parquet = pytest.importorskip("pyarrow.parquet")
        t.export(path)
        rows = parquet.read_table(path / "collectives").to_pylist()
    found = [(row["name"], int(row["communicator"]), int(row["sequence"])) for row in rows]
    assert found == [("AllReduce", 7, sequence) for sequence in range(3)]
    assert not any(row["peer"] for row in rows)


@pytest.mark.parametrize(
    ("name", "changes", "expected"),
    [
        ("allreduce_coalesced", {"dtype": "BFloat16"}, ("AllReduce", 2000, 0, -1)),
        ("_allgather_base", {"Out msg nelems": 2000}, ("AllGather", 4000, 0, -1)),
        ("allgather_into_tensor_coalesced", {"dtype": "Float8_e5m2"}, ("AllGather", 1000, 0, -1)),
        ("_reduce_scatter_base", {"In msg nelems": 2000}, ("ReduceScatter", 4000, 0, -1)),
        ("reduce_scatter_tensor_coalesced", {}, ("ReduceScatter", 4000, 0, -1)),
        ("all_to_all", {}, ("AlltoAll", 2000, 0, -1)),
        ("all_to_allv", {"In split size": "[1, 999]"}, ("AlltoAll", -1, 0, -1)),
        ("broadcast", {"Rank": 1}, ("Broadcast", 4000, -1, 1)),
        ("recv", {"Rank": 1}, ("Recv", 4000, -1, 1)),
    ],
)
def test_torch_s_calls_have_nccl_s_names_and_sizes(name, changes, expected, tmp_path):
    t = from_torch(tmp_path, [operator(1000, {"Collective name": name} | changes), *launch(1000)])
    assert calls(t, "name bytes comm_rank peer") == [expected]
    assert t.collectives["range_id"].tolist() == t.kernels["range_id"].tolist() == [1]


def test_process_groups_are_told_apart(tmp_path):
    changes = {}, {}, {"Process Group Name": "1"}, {"Process Group Ranks": "[0, 2]"}
    t = from_torch(tmp_path, [operator(1000 * n, each) for n, each in enumerate(changes)])
    first, *others = t.collectives["communicator"].tolist()
    assert [each == first for each in others] == [True, False, False]


@pytest.mark.parametrize(("size", "sequence"), [(2, 4), (4, -1)])
def test_batch_of_sends_and_receives_is_one_launch(size, sequence, tmp_path):
    batch = [
        operator(start, {"Collective name": name, "Rank": 1, "Group size": size})
        for start, name in ((1000, "send"), (2000, "recv"))
    ]
    t = from_torch(tmp_path, [*batch, *launch(3000, "nccl:coalesced")])
    (tied,) = t.kernels["range_id"].tolist()
    assert calls(t, "name range_id sequence") == [(n, tied, sequence) for n in ("Send", "Recv")]


def test_all_gather_of_uneven_parts_is_known_only_from_its_kernel(tmp_path):
    events = [operator(1000, {"Collective name": "all_gather"}), *launch(1000, "nccl:coalesced")]
    assert calls(from_torch(tmp_path, events), "name") == []


def test_annotations_of_an_old_trace_give_kinds_and_some_sizes(tmp_path):
    shape = {"Input Dims": [[10, 3]], "Input type": ["c10::Half"]}
    events = launch(1000, **shape) + launch(3000, "nccl:_reduce_scatter_base", **shape)
    t = from_torch(tmp_path, events + launch(5000, "nccl:send 0->1") + launch(7000, "nccl:other"))
    expected = [("AllReduce", 60, -1, -1), ("ReduceScatter", -1, -1, -1), ("Send", -1, -1, -1)]
    assert calls(t, "name bytes communicator sequence") == expected


def test_real_trace_ties_every_nccl_kernel_to_a_call():
    t = pynvmlx.load(other_tools.public("kineto_nccl_rank0.json.gz"))
    rows = t.summary("collective")[["name", "count", "bytes"]].tolist()
    reduced = 4 * (19_618_307 + 26_955_536 + 26_258_430 + 5_716_654)
    assert sorted(rows) == [("AllGather", 2, 2**25), ("AllReduce", 4, reduced), ("AlltoAll", 4, -1)]


BAD_VALUES = [None, "text", "\udcff", -5, 10**30, 1.5, True, [], [[-1, -1]], [[]] * 2, {"a": 1}]


@pytest.mark.parametrize("value", BAD_VALUES, ids=ascii)
def test_bad_argument_of_torch_is_unknown(value, tmp_path):
    column_of = {"Seq": "sequence", "Group size": "comm_size", "Rank": "comm_rank"}
    column_of |= {"dtype": "bytes", "In msg nelems": "bytes"}
    events = []
    for number, key in enumerate([*column_of, "Process Group Name", "Process Group Ranks"]):
        events += [operator(2000 * number, {key: value}), *launch(2000 * number)]
    events += launch(20_000, **{"Input Dims": value, "Input type": ["float"]})
    t = from_torch(tmp_path, [*events, operator(30_000, {"Collective name": value})])
    assert [t.collectives[c][row] for row, c in enumerate(column_of.values())] == [-1] * 5
    assert t.collectives["bytes"][7:].tolist() == [-1]
    assert t.summary("collective")["count"].sum() == 8


def test_group_of_nsys_is_tied_to_the_range_that_ends_it(tmp_path):
    names = "GroupStart GroupStart Send GroupEnd Recv GroupEnd GroupStart Send GroupSimulateEnd"
    ranges = [
        nccl_range(1000 * number, name, payload(**{"Peer rank": 1}))
        for number, name in enumerate(names.split(), 1)
    ]
    t = pynvmlx.load(nsys_file(tmp_path / "run.sqlite", [creation(), *ranges], [6000]))
    (tied,) = t.kernels["range_id"].tolist()
    expected = [("Send", 6000, tied, 0, 1), ("Recv", 6000, tied, 1, 1)]
    assert calls(t, "name time_ns range_id sequence peer") == expected


@pytest.mark.parametrize(
    ("first", "expected"),
    [
        ([], (-1, -1)),
        ([creation()], (0, 2)),
        ([creation(name="CommSplit")], (0, -1)),
        ([nccl_range(100, "CommInitRankConfig")], (0, -1)),
    ],
)
def test_calls_are_counted_only_from_a_communicator_s_start(first, expected, tmp_path, capsys):
    ranges = [*first, nccl_range(1000, "AllGather", payload())]
    path = nsys_file(tmp_path / "run.sqlite", ranges, [1000])
    assert calls(pynvmlx.load(path), "sequence comm_size") == [expected]
    assert ("no sequence numbers" in other_tools.report(capsys, path)) == (not first)


def test_export_without_payloads_says_how_to_get_them(tmp_path, capsys):
    path = nsys_file(tmp_path / "run.sqlite", [nccl_range(1000, "Broadcast")], [1000])
    assert calls(pynvmlx.load(path), "name bytes communicator") == [("Broadcast", -1, -1)]
    assert "--include-json true" in other_tools.report(capsys, path)


def test_payload_may_be_a_blob(tmp_path):
    entries = [
        {"domainId": 1, "schemaId": 9, "name": name, "offset": offset}
        for name, offset in zip([*payload(), "Root"], [None, 8, 16], strict=True)
    ]
    whole = struct.pack("<4QQQi4x", 1, 9, 24, 32, HASH, 20, 3)
    ranges = [
        nccl_range(1000 * number, "Broadcast") | {"binaryData": blob}
        for number, blob in enumerate([whole, whole[:40], whole[:9], b"\xff" * 56, "text"], 1)
    ]
    path = nsys_file(tmp_path / "run.sqlite", ranges, [1000], NVTX_PAYLOAD_SCHEMA_ENTRIES=entries)
    assert calls(pynvmlx.load(path), "communicator bytes peer") == [(7, 20, 3), *[(-1, -1, -1)] * 4]


@pytest.mark.parametrize("value", BAD_VALUES, ids=ascii)
def test_bad_payload_of_nsys_is_unknown(value, tmp_path):
    texts = json.dumps(payload(value, Root=value)), json.dumps(value), "{", "[" * 10**5
    ranges = [nccl_range(1000 * n, "Reduce") | {"jsonText": t} for n, t in enumerate(texts, 1)]
    t = pynvmlx.load(nsys_file(tmp_path / "run.sqlite", ranges, [1000]))
    assert calls(t, "bytes peer") == [(-1, -1)] * 4
