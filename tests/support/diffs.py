"""Made-up jobs to compare, and the result of `pynvmlx diff`."""

import json
from typing import NamedTuple

import pytest

from support import children, made_up
from support.made_up import EPOCH

US, MS = 10**3, 10**6
DATA = children.TESTS / "data"
PASSED, NOT_JUDGED, FAILED = 0, 1, 3
NO_STEPS = "No steps were found, so the whole recordings are compared. --range NAME chooses steps."


class Ran(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def lines(self):
        return [" ".join(line.split()) for line in self.out.splitlines()]

    @property
    def json(self):
        return json.loads(self.out, parse_constant=pytest.fail)

    def changes(self, table):
        return [(row["name"], row["status"], row["change_ns"]) for row in self.json[table]]


def work(name, length, calls=1, **more):
    return [{"name": name, "length": length} | more] * calls


def within(name, *launches, host=MS, calls=1):
    return [{"range": name, "host": host, "launches": launches}] * calls


def job(*parts, ranks=1, **rows):
    """Each rank does all the `work`, one item after another, some of it `within` ranges."""
    names, kernels, ranges, now = {}, [], [], 0
    for rank in range(ranks):
        for item in (item for part in parts for item in part):
            owner = {"process": rank, "launch_ns": EPOCH + now}
            if "range" in item:
                name_id = names.setdefault(item["range"], len(names))
                owner["range_id"] = len(ranges)
                about = {"id": len(ranges), "name_id": name_id, "process": rank}
                ranges.append(made_up.span(now, item["host"], **about))
            for launch in (dict(one) for own in item.get("launches", [[item]]) for one in own):
                name_id = names.setdefault(launch.pop("name"), len(names))
                kernels.append(made_up.kernel(now, name_id=name_id, **owner, **launch))
                now += launch["length"]
            now += item.get("host", 0)
    processes = [made_up.process(rank, end_ns=EPOCH + now + 10**9) for rank in range(ranks)]
    return made_up.stacked_job(
        list(names), processes=processes, kernels=kernels, ranges=ranges, **rows
    )


def kernels(**lengths):
    return job(*(work(name, length) for name, length in lengths.items()))


def steps(count, a=MS, b=MS, calls=1, ranks=1):
    """Ten milliseconds of setting up, and then the steps."""
    step = within("step", work("a", a, calls), work("b", b, calls), calls=count)
    return job(work("fill", 10 * MS), step, ranks=ranks)


OLD = {"slow": 10 * MS, "fast": 20 * MS, "same": 30 * MS, "old": 4 * MS}
NEW = {"slow": 15 * MS, "fast": 12 * MS, "same": 30 * MS, "new": 3 * MS}
CHANGES = [
    ("fast", "faster", -8 * MS),
    ("slow", "slower", 5 * MS),
    ("old", "went", -4 * MS),
    ("new", "appeared", 3 * MS),
    ("same", "same", 0),
]


def functions(lengths, folder="/home", first_line=11):
    stacks = {name: f"{folder}/app.py:{name}:{first_line}" for name in lengths}
    return job(
        *(work("k", ns, stack=stacks[name]) for name, ns in lengths.items()),
        stack_samples=[made_up.sample(0, 3 * ns, stacks[name]) for name, ns in lengths.items()],
    )
