"""Made-up programs that train in steps."""

from support import loops
from support.loops import MS, Program
from support.made_up import span

NAMES = [*loops.NAMES, "step", "epoch", "layer", "cudaProfilerStart", "cudaProfilerStop"]
OPTIMIZER = "main:40 > /lib/torch/optim/adam.py:Adam.step:1"


def forward(program, layers=4, ns=MS):
    program.kernel(ns, line=11)
    for _ in range(layers):
        program.kernel(ns, line=12, name_id=1)
    program.kernel(ns, line=13, name_id=2)


def optimize(program):
    for _ in range(2):
        program.kernel(MS, stack=OPTIMIZER)


def in_range(program, name, work):
    start = program.now - loops.LATENCY
    work(program)
    ranges = program.rows["ranges"]
    length = program.now - loops.LATENCY - 1 - start
    ranges.append(span(start, length, id=start + len(ranges), name_id=NAMES.index(name)))


def job(*programs):
    return loops.job(*programs, names=NAMES)


def training(count, extra=lambda program, number: None):
    program = Program()
    for number in range(1, count + 1):
        extra(program, number)
        forward(program)
        optimize(program)
    return program
