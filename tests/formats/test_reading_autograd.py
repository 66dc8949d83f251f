"""The modules and the backward pass in the traces of torch.profiler."""

import collections
import itertools

import pytest
from support import other_tools
from support.exports import DATA
from support.other_tools import event, kineto, kineto_call, kineto_kernel
from support.recordings import spelled_stacks

import pynvmlx

MAIN, AUTOGRAD, WORKER = 100, 102, 103


def stacks_of(trace):
    """For each kernel, its name and its stack without the libraries' frames."""
    stacks = spelled_stacks(trace)
    return [
        (name, " > ".join(f.function for f in stacks[key] if f.is_user or f.kind != "python"))
        for name, key in zip(
            trace.names[trace.kernels["name_id"]], trace.kernels["stack_id"], strict=True
        )
    ]


class Program:
    """Each method adds an event around those that its arguments add. `run` gives the stacks."""

    def __init__(self, path):
        self.path, self.events, self.clock = path, [], itertools.count(1000, 1000)
        self._thread = MAIN

    def _around(self, category, name, inside, flow=None, **args):
        def add():
            start = next(self.clock)
            for each in inside:
                each()
            end = next(self.clock)
            self.events.append(event(category, name, start, end, tid=self._thread, **args))
            if flow:
                where = {"pid": 100, "tid": self._thread, "ts": start / 1000}
                self.events.append({"ph": flow[0], "id": flow[1], "cat": "fwdbwd", **where})

        return add

    def call(self, name, *inside, file="train.py"):
        return self._around("python_function", f"{file}(1): {name}", inside)

    def module(self, name, *inside):
        return self._around("python_function", f"nn.Module: {name}", inside)

    def operator(self, number, *inside, flow=None, name="aten::mm"):
        args = {"Sequence number": number, "Fwd thread id": 0}
        return self._around("cpu_op", name, inside, flow and ("s", flow), **args)

    def node(self, number, *inside, maker=1, flow=None, name="MmBackward0"):
        args = {"Sequence number": number, "Fwd thread id": maker}
        name = f"autograd::engine::evaluate_function: {name}"
        return self._around("cpu_op", name, inside, flow and ("f", flow), **args)

    def kernel(self):
        at = next(self.clock)
        self.events += [
            kineto_call(at, at + 10, at, tid=self._thread),
            kineto_kernel("k", at + 20, at + 30, at),
        ]

    def on(self, thread, *inside):
        def add():
            before, self._thread = self._thread, thread
            for each in inside:
                each()
            self._thread = before

        return add

    def run(self, *steps):
        self.on(MAIN, *steps)()
        self.trace = pynvmlx.load(kineto(self.path, self.events))
        return [stack for _, stack in stacks_of(self.trace)]


@pytest.fixture
def p(tmp_path):
    return Program(tmp_path / "run.json")


@pytest.mark.parametrize("has_flows", [True, False])
def test_real_step_with_checkpointing_and_a_custom_function(has_flows, tmp_path):
    path = other_tools.training_step(tmp_path / "run.json", has_flows=has_flows)
    found = collections.Counter(stacks_of(pynvmlx.load(path)))
    forward, backward = "<module> > step > Net > forward", "<module> > step > (backward)"
    expected = collections.Counter({("aten::sum", "<module> > step"): 2})  # One calls another.
    for number in range(3):
        block = f"Net.Block_{number} > forward"
        origin = f"{backward} > step > Net > forward > {block}"
        recomputed = f"{backward} > {block}"
        if number == 1:  # A reentrant checkpoint makes its nodes in the recomputation.
            origin = recomputed
        for start in f"{forward} > {block}", *[recomputed] * (number > 0):
            expected["aten::mul", f"{start} > forward"] += 1
            for linear in range(2):
                expected["aten::addmm", f"{start} > Net.Block_{number}.Linear_{linear}"] += 1
        expected["aten::mul", f"{origin} > backward"] += 2
        for linear in range(2):
            expected["aten::mm", f"{origin} > Net.Block_{number}.Linear_{linear}"] += 2
            expected["aten::sum", f"{origin} > Net.Block_{number}.Linear_{linear}"] += 1
    expected["aten::add_", f"{backward} > AccumulateGrad"] = 12
    assert found == expected


def test_real_step_by_module(tmp_path):
    rows = pynvmlx.load(other_tools.training_step(tmp_path / "run.json")).summary("module")
    (linears,) = rows[rows["type"] == "Linear"]
    # Each of six layers has one kernel forward and three backward. Four layers are recomputed.
    assert (linears["total_ns"], linears["backward_ns"]) == (28_000, 22_000)


def test_real_step_on_a_gpu():
    trace = pynvmlx.load(DATA / "other-profilers/torch.json.gz")
    backward = trace.kernels["thread"] != trace.processes["pid"][0]
    stacks = collections.Counter(
        s for (_, s), b in zip(stacks_of(trace), backward, strict=True) if b
    )
    assert {stack.partition("step > ")[2] for stack in stacks} == {
        "(inferred) > (backward) > step",
        "(inferred) > (backward) > AccumulateGrad",
    }


def test_last_operator_with_the_node_s_number_made_it(p):
    forward = p.call("a", p.operator(5)), p.call("b", p.operator(5)), p.call("c", p.operator(6))
    backward = p.on(AUTOGRAD, p.node(5, p.kernel), p.node(4, p.kernel), p.kernel)
    assert p.run(p.call("step", p.kernel, *forward, p.call("learn", backward))) == [
        "step",
        "step > learn > (inferred) > (backward) > step > b",
        "step > learn > (inferred) > (backward) > MmBackward0",
        "step > learn > (inferred) > (backward)",
    ]
    assert set(p.trace.frames["kind"]) == {"python", "inferred", "backward", "node"}


def test_custom_function_in_cpp_is_not_taken_for_the_operator_before_it(p):
    forward = p.call("a", p.operator(0)), p.call("b", p.operator(1, name="lib::lookup"))
    nodes = (p.node(number, p.kernel, name="torch::autograd::CppNode<Lookup>") for number in (1, 0))
    assert p.run(*forward, *nodes) == ["(backward) > b", "(backward) > CppNode<Lookup>"]


def test_flows_tell_apart_threads_with_the_same_numbers(p):
    assert p.run(
        p.call("a", p.operator(0, flow=1)),
        p.on(WORKER, p.call("b", p.operator(0, flow=2))),
        p.node(0, p.kernel, maker=7, flow=2),
        p.node(0, p.kernel, maker=1, flow=1),
        p.node(0, p.kernel, maker=7),  # The graph was retained. Only its first use has flows.
        p.node(0, p.kernel, maker=8),  # This thread was not profiled.
    ) == [f"(backward) > {origin}" for origin in ("b", "a", "b", "MmBackward0")]


def test_without_flows_a_number_of_two_threads_is_not_guessed(p):
    assert p.run(
        p.call("a", p.operator(0)),
        p.on(WORKER, p.call("b", p.operator(0))),
        p.node(0, p.kernel),
    ) == ["(backward) > MmBackward0"]


def test_without_flows_a_thread_that_was_not_profiled_borrows_no_lines(p):
    nodes = p.node(0, p.kernel, maker=2), p.node(1, p.kernel), p.node(0, p.kernel)
    assert p.run(p.call("a", p.operator(0), p.operator(1)), *nodes) == [
        f"(backward) > {origin}" for origin in ("MmBackward0", "a", "a")
    ]


def test_second_derivative_goes_to_the_first_forward_operator(p):
    first = p.call("gradient", p.node(0, p.operator(1, p.kernel)))
    assert p.run(p.call("a", p.operator(0)), first, p.call("learn", p.node(1, p.kernel))) == [
        "gradient > (backward) > a",
        "learn > (backward) > a",
    ]


@pytest.mark.parametrize(
    ("how", "stack"), [("function", " > a"), ("module", " > Block"), ("untraced", "")]
)
def test_recomputation_does_not_take_the_origin_of_the_node_that_needs_it(how, stack, p):
    again = p.operator(0, p.kernel)
    again = {
        "function": p.call("unpack_hook", p.call("a", again), file="torch/utils/checkpoint.py"),
        "module": p.module("Block_0", again),
        "untraced": again,
    }[how]
    backward = p.on(AUTOGRAD, p.node(9, again, p.kernel, flow=1))
    assert p.run(p.call("b", p.operator(9, p.kernel, flow=1)), p.call("learn", backward))[1:] == [
        f"learn > (inferred) > (backward){stack}",
        "learn > (inferred) > (backward) > b",
    ]


def test_forward_operator_of_a_thread_without_python_calls_is_not_backward(p):
    worker = p.on(WORKER, p.operator(0, p.kernel), p.node(0, p.kernel))
    assert p.run(worker, p.call("other")) == ["", "(backward) > MmBackward0"]


def test_main_thread_that_runs_a_node_is_still_the_caller(p):
    backward = p.node(1), p.on(AUTOGRAD, p.node(0, p.kernel))
    assert p.run(p.call("a", p.operator(0)), p.call("learn", *backward)) == [
        "learn > (inferred) > (backward) > a"
    ]


def test_modules_are_numbered_among_those_of_their_class_in_their_parent(p):
    def block(number):
        inner = f"Linear_{2 * number}", "ReLU_0", f"Linear_{2 * number + 1}"
        return p.module(f"Block_{number}", *(p.module(name, p.kernel) for name in inner))

    stacks = p.run(p.module("My_Net_0", block(0), block(1)), p.module("Loss_0", p.kernel))
    assert [stack.split(" > ")[-1] for stack in stacks] == [
        *(
            f"My_Net.Block_{n}.{name}"
            for n in (0, 1)
            for name in ("Linear_0", "ReLU_0", "Linear_1")
        ),
        "Loss",
    ]
    modules = {row[0]: row[1:] for row in p.trace.frames[["function", "kind", "module"]].tolist()}
    assert modules["My_Net"] == ("module", "My_Net")
    assert modules["My_Net.Block_1.Linear_0"] == ("module", "Linear")


def test_roots_of_one_class_are_numbered(p):
    assert p.run(p.module("Net_3", p.kernel), p.module("Net_7", p.kernel)) == ["Net_0", "Net_1"]


def test_layer_that_is_first_called_by_itself_has_its_path_in_the_model(p):
    layer = p.module("Block_0", p.module("Linear_0", p.kernel))
    assert p.run(layer, p.module("Net_0", layer)) == [
        "Net.Block_0 > Net.Block_0.Linear_0",
        "Net > Net.Block_0 > Net.Block_0.Linear_0",
    ]


def test_modules_that_call_each_other_or_themselves(p):
    first = p.module("A_0", p.module("A_0", p.module("B_0", p.kernel)))
    assert p.run(first, p.module("B_0", p.module("A_0", p.kernel))) == [
        "A > A.A_0 > A.A_0.B_0",
        "A.B_0 > A.B_0.A_0",
    ]


def test_node_with_a_number_of_the_wrong_kind_is_counted(p):
    with pytest.warns(pynvmlx.LossWarning):
        stacks = p.run(p.call("a", p.operator(0), p.node([0]), p.node(0, p.kernel)))
    assert (stacks, p.trace.losses["damaged"]) == (["a > (backward) > a"], 1)


def test_first_calls_of_numbered_layers_are_not_warm_up(p):
    def layer(number):
        return p.module(f"Layer_{number}", p.call("forward", p.kernel))

    p.clock = itertools.count(0, 10**7)
    p.run(p.module("Net_0", *map(layer, range(10))))
    (found,) = p.trace.findings()
    assert found.at_stake_ns == 9 * (5 * 10**7 - 10)
