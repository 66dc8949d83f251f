"""The memory tab stays small, and what it keeps stays exact."""

from support import loops, memory, pages
from support.loops import MIB, MS

from pynvmlx._model.batches import InMemory
from pynvmlx._report.html import memory as tab
from pynvmlx._report.html import render


def test_long_job_of_several_ranks_and_many_stacks(monkeypatch):
    monkeypatch.setattr(tab, "MAX_BOXES", 10)
    programs = [memory.Allocating(rank, rank, rank=rank) for rank in range(3)]
    for program, length in zip(programs, (10, 1500, 10), strict=True):
        for n in range(length):
            program.allocate(f"main:1 > step:{10 + n % 50}", MIB)
            program.allocate("main:2", {777: 4096 * MIB, 778: -4096 * MIB}.get(n, 0))
            program.pause(MS)
            program.snapshot()
    (data,) = pages.data_of(render(InMemory(loops.job(*programs)), "job").html)["memory"]
    live, boxes = data["live_bytes"], data["line"]["boxes"]
    assert (data["process"], live[data["peak"]], live[-1]) == (1, (4096 + 778) * MIB, 1500 * MIB)
    assert 256 <= len(live) <= 514
    held = boxes["held"].reshape(10, len(live))
    assert held[boxes["parent"] < 0].sum(axis=0).tolist() == live.tolist()
    assert data["line"]["bands"]["frames"]["line"][0] == 2
    assert len(data["line"]["bands"]["held"]) == 7 * len(live)
