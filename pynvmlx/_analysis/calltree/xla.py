"""The compiled function and the scopes of each launch, from the NVTX ranges that XLA makes.

A launch lies in `XlaModule:#hlo_module=jit_f,...#` and then in thunks, which may nest, such as
`Thunk:#name=jit(f)/while/body/scope/add,hlo_op=loop_add_fusion.1,...#`.
"""

import collections
import itertools
import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pynvmlx._model.arrays import NEVER, Integers, columns, positions, run_starts, union
from pynvmlx._model.tables import WORK, Names, Table, Tables

#: From the compiled function inwards.
Scope = tuple[str, ...]
#: The range of a module, and that of the thunk in it that replays a CUDA graph.
_Graph = tuple[str, str]

_MODULE = re.compile(r"XlaModule:#(?:prefix=(.*),)?hlo_module=([^,#]+)", re.DOTALL)
_THUNK = re.compile(r"Thunk:#(?:name=(.*),)?hlo_op=([^,#]+)", re.DOTALL)
_COMPILING = ("XlaCompile", "XlaAutotuner")
_CONTROL_FLOW = re.compile(r"(?<![^/])(while(/body_pred|/body|/cond)?|cond/branch_\d+_fun)(?![^/])")
_PLUMBING = {"", "eval_jaxpr", "closed_call", "core_call", "checkpoint", "pjit", "jit(main)"}
_TRANSFORM = re.compile(r"(jit|pjit|pmap)[_(](.+?)\)?")


class Place(NamedTuple):
    """What the ranges around a launch say of it."""

    is_compiling: bool = False
    scope: Scope = ()


class _State(NamedTuple):
    place: Place = Place()
    module: str = ""
    #: What XLA has taken off the front of every name in the module.
    prefix: str = ""
    graph: _Graph | None = None


_FIRST_STATES = _State(), _State(Place(is_compiling=True))
_COMPILE = 1


def has_ranges(names: Names) -> bool:
    return any(name.startswith("Xla") for name in names.tolist())


def _components(name: str) -> Iterator[str]:
    """A transformation wraps a whole path, as in `jvp(model/layer)`."""
    pending: list[str] = []
    for part in name.split("/"):
        pending.append(part)
        joined = "/".join(pending)
        if joined.count("(") <= joined.count(")"):
            yield joined
            pending = []
    yield "/".join(pending)


def _scope(function: str, name: str) -> Scope:
    parts = [part for part in _components(_CONTROL_FLOW.sub("", name)) if part not in _PLUMBING]
    if parts and "(" in parts[0] and _TRANSFORM.fullmatch(parts[0]):
        del parts[0]
    parts.insert(0, function)
    if len(parts) > 1 and parts[-2] == f"jit({parts[-1]})":
        del parts[-1]
    return tuple(parts)


def _common(scopes: list[Scope]) -> Scope:
    levels = itertools.takewhile(lambda parts: len(set(parts)) == 1, zip(*scopes, strict=False))
    return tuple(parts[0] for parts in levels)


def _stem(kernel: str) -> str:
    return re.sub(r"(_\d+)+$", "", kernel)


def _kernel_scopes(thunks: dict[str, Scope], launches: dict[str, int]) -> dict[str, Scope]:
    """For the kernels of one graph, given how often a replay runs each.

    A kernel is named after a thunk, but identical fusions share the first one's, and XLA makes
    ranges only for the thunks that it updates. So a kernel gets what is common to all the thunks
    that may have run it, and nothing if one of them was never seen.
    """
    spare = collections.defaultdict(list)
    for thunk, scope in thunks.items():
        if thunk not in launches:
            spare[_stem(thunk)].append(scope)
    borrowed = {kernel: count - (kernel in thunks) for kernel, count in launches.items()}
    needed: collections.Counter[str] = collections.Counter()
    for kernel, count in borrowed.items():
        needed[_stem(kernel)] += count
    scopes = {}
    for kernel, count in borrowed.items():
        others, wanted = spare[_stem(kernel)], needed[_stem(kernel)]
        own = [thunks[kernel]] if kernel in thunks else []
        if count == 0 and len(others) <= wanted:
            scopes[kernel] = own[0]
        elif len(others) >= wanted:
            scopes[kernel] = _common(own + others)
    return scopes


class XlaPlaces:
    """Of one process. What a piece shows of a graph is remembered for the later ones."""

    def __init__(self, names: Names) -> None:
        self._names = names
        self._states = list(_FIRST_STATES)
        self._steps: dict[tuple[int, int], int] = {}
        self._thunks: dict[_Graph, dict[str, Scope]] = collections.defaultdict(dict)
        self._launches: dict[_Graph, dict[str, int]] = collections.defaultdict(dict)

    def of_work(self, batch: Tables, is_users: NDArray[np.bool_]) -> tuple[Integers, list[Place]]:
        """For each kernel, copy and memset, in that order, an index into the list."""
        range_ids, launches = columns([batch.rows[name] for name in WORK], "range_id launch_ns")
        ranges = np.concatenate([batch.rows["ranges"], batch.other_ranges])
        states = self._states_of(ranges, range_ids)
        # XLA autotunes on other threads than the one that has the range, in modules without an id.
        is_program = np.array(["program_id=" in state.module for state in self._states])
        states[self._while_compiling(ranges, launches) & ~is_users & ~is_program[states]] = _COMPILE
        places = [state.place for state in self._states]
        is_graph = np.array([state.graph is not None for state in self._states])
        kernels = batch.rows["kernels"]
        replayed = np.flatnonzero(is_graph[states[: len(kernels)]])
        if len(replayed):
            keys = states[replayed] * len(self._names) + kernels["name_id"][replayed]
            distinct, which = np.unique(keys, return_inverse=True)
            most = _most_in_a_replay(which, kernels["correlation"][replayed], len(distinct))
            states[replayed] = len(places) + which
            places += self._places_in_graphs(distinct.tolist(), most.tolist())
        return states, places

    def _places_in_graphs(self, keys: list[int], counts: list[int]) -> Iterator[Place]:
        pairs = [divmod(key, len(self._names)) for key in keys]
        found = [
            (state.place, state.graph, self._names[name_id])
            for index, name_id in pairs
            if (state := self._states[index]).graph
        ]
        for (_, graph, kernel), count in zip(found, counts, strict=True):
            self._launches[graph][kernel] = max(self._launches[graph].get(kernel, 0), count)
        graphs = {graph for _, graph, _ in found}
        scopes = {each: _kernel_scopes(self._thunks[each], self._launches[each]) for each in graphs}
        for place, graph, kernel in found:
            yield Place(scope=scopes[graph].get(kernel, place.scope))

    def _while_compiling(self, ranges: Table, moments: Integers) -> NDArray[np.bool_]:
        name_ids = np.unique(ranges["name_id"]).tolist()
        wanted = [each for each in name_ids if self._names[each].startswith("XlaCompile:")]
        ranges = ranges[np.isin(ranges["name_id"], wanted)]
        starts, ends = union(
            ranges["start_ns"], np.where(ranges["end_ns"] < 0, NEVER, ranges["end_ns"])
        )
        return np.searchsorted(starts, moments, "right") > np.searchsorted(ends, moments, "right")

    def _states_of(self, ranges: Table, range_ids: Integers) -> Integers:
        ids, firsts = np.unique(ranges["id"], return_index=True)
        parents = positions(ids, ranges["parent"][firsts]).tolist()
        states = [0] * (len(ids) + 1)  # The last is that of no range, which is -1.
        for row, name_id in enumerate(ranges["name_id"][firsts].tolist()):
            step = states[parents[row]], name_id
            if step not in self._steps:
                outer = self._states[step[0]]
                inner = self._inside(outer, self._names[name_id])
                self._steps[step] = step[0] if inner is outer else len(self._states)
                self._states += [inner] * (inner is not outer)
            states[row] = self._steps[step]
        return np.array(states, np.int64)[positions(ids, range_ids)]

    def _inside(self, outer: _State, name: str) -> _State:
        if outer.place.is_compiling:
            return outer
        if name.startswith(_COMPILING):
            return _FIRST_STATES[_COMPILE]
        if module := _MODULE.match(name):
            called = _TRANSFORM.fullmatch(module[2])
            function = f"{called[1]}({called[2]})" if called else module[2]
            return _State(Place(scope=(function,)), name, module[1] or "")
        if not (outer.module and (thunk := _THUNK.match(name))):
            return outer
        scope = outer.place.scope
        if thunk[1] is not None:
            scope = _scope(scope[0], f"{outer.prefix}/{thunk[1]}")
        if outer.graph:
            self._thunks[outer.graph][re.sub(r"[.-]", "_", thunk[2])] = scope
        graph = (outer.module, thunk[2]) if thunk[2].startswith("command_buffer") else None
        return outer._replace(place=Place(scope=scope), graph=graph)


def _most_in_a_replay(keys: Integers, correlations: Integers, size: int) -> Integers:
    """The kernels of one replay share a correlation id."""
    order = np.lexsort((correlations, keys))
    starts = run_starts(keys[order], correlations[order])
    most = np.zeros(size, np.int64)
    np.maximum.at(most, keys[order][starts], np.diff(starts, append=len(keys)))
    return most
