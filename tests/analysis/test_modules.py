"""The view by module, and the lines that are opened to show modules and library functions."""

import pytest
from support.made_up import kernel, sample, stacked_job

from pynvmlx import Trace
from pynvmlx._analysis.calltree.xla import module_path


def trace(stacks, samples=()):
    """From the nanoseconds of each stack."""
    kernels = [kernel(1000 * n, ns, stack=stack) for n, (stack, ns) in enumerate(stacks.items())]
    return Trace(stacked_job(kernels=kernels, stack_samples=list(samples)))


def called(path, *types):
    """The frames of a module and of those above it. A container, whose type is "", has none."""
    names = path.split(".")
    paths = [".".join(names[: n + 1]) for n in range(len(names))]
    return " > ".join(f"[{own} {kind}]" for own, kind in zip(paths, types, strict=True) if kind)


def layer(number, part="mlp", kind="Block"):
    return called(f"Net.layers.{number}.{part}", "Net", "", kind, part.upper())


def modules(stacks, *columns):
    return trace(stacks).summary("module")[["name", *columns]].tolist()


def test_modules_are_a_tree_with_forward_and_backward_time():
    stacks = {"main:3": 5, "main:1 > [Net Net]": 1}
    for number in range(3):
        stacks[f"main:1 > {layer(number)}"] = 40
        stacks[f"main:2 > (inferred) > (backward) > main:1 > {layer(number)}"] = 80
        stacks[f"main:1 > {layer(number, 'attention')}"] = 10
    columns = "type", "instances", "depth", "count", "total_ns", "self_ns", "backward_ns"
    assert modules(stacks, *columns) == [
        ("Net", "Net", 1, 0, 10, 391, 1, 240),
        ("layers.*", "Block", 3, 1, 9, 390, 0, 240),
        ("layers.*.mlp", "MLP", 3, 2, 6, 360, 360, 240),
        ("layers.*.attention", "ATTENTION", 3, 2, 3, 30, 30, 0),
        ("(no module)", None, 1, 0, 1, 5, 5, 0),
    ]
    rows = trace(stacks).summary("line")
    lines = rows[~rows["is_inside"]][["line", "total_ns", "backward_ns"]].tolist()
    assert lines == [(1, 391, 240), (2, 240, 240), (3, 5, 0)]


def test_layers_that_differ_in_time_or_class_keep_their_own_rows():
    def names(stacks):
        return [name for (name,) in modules(stacks) if name.count(".") == 1]

    assert names({layer(n): ns for n, ns in enumerate([10, 11, 40, 9])}) == ["layers.2", "layers.*"]
    assert names({layer(0): 10, layer(1): 40}) == ["layers.1", "layers.0"]
    assert names({layer(0): 10, layer(1, kind="Expert"): 10}) == ["layers.0", "layers.1"]


@pytest.mark.parametrize(
    ("classes", "expected"),
    [
        ("Embedding Block Block Block Linear", {"*": 3, "0": 1, "4": 1}),
        ("Norm Norm Mamba Mamba Mamba Attention Mamba", {"*": 4, "0": 1, "1": 1, "5": 1}),
        ("Linear GELU Linear", {"0": 1, "1": 1, "2": 1}),
        ("A B C D E F G H I Block Block", {"*": 2} | dict.fromkeys("012345678", 1)),
    ],
)
def test_stack_of_layers_shares_a_row_beside_siblings_of_other_classes(classes, expected):
    kinds = enumerate(classes.split())
    stacks = {called(f"Net.body.{number}", "Net", "", kind): 10 for number, kind in kinds}
    rows = {name.removeprefix("body."): count for name, count in modules(stacks, "instances")}
    assert rows == {"Net": 1} | expected


def test_autotuning_is_not_charged_to_the_layer_that_ran_first():
    tuning = f"{layer(0)} > /lib/triton/runtime/autotuner.py:Autotuner._bench:1"
    rows = modules({layer(0): 10, layer(1): 10, tuning: 500}, "total_ns")
    assert rows == [("(no module)", 500), ("Net", 20), ("layers.*", 20), ("layers.*.mlp", 20)]


def test_several_models_keep_their_classes_in_their_paths():
    stacks = {
        called("Generator.fc", "Generator", "Linear"): 2,
        called("Critic.fc", "Critic", "Linear"): 1,
    }
    assert modules(stacks) == [("Generator",), ("Generator.fc",), ("Critic",), ("Critic.fc",)]
    assert modules({called("Sequential.0", "Sequential", "Linear"): 1})[1] == ("Sequential.0",)
    assert modules({"main:1": 1}) == []


@pytest.mark.parametrize(
    ("op_name", "path"),
    [
        ("jit(<lambda>)/jvp(M)/Block_0/Dense_0/dot_general", "M Block_0 Dense_0"),
        ("jit(f)/transpose(jvp(M))/Block_0/ij,jk->ik/dot_general", "M Block_0"),
        ("jit(f)/transpose(jvp(M))/M.head/Dense_0/reduce_sum", "M M.head Dense_0"),
        ("jit(f)/transpose(jvp(M))/jvp(M)/checkpoint/rematted_computation/B_0/mul", "M B_0"),
        ("jit(f)/jvp(M)/jit(relu)/max", "M"),
        ("jit(f)/transpose(jvp(mlp))/~/linear_1/dot_general", "mlp linear_1"),
        ("jit(f)/vmap(jvp())/while/body/eval_jaxpr/react/jit(mix)/tanh", "react"),
        ("jit(f)/while/body/add", ""),
    ],
)
def test_modules_of_flax_and_haiku_are_the_named_scopes(op_name, path):
    assert module_path(op_name) == tuple(path.split())


def test_transposed_scope_is_the_backward_pass_of_its_module():
    stacks = {
        "main:1 > (traced) jit(f)/jvp(M)/Dense_0/dot_general > f:11": 10,
        "main:1 > (traced) jit(f)/transpose(jvp(M))/Dense_0/dot_general > f:11": 20,
        "main:1 > (traced) jit(f)/sub > f:12": 4,
    }
    expected = [("M", 30, 20), ("M.Dense_0", 30, 20), ("(no module)", 4, 0)]
    assert modules(stacks, "total_ns", "backward_ns") == expected


def library(package, function):
    return f"/lib/site-packages/{package}/code.py:{function}:1"


_TRAIN = f"main:5 > {library('trainer', 'Trainer.train')} > {library('trainer', 'Trainer._loop')}"
_STEP = f"{library('torch', 'hook.<locals>.wrapper')} > {library('torch', 'AdamW.step')}"
_TRAINING = {
    f"{_TRAIN} > {layer(0)} > {library('torch', 'Linear.forward')}": 30,
    f"{_TRAIN} > {layer(1)} > {library('torch', 'Linear.forward')}": 30,
    f"{_TRAIN} > {library('torch', 'Tensor.backward')} > (inferred) > (backward) > {layer(0)}": 60,
    f"{_TRAIN} > {_STEP} > {library('torch', 'adam')}": 20,
    f"{_TRAIN} > {_STEP} > {library('trainer', 'Closure.__call__')} > step:21": 7,
    _TRAIN: 1,
}


def test_line_that_runs_the_whole_program_is_opened():
    loading = f"{_TRAIN} > {library('torch', 'Loader.__next__')} > /lib/queue.py:Queue.get:1"
    t = trace(_TRAINING, [sample(0, 500, loading)])
    assert t.summary("line")[["name", "total_ns", "self_ns", "self_wall_ns"]].tolist() == [
        ("/home/app.py:5", 148, 0, 0),
        ("/home/app.py:5 > layers.*.mlp", 120, 120, 0),
        ("/home/app.py:5 > AdamW.step", 20, 20, 0),
        ("/home/app.py:21", 7, 7, 0),
        ("/home/app.py:5 > Trainer.train", 1, 1, 0),
        ("/home/app.py:5 > Loader.__next__", 0, 0, 500),
    ]
    assert t.summary("file")[["name", "self_ns"]].tolist() == [("/home/app.py", 148)]


def test_lines_that_call_libraries_for_single_things_stay_closed():
    three_calls = {f"main:1 > [{name} {name}]": 1 for name in "ABC"}
    importing = f"main:2 > {library('a', '<module>')} > {library('a', 'start')}"
    imports = {f"{importing} > {library(name, 'load')}": 1 for name in "bcd"}
    rows = trace(three_calls | imports).summary("line")
    assert rows[["name", "self_ns"]].tolist() == [("/home/app.py:1", 3), ("/home/app.py:2", 3)]


def test_findings_name_what_is_inside_an_opened_line():
    ms, stacks = 10**6, list(_TRAINING)
    loading = f"{_TRAIN} > {library('torch', 'Loader.__next__')}"
    kernels = [
        kernel(10 * ms * n, 2 * ms, stack=stacks[n % 4], thread=100, stream=7) for n in range(100)
    ]
    for row in kernels:
        row["launch_ns"] = row["start_ns"] - 5000
    waits = [sample(10 * ms * n + 2 * ms, 8 * ms, loading) for n in range(100)]
    tables = stacked_job(kernels=kernels, stack_samples=waits)
    tables.end_ns = tables.rows["processes"]["end_ns"] = tables.start_ns + 1000 * ms
    (finding,) = Trace(tables).findings()
    assert "Loader.__next__ inside app.py:5 (100%" in finding.evidence
    assert (finding.kind, finding.line, finding.source) == ("idle", 5, "do(5)")
