"""Jobs for the page's tests, and the page's data read back without a browser."""

import base64
import json
import re
import zlib

import numpy as np

from support.made_up import EPOCH, job, process

MS = 10**6
#: Below the timeline's ruler: the first process's heading, and the middles of its first two tracks.
HEADING, FIRST, SECOND = 12, 37, 63
VIEWS = ["summary", "timeline", "tables", "flame", "source"]


def lasting(tables=job, processes=1, **rows):
    """A job of 100 ms."""
    return tables(processes=[process(n, end_ns=EPOCH + 100 * MS) for n in range(processes)], **rows)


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
