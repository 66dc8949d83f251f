"""The view by PyTorch operator, and the place of operators among the ranges."""

import collections
import dataclasses
import gzip
import json

import pytest
from support import children, made_up
from support.loops import CutAt
from support.made_up import EPOCH, kernel, span

import pynvmlx
from pynvmlx._analysis.summary.job import summarize
from pynvmlx._cli import main

ENGINE = "autograd::engine::evaluate_function: "
TORCH = children.TESTS / "data/other-profilers/torch.json.gz"


def nested(*paths):
    """Each path is a chain of nested ranges, whose innermost launches a kernel of 10 ns."""
    names, ranges, kernels = {"k": 0}, [], []
    for number, path in enumerate(paths):
        start = 100 * number
        for depth, name in enumerate(path):
            about = {"id": len(ranges), "parent": len(ranges) - 1 if depth else -1}
            name_id = names.setdefault(name, len(names))
            ranges.append(span(start + depth, 90 - 2 * depth, name_id=name_id, **about))
        kernels.append(kernel(start + 50, range_id=len(ranges) - 1, launch_ns=EPOCH + start + 40))
    return made_up.job(list(names), kernels=kernels, ranges=ranges)


class CutWithRanges(CutAt):
    """As in a file, a batch also knows the ranges that began before it."""

    def of_process(self, process, window):
        ranges = super().of_process(process, (0, window[0])).rows["ranges"]
        return dataclasses.replace(super().of_process(process, window), other_ranges=ranges)


@pytest.mark.parametrize("cuts", [[], [2, 45, 101, 230]])
def test_work_counts_toward_the_operators_around_it(cuts):
    job = nested(
        ["step", "aten::linear", "aten::addmm, seq = 4, op_id = 7, sizes = [[2, 2]]"],
        ["aten::linear", "aten::addmm, op_id = 8, sizes = [[3, 3]]"],
        ["c10d::allreduce_", "nccl:all_reduce"],
        ["aten::sum", "aten::sum"],
        [f"{ENGINE}FusedBackward", "FusedBackward"],
        [f"{ENGINE}FusedBackward", "aten::sum"],
        ["Fused"],
        ["Loader::next"],
    )
    batches = CutWithRanges(job, [EPOCH + cut for cut in cuts])
    rows = summarize(batches, "operator").tables["operators"]
    assert rows[["name", "count", "total_ns", "self_ns", "wall_ns", "launches"]].tolist() == [
        ("aten::sum", 2, 20, 20, 178, 2),
        ("aten::addmm", 2, 20, 20, 174, 2),
        ("Fused", 1, 10, 10, 90, 1),
        ("c10d::allreduce_", 1, 10, 10, 90, 1),
        ("FusedBackward", 1, 10, 10, 88, 1),
        ("aten::linear", 2, 20, 0, 178, 2),
    ]


def test_self_times_are_those_that_torch_profiler_links_to_each_operator():
    events = json.loads(gzip.decompress(TORCH.read_bytes()))["traceEvents"]
    operators = {e["args"]["External id"]: e["name"] for e in events if e.get("cat") == "cpu_op"}
    expected = collections.Counter()
    for event in events:
        is_work = event.get("cat") in ("kernel", "gpu_memcpy", "gpu_memset")
        if is_work and (name := operators.get(event["args"].get("External id"))):
            expected[name] += round(event["dur"] * 1000)
    rows = pynvmlx.load(TORCH).summary("operator")
    assert dict(rows[rows["self_ns"] > 0][["name", "self_ns"]].tolist()) == expected != {}


@pytest.fixture
def report(tmp_path, capsys):
    def run(job, *flags):
        pynvmlx.Trace(job).save(tmp_path / "run.pnx")
        assert main(["report", str(tmp_path / "run.pnx"), *flags]) == 0
        return capsys.readouterr().out

    return run


def test_cpp_ranges_without_pytorch_are_no_operators(report):
    job = nested(["solver::assemble"])
    assert "--operators" in report(job, "--by", "operator")
    assert "operators" not in json.loads(report(job, "--json"))


def test_programs_ranges_stay_above_operators_in_the_terminal(report):
    job = nested([f"{ENGINE}MmBackward0", "MmBackward0", "aten::mm", "mine"])
    (table,) = (
        block
        for block in report(job, "--by", "range", "--top", "1").split("\n\n")
        if "Ranges (" in block
    )
    assert "mine" in table
    assert "And 3 more" in table
    names = [row["name"] for row in json.loads(report(job, "--json"))["ranges"]]
    assert names == [f"{ENGINE}MmBackward0", "MmBackward0", "aten::mm", "mine"]
