"""Each of XLA's kernels goes to the line that it was traced from."""

import textwrap

import pytest
from support import children, xla

pytestmark = pytest.mark.simulated  # It compiles against NVIDIA's headers.

_START = """
import random, re
from support import stacks, xla
from support.gpu import Gpu, owners
gpu = Gpu()
FUSIONS = "add_divide_fusion", "multiply_add_fusion", "bitcast_dynamic-update-slice_fusion"
LINES = [["simulate:23", "step:20", "pair_forces:9"], ["simulate:23", "step:20", "pair_forces:10"],
         ["simulate:23", "step:21", "energy:14"]]
def run(module, thunks=FUSIONS, stream=None, **options):
    for name in thunks:
        module.begin_thunk(name, **options)
        gpu.spin(stream=stream)
        module.end()
def call(module, **options):
    module.begin()
    run(module, **options)
    module.end()
def traced(t):
    found = []
    for row in t.kernels:
        frames = stacks.frames(t, row["stack_id"])
        own = frames[frames["file"] == str(xla.SOURCE)][["function", "line"]].tolist()
        found.append([f"{name.rpartition('.')[2]}:{line}" for name, line in own])
    return found
"""


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    library = children.compile_with_nvidia_headers(
        xla.CLIENT, tmp_path_factory.mktemp("xla") / "client.so"
    )
    return lambda code: children.run(f"{_START}library = {str(library)!r}\n{textwrap.dedent(code)}")


def test_fusion_goes_to_its_main_operation_below_the_line_that_calls_it(run):
    run(
        """
        with pynvmlx.trace(stacks=True) as t:
            call(xla.Module(library))
        assert traced(t) == LINES, traced(t)
        fused = [stacks.frames(t, stack)[-1]["function"] for stack in t.kernels["stack_id"]]
        assert fused[1] == "(fused with simulate.py:8, simulate.py:20)", fused
        rows = {row["name"]: row for row in t.summary("function")}
        assert (rows["pair_forces"]["count"], rows["energy"]["count"]) == (2, 1)
        assert rows["pair_forces"]["self_ns"] == rows["pair_forces"]["total_ns"]
        assert rows["jit(simulate)"]["count"] == rows["call"]["count"] == 3
        assert "warm_up" not in rows
        lines = {row["source"]: row["count"] for row in t.summary("line")}
        assert lines["return jnp.sum(x * x)"] == 1
        """
    )


def test_operation_whose_text_has_no_name_gets_its_module_from_the_title(run):
    run(
        """
        module = xla.Module(library, re.sub(r'op_name="[^"]*"', "", xla.HLO))
        with pynvmlx.trace(stacks=True) as t:
            module.begin(title="prefix=jit(f)/transpose(jvp(Net)),")
            run(module, FUSIONS[:1] * 50, title="name=large/dot_general,")
            run(module, FUSIONS[:1], title="name=small/dot_general,")
            module.end()
        rows = t.summary("module")
        counts = dict(rows[["name", "count"]].tolist())
        assert counts == {"Net": 51, "Net.large": 50, "Net.small": 1}, rows
        assert rows["backward_ns"][1] == rows["total_ns"][1] > 0
        """
    )


def test_reducer_that_functions_share_brings_no_line_of_another(run):
    run(
        """
        for shared in "region_1.1", "region_2.2", "region_3.3":
            hlo = re.sub(r"to_apply=%[\\w.]+", f"to_apply=%{shared}", xla.HLO)
            with pynvmlx.trace(stacks=True) as t:
                call(xla.Module(library, hlo))
                call(xla.Module(library, hlo), thunks=["reduce_sum.0"])
            assert traced(t)[:3] == LINES, (shared, traced(t))
            assert traced(t)[3] == (LINES[2] if shared == "region_3.3" else ["simulate:23"])
            fused = [stacks.frames(t, stack)[-1]["function"] for stack in t.kernels["stack_id"]]
            assert not any(":14" in text for text in fused[:2]) and ":9" not in fused[2]
        """
    )


def test_command_buffer_gives_each_replay_the_lines_and_ranges_of_its_thunks(run):
    """XLA records a command buffer at its first call, and captures each library call by itself."""
    run(
        """
        module, stream = xla.Module(library), gpu.stream()
        def call(graph=None):
            module.begin()
            module.begin_thunk("command_buffer")
            if not graph:
                module.begin_thunk(FUSIONS[0])
                gpu.begin_capture(stream)
                gpu.spin(stream=stream)
                module.end()
                run(module, FUSIONS[1:], stream)
                graph = gpu.end_capture(stream)
            gpu.replay(graph, stream)
            module.end()
            module.end()
            return graph
        def first(): return call()
        with pynvmlx.trace(stacks=True) as t:
            with pynvmlx.annotate("warm-up"):
                graph = first()
            call(graph)
        assert traced(t) == LINES * 2
        assert owners(t) == [f"Thunk:#hlo_op={name}#" for name in FUSIONS] * 2
        counts = dict(t.summary("function")[["name", "count"]].tolist())
        assert (counts["first"], counts["pair_forces"], counts["jit(simulate)"]) == (3, 4, 6)
        assert dict(t.summary("range")[["name", "launches"]].tolist())["warm-up"] == 3
        """
    )


def test_operation_that_another_line_compiled_first_is_not_given_to_that_line(run):
    """JAX compiles `jnp.sum` once, and XLA keeps the stack of that first call."""
    run(
        """
        with pynvmlx.trace(stacks=True) as t:
            one_line = re.sub(r"stack_frame_id=\\d+", "stack_frame_id=2", xla.HLO)
            call(xla.Module(library, one_line, name="jit__reduce_sum"))
        assert traced(t) == [[]] * 3
        """
    )


def test_function_that_has_no_frame_of_its_own_keeps_the_lines_below_its_callers(run):
    """Flax hides the frames of `model.apply`."""
    run(
        """
        with pynvmlx.trace(stacks=True) as t:
            call(xla.Module(library, name="jit_apply"))
        assert [lines[-2:] for lines in traced(t)] == [lines[-2:] for lines in LINES]
        assert "warm_up" not in t.summary("function")["name"]
        """
    )


def test_payloads_that_differ_give_no_wrong_line(run):
    run(
        """
        import pytest
        module, chance = xla.Module(library), random.Random(0)
        with pytest.warns(pynvmlx.LossWarning, match="XLA does not give source lines") as caught:
            with pynvmlx.trace(stacks=True) as t:
                for _ in range(2):
                    module.begin(missing_bytes=9)
                    run(module)
                    module.end()
        assert (traced(t), len(caught)) == ([[]] * 6, 1)

        with pynvmlx.trace(stacks=True) as t:
            call(module, change=lambda text: text.replace("[", " in "))
        assert traced(t) == [[]] * 3

        def damaged(text):
            start = chance.randrange(len(text))
            noise = chance.choice(["", "-", "\\n", ":", "[", "9" * 30])
            return text[:start] + noise + text[start + 9 :]
        with pynvmlx.trace(stacks=True) as t:
            for _ in range(100):
                call(module, change=damaged)
        assert t.summary("line")["self_ns"].sum() == t.summary("kernel")["total_ns"].sum()
        """
    )
