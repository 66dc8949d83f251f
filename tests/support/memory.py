"""Made-up programs that allocate GPU memory."""

import collections

from support.loops import MIB, MS, Program
from support.made_up import EPOCH

GIB = 1024 * MIB
PEAK, LATEST, FAILURE = 1, 2, 3


class Allocating(Program):
    """It runs on a GPU of 80 GiB, of which its context takes 1."""

    def __init__(self, *arguments, earlier=0, cached=0, others=0, **options):
        super().__init__(*arguments, **options)
        self.earlier, self.cached, self.others = earlier, cached, others
        self._live, self._new = collections.Counter(), collections.defaultdict(list)

    def allocate(self, stack, size):
        """A negative size frees."""
        self._live[stack] += size
        self._new[stack] += [size] * (size > 0)

    def snapshot(self, moment=PEAK, requested=-1, stack=""):
        self.now += 1
        key = {
            "time_ns": EPOCH + self.now - MS // 2,
            "process": self.process,
            "device": self.device,
        }
        for own, sizes in self._new.items():
            figures = {"live_bytes": self._live[own], "allocated_bytes": sum(sizes)}
            self.rows["memory_by_stack"].append(key | figures | {"count": len(sizes), "stack": own})
        self._new.clear()
        live = self.earlier + sum(self._live.values())
        process = live + self.cached + GIB
        row = {"live_bytes": live, "cached_bytes": self.cached, "requested_bytes": requested}
        row |= {"process_bytes": process, "used_bytes": process + self.others}
        row |= {"capacity_bytes": 80 * GIB, "moment": moment, "stack": stack}
        self.rows["memory_totals"].append(key | row)

    def train(self, steps=30, kept=lambda number: 0):
        """Line 5 holds the weights, line 11 a step's activations, and line 12 what is kept."""
        self.allocate("main:5", 2 * GIB)
        for number in range(steps):
            self.allocate("main:11", GIB)
            self.allocate("main:12", kept(number))
            self.kernel(10 * MS, line=11)
            self.snapshot()
            self.allocate("main:11", -GIB)
            self.kernel(10 * MS, line=12, name_id=1)
        return self

    def fail(self, size, stack="main:13"):
        self.snapshot(FAILURE, size, stack)
        return self


def crashing(process=0, device=0, steps=40, weights=8 * GIB, **options):
    """A model whose line 12 keeps 1.5 GiB a step, until line 13 asks for too much."""
    program = Allocating(process, device, earlier=2 * GIB, cached=3 * GIB, **options)
    layers = [f"main:11 > [Net Net] > [Net.layers.{n} Block] > forward:2{n}" for n in range(8)]
    program.allocate("main:5", weights)
    for _ in range(steps):
        for sign, moment in (1, PEAK), (-1, LATEST):
            for layer in layers:
                program.allocate(layer, sign * 512 * MIB)
            program.allocate("main:12", 768 * MIB)
            program.kernel(10 * MS, line=11 + (sign < 0), name_id=int(sign < 0))
            program.snapshot(moment)
    return program.fail(12 * GIB)
