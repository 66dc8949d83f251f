"""Names and figures in little room."""

import random

import pytest
from rich.cells import cell_len
from support import children

import pynvmlx
from pynvmlx._base import formatting, shortening

TORCH = (
    "void at::native::elementwise_kernel<128, 2, at::native::gpu_kernel_impl<at::native::"
    "(anonymous namespace)::{0}(at::TensorIteratorBase&)::{{lambda()#1}}::operator()() const::"
    "{{lambda({1})#1}}> >(int, {1}*)"
)
CUTLASS = "_ZN7cutlass6KernelINS_4conv23ImplicitGemmConvolutionINS1_9GemmShapeILi64EEEEEEvT_"
GEMV = "std::enable_if<!(false), void>::type internal::gemvx::kernel<int, float, true, 7>(int)"
INDUCTOR = "triton_red_fused__to_copy__unsafe_view_add_native_layer_norm_backward_t_view_12"


@pytest.mark.parametrize(
    ("name", "room", "expected"),
    [
        ("void ns::f<int>(int)", 20, "void ns::f<int>(int)"),
        ("void ns::f<int>(int)", 19, "ns::f<int>(int)"),
        ("void ns::f<int>(void (*)(int))", 14, "ns::f<int>"),
        (TORCH.format("add", "float"), 50, "elementwise_kernel<128, 2, gpu_kernel_impl<add>>"),
        (TORCH.format("add", "float"), 46, "elementwise_kernel<add, float>"),
        (TORCH.format("add", "float"), 29, "elementwise<add, float>"),
        (TORCH.format("add", "float"), 21, "elementwise<add>"),
        (TORCH.format("GeluCUDAKernelImpl", "float"), 21, "GeluCUDAKernelImpl"),
        (TORCH.format("bfloat16_copy_kernel_cuda", "long"), 35, "elementwise<bfloat16_copy, long>"),
        (CUTLASS, 40, "Kernel<ImplicitGemmConvolution>"),
        (GEMV, 24, "gemvx::kernel<float>"),
        (INDUCTOR, 50, "triton_red_to_copy_add_layer_norm_backward_12"),
        (INDUCTOR, 40, "triton_red_add_layer_norm_backward_12"),
        ("node7 pid 1234567", 16, "node7 pid..."),
        ("f<unbalanced>>>>>>>>(((x)", 15, "f<unbalanced..."),
    ],
)
def test_cpp_name_loses_its_least_telling_parts_first(name, room, expected):
    assert shortening.shorten([name], room, shortening.cpp_forms) == [expected]


def test_names_that_would_look_alike_keep_the_words_that_differ():
    whole = [
        TORCH.format(f"{wrapper}Functor<MulFunctor<{kind}>>", kind)
        for wrapper, kind in (("AUnary", "float"), ("Binary", "float"), ("Binary", "double"))
    ]
    assert shortening.shorten(whole, 48, shortening.cpp_forms) == [
        "elementwise<MulFunctor, float> [AUnaryFunctor]",
        "elementwise<MulFunctor, float> [BinaryFunctor]",
        "elementwise_kernel<MulFunctor, double>",
    ]


@pytest.mark.parametrize("room", [32, 48, 62, 78])
def test_real_kernels_keep_their_operations(room):
    whole = pynvmlx.load(children.TESTS / "data/tutorial/before.pnx").summary()["name"].tolist()
    short = shortening.shorten(whole, room, shortening.cpp_forms)
    assert len(set(short)) == len(whole)
    for operation in "MulFunctor", "direct_copy", "tanh_backward", "FusedAdam", "sum_functor":
        own = [label for name, label in zip(whole, short, strict=True) if operation in name]
        assert own
        assert all(operation in label for label in own)


def test_brief_names_have_only_the_operation_unless_that_makes_two_alike():
    name = (
        "void at::native::vectorized_elementwise_kernel<{}, at::native::{}<float>, int>(int)".format
    )
    names = [name(4, "CUDAFunctor_add"), name(4, "MulFunctor"), name(2, "MulFunctor"), "f(int)"]
    assert shortening.shorten(names, 200, shortening.brief_cpp_forms) == [
        "vectorized_elementwise_kernel<CUDAFunctor_add, float>",
        "vectorized_elementwise_kernel<4, MulFunctor<float>, int>",
        "vectorized_elementwise_kernel<2, MulFunctor<float>, int>",
        "f(int)",
    ]


@pytest.mark.parametrize("seed", range(30))
def test_shortened_names_fit_and_stay_different(seed):
    chance = random.Random(seed)
    parts = ["<", ">", "(", ")", "a::", "b", "_", ", ", "\u6838", "...", " #1"]
    start = chance.choice(["", "void ", "void " + "long" * 9])
    whole = list(
        {start + "".join(chance.choices(parts, k=chance.randrange(9))): 0 for _ in range(60)}
    )
    room = chance.randrange(14, 50)
    short = shortening.shorten(whole, room, shortening.cpp_forms, cell_len)
    assert max(map(cell_len, short)) <= room
    assert len(set(short)) == len(whole)


@pytest.mark.parametrize(
    ("nanoseconds", "text"),
    [(0, "0 ns"), (999, "999 ns"), (9996, "10.0 us"), (999_600, "1.00 ms"), (5e12, "5,000 s")],
)
def test_durations_round_into_the_next_unit(nanoseconds, text):
    assert formatting.duration(nanoseconds) == text
