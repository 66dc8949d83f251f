"""Find the compiled function and the named scopes of each launch, from XLA's NVTX ranges.

A launch is inside a range `XlaModule:#hlo_module=jit_f,...#`, and inside one or more thunks such as
`Thunk:#name=jit(f)/while/body/scope/add,hlo_op=loop_add_fusion.1,...#`.
"""

import collections
import functools
import itertools
import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pynvmlx._analysis.calltree.plugin import COMPILING, Origin, Plugin
from pynvmlx._model.arrays import NEVER, Integers, columns, nearest, positions, run_starts, union
from pynvmlx._model.frames import Frame, from_object
from pynvmlx._model.tables import WORK, Table, Tables

#: The compiled function, and then the scopes inside it.
Scope = tuple[str, ...]
#: A CUDA graph is identified by the range of its module and the thunk that replays it.
_Graph = tuple[str, str]

_MODULE = re.compile(r"XlaModule:#(?:prefix=(.*),)?hlo_module=([^,#]+)", re.DOTALL)
_THUNK = re.compile(r"Thunk:#(?:name=(.*),)?hlo_op=([^,#]+)", re.DOTALL)
_CONTROL_FLOW = re.compile(r"(?<![^/])(while(/body_pred|/body|/cond)?|cond/branch_\d+_fun)(?![^/])")
_JAX_INTERNALS = {"", "eval_jaxpr", "closed_call", "core_call", "checkpoint", "pjit", "jit(main)"}
# What transformations, Haiku and einsum add to the scopes that the user or a module has named.
_UNNAMED = re.compile(
    r"|~|rematted_computation|custom_(jvp|vjp)_call\w*|shard_map|.*->.*|p?jit\(.*"
)
_TRANSFORMED = re.compile(r"(?!p?jit\()\w+\((.*)\)")
_BACKWARD = from_object({"kind": "backward"})
_TRANSFORM = re.compile(r"(jit|pjit|pmap)[_(](.+?)\)?")


class _State(NamedTuple):
    """What the ranges around a launch say about it."""

    scope: Scope = ()
    module: str = ""
    #: The common prefix that XLA has removed from every name in the module.
    prefix: str = ""
    graph: _Graph | None = None


#: The first two states are "outside XLA's ranges" and "compiling".
_OUTSIDE, _COMPILING = _State(), _State((COMPILING.function,))
_COMPILING_INDEX = 1


@functools.lru_cache(maxsize=2**16)
def _origin(scope: Scope) -> Origin:
    """Name each scope by its path from the innermost jitted function, as in `jit(g)/scope`."""
    if scope == _COMPILING.scope:
        return (COMPILING,)
    names = itertools.accumulate(scope, lambda a, b: b if b.startswith("jit(") else f"{a}/{b}")
    return tuple(Frame(name, kind="scope") for name in names)


def _components(name: str) -> Iterator[str]:
    """Split a name at slashes, but not inside a transformation such as `jvp(model/layer)`."""
    pending: list[str] = []
    for part in name.split("/"):
        pending.append(part)
        joined = "/".join(pending)
        if joined.count("(") <= joined.count(")"):
            yield joined
            pending = []
    yield "/".join(pending)


def _scope(function: str, name: str) -> Scope:
    parts = [
        part for part in _components(_CONTROL_FLOW.sub("", name)) if part not in _JAX_INTERNALS
    ]
    if parts and "(" in parts[0] and _TRANSFORM.fullmatch(parts[0]):
        del parts[0]
    parts.insert(0, function)
    if len(parts) > 1 and parts[-2] == f"jit({parts[-1]})":
        del parts[-1]
    return tuple(parts)


def is_backward(op_name: str) -> bool:
    return "transpose(" in op_name


def module_path(op_name: str) -> tuple[str, ...]:
    """Return the named scopes of an operation, which Flax and Haiku open for their modules."""

    def named(name: str) -> Iterator[str]:
        for part in _components(_CONTROL_FLOW.sub("", name)):
            if inner := _TRANSFORMED.fullmatch(part):
                yield from named(inner[1])
            elif part not in _JAX_INTERNALS and not _UNNAMED.fullmatch(part):
                yield part

    path = tuple(named(_without_primitive(op_name)))
    # The backward pass of a checkpointed function names the scopes around that function twice.
    size = next((n for n in range(len(path) // 2, 0, -1) if path[:n] == path[n : 2 * n]), 0)
    return path[size:] if is_backward(op_name) and "checkpoint" in op_name else path


def _without_primitive(op_name: str) -> str:
    return "/".join([part for part in _components(op_name) if part][:-1])


def _common(scopes: list[Scope]) -> Scope:
    levels = itertools.takewhile(lambda parts: len(set(parts)) == 1, zip(*scopes, strict=False))
    return tuple(parts[0] for parts in levels)


def _stem(kernel: str) -> str:
    return re.sub(r"(_\d+)+$", "", kernel)


def _kernel_scopes(thunks: dict[str, Scope], launches: dict[str, int]) -> dict[str, Scope]:
    """Find the scope of each kernel of a graph, given how often one replay launches it.

    A kernel is named after its thunk. But identical fusions share the kernel of the first one, and
    XLA makes ranges only for the thunks that it updates. So a kernel gets the common prefix of the
    scopes of all thunks that may have run it, and no scope if one of those thunks was never seen.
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


class Xla(Plugin):
    compile_ranges = "XlaCompile", "XlaAutotuner"

    def __init__(self, metadata: Tables) -> None:
        self._names = metadata.names
        self._stacks, self._frames = metadata.rows["stacks"], metadata.rows["frames"]
        self._states = [_OUTSIDE, _COMPILING]
        self._transitions: dict[tuple[int, int], int] = {}
        # What one batch shows of a graph is kept for the replays in later batches.
        self._thunks: dict[_Graph, dict[str, Scope]] = collections.defaultdict(dict)
        self._launches: dict[_Graph, dict[str, int]] = collections.defaultdict(dict)

    @staticmethod
    def applies_to(metadata: Tables) -> bool:
        return any(name.startswith("Xla") for name in metadata.names.tolist())

    def origins(
        self, batch: Tables, has_user_frame: NDArray[np.bool_]
    ) -> tuple[Integers, list[Origin]]:
        work = [batch.rows[name] for name in WORK]
        range_ids, launches, stack_ids = columns(work, "range_id launch_ns stack_id")
        ranges = np.concatenate([batch.rows["ranges"], batch.other_ranges])
        states = self._states_of(ranges, range_ids)
        # XLA autotunes on threads outside the compile range, in modules that have no program id.
        is_program = np.array(["program_id=" in state.module for state in self._states])
        is_compiling = self._while_compiling(ranges, launches)
        states[is_compiling & ~has_user_frame & ~is_program[states]] = _COMPILING_INDEX
        scopes = [state.scope for state in self._states]
        is_graph = np.array([state.graph is not None for state in self._states])
        kernels = batch.rows["kernels"]
        replayed = np.flatnonzero(is_graph[states[: len(kernels)]])
        if len(replayed):
            keys = states[replayed] * len(self._names) + kernels["name_id"][replayed]
            distinct, which = np.unique(keys, return_inverse=True)
            counts = _max_per_replay(which, kernels["correlation"][replayed], len(distinct))
            states[replayed] = len(scopes) + which
            scopes += self._scopes_in_graphs(distinct.tolist(), counts.tolist())
        origins = [_origin(scope) for scope in scopes]
        # A thunk's range names only what all its operations share. The stack names the main one.
        markers = nearest(self._stacks, self._frames["kind"] == "traced", stack_ids)
        if len(traced := np.flatnonzero((markers >= 0) & (states > _COMPILING_INDEX))):
            keys = states[traced] * len(self._frames) + markers[traced]
            distinct, which = np.unique(keys, return_inverse=True)
            states[traced] = len(origins) + which
            for state, marker in (divmod(key, len(self._frames)) for key in distinct.tolist()):
                origins.append(_origin_of_operation(scopes[state], self._frames["module"][marker]))
        return states, origins

    def _scopes_in_graphs(self, keys: list[int], counts: list[int]) -> Iterator[Scope]:
        pairs = [divmod(key, len(self._names)) for key in keys]
        found = [
            (state.scope, state.graph, self._names[name_id])
            for index, name_id in pairs
            if (state := self._states[index]).graph
        ]
        for (_, graph, kernel), count in zip(found, counts, strict=True):
            self._launches[graph][kernel] = max(self._launches[graph].get(kernel, 0), count)
        graphs = {graph for _, graph, _ in found}
        scopes = {each: _kernel_scopes(self._thunks[each], self._launches[each]) for each in graphs}
        for scope, graph, kernel in found:
            yield scopes[graph].get(kernel, scope)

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
        states = [0] * (len(ids) + 1)  # The last entry is for a range id of -1.
        for row, name_id in enumerate(ranges["name_id"][firsts].tolist()):
            step = states[parents[row]], name_id
            if step not in self._transitions:
                outer = self._states[step[0]]
                inner = self._inside(outer, self._names[name_id])
                self._transitions[step] = step[0] if inner is outer else len(self._states)
                self._states += [inner] * (inner is not outer)
            states[row] = self._transitions[step]
        return np.array(states, np.int64)[positions(ids, range_ids)]

    def _inside(self, outer: _State, name: str) -> _State:
        if outer is _COMPILING or name.startswith(self.compile_ranges):
            return _COMPILING
        if module := _MODULE.match(name):
            called = _TRANSFORM.fullmatch(module[2])
            function = f"{called[1]}({called[2]})" if called else module[2]
            return _State((function,), name, module[1] or "")
        if not (outer.module and (thunk := _THUNK.match(name))):
            return outer
        scope = outer.scope
        if thunk[1] is not None:
            scope = _scope(scope[0], f"{outer.prefix}/{thunk[1]}")
        if outer.graph:
            self._thunks[outer.graph][re.sub(r"[.-]", "_", thunk[2])] = scope
        graph = (outer.module, thunk[2]) if thunk[2].startswith("command_buffer") else None
        return outer._replace(scope=scope, graph=graph)


def _origin_of_operation(scope: Scope, op_name: str | None) -> Origin:
    if not (scope and op_name):
        return _origin(scope)
    function, *inner = _origin(_scope(scope[0], _without_primitive(op_name)))
    return (function, *[_BACKWARD] * is_backward(op_name), *inner)


def _max_per_replay(keys: Integers, correlations: Integers, size: int) -> Integers:
    """Count the launches of each key per replay, by correlation id, and return the maximum."""
    order = np.lexsort((correlations, keys))
    starts = run_starts(keys[order], correlations[order])
    counts = np.zeros(size, np.int64)
    np.maximum.at(counts, keys[order][starts], np.diff(starts, append=len(keys)))
    return counts
