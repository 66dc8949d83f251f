"""Ranks that no variable names, as only torch.distributed is told of them."""

import importlib.util
import sys

import pytest
from support import jobs

pytestmark = pytest.mark.skipif(not importlib.util.find_spec("torch"), reason="needs torch")

_SPAWNING = """\
import sys, torch, pynvmlx
from support.gpu import Gpu
def work(rank, store, starts_cuda_first):
    gpu = Gpu() if starts_cuda_first else None
    torch.distributed.init_process_group("gloo", store, rank=rank, world_size=2)
    gpu = gpu or Gpu()
    with pynvmlx.trace() as t:
        for _ in range(10 + rank):
            gpu.spin()
    assert t.processes["rank"].tolist() == [rank]
    torch.distributed.destroy_process_group()
if __name__ == "__main__":
    torch.multiprocessing.spawn(work, (sys.argv[1], sys.argv[2] == "True"), nprocs=2)
"""


@pytest.mark.parametrize(
    ("starts_cuda_first", "variables"),
    [(True, {}), (False, {"SLURM_PROCID": 0, "SLURM_STEP_NUM_TASKS": 1})],
)
def test_workers_of_mp_spawn_have_their_ranks(starts_cuda_first, variables, tmp_path):
    (tmp_path / "job.py").write_text(_SPAWNING)
    words = [sys.executable, "job.py", f"file://{tmp_path}/store", starts_cuda_first]
    jobs.run(jobs.record(words, "-q"), tmp_path, GLOO_SOCKET_IFNAME="lo", **variables)
    t = jobs.load(tmp_path / "run")
    assert jobs.kernels_by_rank(t) == {0: jobs.WARM_UP + 10, 1: jobs.WARM_UP + 11}
    assert (t._data.world_size, t._data.notes) == (2, [])
