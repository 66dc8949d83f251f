"""Jobs for the page's tests, and the page's data read back without a browser."""

import base64
import json
import re
import zlib

import numpy as np

from pynvmlx._model.frames import Frame
from support.made_up import EPOCH, job, kernel, process, sample, span, stacked_job

MS = 10**6
#: Below the timeline's ruler: the first process's heading, and the middles of its first two tracks.
HEADING, FIRST, SECOND = 12, 37, 63
VIEWS = ["summary", "timeline", "tables", "flame", "source"]


def lasting(tables=job, processes=1, **rows):
    """A job of 100 ms."""
    return tables(processes=[process(n, end_ns=EPOCH + 100 * MS) for n in range(processes)], **rows)


_TRAINER = "main:1 > /lib/site-packages/trainer/loop.py:Trainer.train:5"
_CALL = "/lib/site-packages/torch/module.py:Module._call_impl:15"
_ADAM = "/lib/site-packages/torch/adam.py:Adam.step"
_FUSED = "(fused with app.py:42, app.py:43)"


def training():
    """Four steps of 20 ms with every kind of origin. From the third on, layer 2 is slow."""
    names = ["gemm", "fill", "fusion", "step", "aten::linear", "aten::mm"]
    rows = {"kernels": [], "ranges": [], "memsets": [], "stack_samples": []}
    for step in range(4):
        at, first = 20 * MS * step, 3 * step
        # The two operators have no length, like those that a graph's replay repeats.
        for n, (start, length) in enumerate([(at, 19 * MS), (at + 10, 0), (at + 10, 0)]):
            nesting = {"id": first + n, "parent": first + n - 1 if n else -1}
            rows["ranges"].append(span(start, length, name_id=3 + n, thread=100, **nesting))
        work = []  # The name, the microseconds, the stack, and the depth in the ranges.
        for layer in range(3):
            forward = f"[Net Net] > {_CALL} > [Net.layers.{layer} Block]"
            forward += f" > [Net.layers.{layer}.mlp Mlp]"
            time = 900 if layer == 2 and step >= 2 else 100
            work += [(0, time, f"{_TRAINER} > {forward}", 0)]
            work += [(0, 2 * time, f"{_TRAINER} > (backward) > {forward}", 0)]
        work += [
            (1, 10, f"{_TRAINER} > [Net Net]", 0),
            (1, 20, f"{_TRAINER} > (backward) > AccumulateGrad:0", 0),
            (1, 30, f"{_TRAINER} > {_ADAM}:21", 0),
            (0, 40, "main:2 > (captured) > head:11", 1),
            (0, 80, "main:2 > (captured) > head:12 > (backward) > head:11", 2),
            (2, 50, f"main:3 > (traced) jit(f)/transpose(jvp(force))/mul > force:41 > {_FUSED}", 0),
        ]
        for n, (name_id, time, stack, depth) in enumerate(work, 1):
            launch = {"stack": stack, "range_id": first + depth, "launch_ns": EPOCH + at + 10}
            rows["kernels"].append(
                kernel(at + 3 * n * MS // 2, 1000 * time, name_id=name_id, **launch)
            )
        launch = {"stack": "main:2", "range_id": first, "launch_ns": EPOCH + at}
        rows["memsets"].append(span(at + 100, 5000, device=0, bytes=8, **launch))
        rows["stack_samples"] += [
            sample(at, 5 * MS, f"{_TRAINER} > {_ADAM}:21"),
            sample(at + 5 * MS, 15 * MS, f"{_TRAINER} > {_ADAM}:22"),
        ]
    tables = lasting(stacked_job, names=names, **rows)
    frames = tables.rows["frames"]
    frames["kind"][frames["function"] == _FUSED] = "fused"
    frames[frames["function"] == "AccumulateGrad"] = Frame("AccumulateGrad", kind="node")
    return tables


def unpack(text):
    data = zlib.decompress(base64.b64decode(text))
    done = 4 + int.from_bytes(data[:4], "little")

    def array(about):
        nonlocal done
        if "$array" not in about:
            return about
        width, length = about["width"], about["length"]
        planes = np.frombuffer(data, np.uint8, width * length, done).reshape(width, length)
        done += planes.size
        if about["$array"] == "float":
            return planes.T.copy().view("<f4").ravel()
        folded = np.pad(planes.T, [(0, 0), (0, 8 - width)]).copy().view("<i8").ravel()
        return (folded >> 1) ^ -(folded & 1)

    return json.loads(data[4:done], object_hook=array)


def data_of(html):
    return unpack(re.search(rb'<script id="data" type="text/plain">([^<]*)<', html)[1])


def lanes_of(data):
    """Each lane's track, and its events as dictionaries of their own and their kinds' columns."""
    timeline = data["timeline"]
    stored, kinds = timeline["events"], timeline["kinds"]
    lengths = stored["excess"] + kinds["usual_ns"][stored["kind"]]
    ends = np.cumsum(stored["gap"] + lengths)
    columns = {name: values[stored["kind"]] for name, values in kinds.items()} | stored
    columns |= {"start": ends - lengths, "end": ends, "queued": np.cumsum(stored["queued"])}
    columns["name"] = np.array(timeline["names"], object)[columns["name_id"]]
    columns["category"] = np.array(timeline["categories"], object)[columns["category"]]
    rows = zip(*(values.tolist() for values in columns.values()), strict=True)
    events = (dict(zip(columns, row, strict=True)) for row in rows)
    return [
        (track, [next(events) for _ in range(size)])
        for track in timeline["tracks"]
        for size in track["lanes"]
    ]
