"""For each kind of finding a made-up job, which has the fault unless it is mended."""

import numpy as np
import pytest

from support import collectives, made_up
from support.loops import MIB, MS, MULTIPROCESSORS, NAMES, PAGEABLE, PINNED, US, Program, job
from support.made_up import EPOCH, HOUR, NCCL
from support.memory import GIB, Allocating

POWER_CAP = 0x4
SGEMM = "void cutlass::Kernel2<cutlass_80_simt_sgemm_256x128_8x4_nn_align1>()"
HGEMM = "nvjet_sm90_tst_192x128_64x5_1x2_h_bz_coopB_NNT"
TO_NHWC = "void cudnn::engines_precompiled::nchwToNhwcKernel<__nv_bfloat16, float>()"
UFUNCS = [
    f"cupy_{name}__float32_float32_float32" for name in ("add", "multiply", "divide", "hypot")
]
COMPILER = "/lib/cupy/cuda/compiler.py:compile:5"


class Named(Program):
    """A program whose kernels and calls may have any name."""

    def __init__(self, *arguments, **options):
        super().__init__(*arguments, **options)
        self.names = list(NAMES)

    def name_id(self, name):
        self.names += [name] * (name not in self.names)
        return self.names.index(name)

    def run(self, name, ns=MS, line=10, **more):
        self.kernel(ns, line, name_id=self.name_id(name), **more)

    def called(self, name, status=0):
        more = {"name_id": self.name_id(name), "status": status, "correlation": self.now}
        self.call("cudaMalloc", 0, 20 * US, **more)

    def job(self, **options):
        return job(self, names=self.names, **options)


def loop(*names, ns=MS, steps=10, **options):
    """Each step runs these kernels, from lines 10, 11 and so on."""
    program = Named()
    for _ in range(steps):
        for line, name in enumerate(names, 10):
            program.run(name, ns, line)
    return program.job(**options)


def idle(*, mended=False, **options):
    program = Program()
    for _ in range(21):
        program.kernel(6 * MS)
        if not mended:
            program.pause(4 * MS, "main:11 > load:42 > /lib/png.py:decode:7")
    return job(program, **options)


def launch(*, mended=False, **options):
    program = Program()
    for _ in range(501):
        program.kernel((200 if mended else 2) * US, line=12)
        program.pause((1 if mended else 8) * US)
    return job(program, **options)


def sync(*, mended=False, **options):
    program = Program()
    for step in range(1000):
        program.kernel(50 * US)
        if step % 40 == 0 or not mended:
            program.call("cudaDeviceSynchronize", -30 * US, 4 * US)
            program.download(2 * US, 4, PAGEABLE, line=31)
            program.pause(20 * US)
    return job(program, **options)


def pageable(*, mended=False, **options):
    program = Program()
    program.kernel(5 * MS)
    for _ in range(10):
        program.upload(3 * MS, 32 * MIB, PINNED if mended else PAGEABLE, line=21)
        program.kernel(5 * MS)
    return job(program, **options)


def allocation(*, mended=False, **options):
    program = Program()
    program.call("cudaMalloc", -400 * US, -100 * US)
    for _ in range(51):
        program.kernel(MS, line=13)
        if not mended:
            program.call("cudaFree", -900 * US, 200 * US)
            program.call("cudaMalloc", 210 * US, 480 * US)
            program.pause(500 * US)
    return job(program, **options)


def clocks(reasons, mhz, device=0, **more):
    """Samples that stand for 100 ms each, from when a `Program` starts."""
    times = 1.1 + np.arange(len(reasons)) / 10
    return made_up.samples(
        times, device, clocks_event_reasons_active=reasons, clocks_sm=mhz, **more
    )


def throttling(*, mended=False, **options):
    program = Program()
    program.kernel(4000 * MS)
    is_held = (np.arange(40) >= 10) & (not mended)
    return job(program, samples=clocks(is_held * POWER_CAP, 2000 - is_held * 500), **options)


def underfill(*, mended=False, **options):
    program = Program()
    for _ in range(10):
        program.kernel(2 * MS, line=14, blocks=MULTIPROCESSORS // (1 if mended else 4))
    return job(program, **options)


def precision(*, mended=False, **options):
    return loop(HGEMM if mended else SGEMM, ns=15 * MS, **options)


def layout(*, mended=False, **options):
    return loop("a", *[TO_NHWC] * (not mended), **options)


def fusion(*, mended=False, **options):
    return loop("a", *(["fused"] if mended else UFUNCS[:3]), **options)


def serialization(*, mended=False, blocks=MULTIPROCESSORS // 2, between=7, **options):
    """The CPU is far ahead of the GPU."""
    program, queued = Named(), {"launch_ns": EPOCH}
    for _ in range(10):
        for stream in 13, 14:
            program.run("a", blocks=blocks, stream=stream, **queued)
            if not mended:
                program.run("b", 2 * US, line=17, stream=between, **queued)
            elif stream == 13:
                program.now -= MS
    return program.job(**options)


def migration(*, mended=False, allocator="cuMemAllocManaged", host_ns=4 * MS, **options):
    program = Named()
    program.called(allocator)
    program.kernel(100 * US)
    for _ in range(10):
        if not mended:
            program.pause(host_ns, "main:18")
        program.kernel(100 * US + 2 * MS * (not mended))
    return program.job(**options)


def recompilation(*, mended=False, compiler=COMPILER, **options):
    """The mended job compiles as often, but only at its start."""
    program = Named()
    for step in range(100):
        if step in (range(1, 10) if mended else range(10, 100, 10)):
            program.pause(50 * MS + 10 * US, f"main:19 > {compiler}")
        program.kernel(MS)
    return program.job(**options)


def errors(*, mended=False, call="cuLaunchKernel", status=1, **options):
    program = Named()
    for _ in range(3):
        program.kernel(MS, line=12)
        program.called(call, 0 if mended else status)
        program.kernel(MS, line=13)
    return program.job(**options)


def ranks(computing, waiting, steps=20):
    """On hosts whose clocks are hours apart. What is left of a step passes on the host."""
    step_ns = max(map(sum, zip(computing, waiting, strict=True)))
    programs = [Program(n, n, n * HOUR, rank=n, host=f"node{n}") for n in range(len(computing))]
    for program, own, wait in zip(programs, computing, waiting, strict=True):
        for _ in range(steps):
            program.pause(step_ns - own - wait)
            program.kernel(MS)
            program.kernel(own - MS, line=15, name_id=1)
            if wait:
                program.kernel(wait, line=16, name_id=NCCL, blocks=2)
    return programs


def lag(*, mended=False, **options):
    more = 0 if mended else 4 * MS
    computing, waiting = [10 * MS] * 4, [MS + more] * 4
    computing[2], waiting[2] = 10 * MS + more, MS
    return job(*ranks(computing, waiting), **options)


def hang(*, mended=False, **options):
    first, second = ranks = collectives.training()
    if not mended:
        first.waits(13_000 * MS)
        second.pause(13_000 * MS, seen_in="main:30")
    return collectives.job(ranks, **options)


def oom(*, mended=False, **options):
    program = Allocating().train()
    return job(program if mended else program.fail(90 * GIB), **options)


def leak(*, mended=False, **options):
    return job(Allocating().train(40, lambda _: 0 if mended else 64 * MIB), **options)


def fragmentation(*, mended=False, **options):
    return job(Allocating(cached=GIB if mended else 72 * GIB).train(), **options)


#: The job, the time at stake, and the line.
TWINS = {
    "idle": (idle, 20 * 4 * MS, 42),
    "launch": (launch, 500 * 8 * US, 12),
    "sync": (sync, 999 * 20 * US, 31),
    "pageable": (pageable, 10 * 3 * MS, 21),
    "allocation": (allocation, 50 * 500 * US, 13),
    "throttling": (throttling, 30 * 100 * MS // 4, -1),
    "underfill": (underfill, 10 * 2 * MS * 3 // 4, 14),
    "precision": (precision, pytest.approx(10 * 14 * MS, rel=1e-5), 10),
    "layout": (layout, 10 * MS, 11),
    "fusion": (fusion, 10 * MS, 13),
    "serialization": (serialization, 9 * MS, 17),
    "migration": (migration, 10 * 6 * MS, 18),
    "recompilation": (recompilation, 9 * 50 * MS, 19),
    "errors": (errors, -1, 12),
    "oom": (oom, -1, 13),
    "leak": (leak, -1, 12),
    "fragmentation": (fragmentation, -1, -1),
    "hang": (hang, -1, 30),
    "lag": (lag, 20 * 4 * MS, 15),
}
