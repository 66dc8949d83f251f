"""What the checks for a busy GPU raise and let pass, and the advice that a job gets."""

import numpy as np
import pytest
from support import twins
from support.loops import H100, MIB, MS, PINNED, US, CutAt, stakes
from support.made_up import EPOCH, samples
from support.twins import HGEMM, SGEMM, TO_NHWC, UFUNCS, Named, loop

from pynvmlx import Trace
from pynvmlx._analysis.findings.frameworks import Framework
from pynvmlx._analysis.summary.job import findings_of

ADD, MULTIPLY, DIVIDE, HYPOT = UFUNCS
TORCH_ADD = "void at::native::vectorized_elementwise_kernel<4, at::native::CUDAFunctor_add<{}>>()"
STRIDED = (
    "void at::native::elementwise_kernel<128, 4, at::native::gpu_kernel_impl_nocast<"
    "at::native::direct_copy_kernel_cuda(at::TensorIteratorBase&)>>()"
)
INDUCTOR = "triton_poi_fused_add_0"


def found(tables):
    return Trace(tables).findings()


def counters(**values):
    """Samples every 100 us, for the first 50 ms of a `Program`."""
    return samples(1 + np.arange(500) / 10**4, **values)


def saved_share(kind, tables):
    kernels = tables.rows["kernels"]
    return stakes(found(tables)).get(kind, 0) / (kernels["end_ns"] - kernels["start_ns"]).sum()


class TestPrecision:
    @pytest.mark.parametrize(
        ("name", "share"),
        [
            (
                "sm80_xmma_gemm_f32f32_f32f32_f32_tn_n_tilesize128x128x8_stage3_ffma_aligna4",
                14 / 15,
            ),
            ("volta_scudnn_128x128_stridedB_splitK_xregs_large_nn_v1", 14 / 15),
            ("void cudnn::detail::dgrad_engine<float, 128, 6>()", 14 / 15),
            ("ampere_sgemm_128x32_tn", 1 / 2),
            ("sm90_xmma_gemm_f32f32_tf32f32_f32_tn_n_tilesize128x128x32_warpgroupsize1x1x1", 0),
            ("void cutlass::Kernel2<cutlass_80_tensorop_s1688gemm_128x128_32x3_tn_align4>()", 0),
            ("void cutlass::Kernel2<cutlass_80_simt_dgemm_128x128_8x4_nn_align1>()", 0),
            ("sm80_xmma_gemm_cf32cf32_f32f32_cf32_nn_n_tilesize64x64x8_stage3_ffma", 0),
            ("void gemv2T_kernel_val<int, int, float, float>()", 0),
            ("void at::native::conv_depthwise2d_forward_kernel<float>()", 0),
            ("matmul_kernel", 0),
        ],
    )
    def test_name_tells_whether_tensor_cores_would_help(self, name, share):
        assert saved_share("precision", loop(name)) == pytest.approx(share, abs=1e-4)

    @pytest.mark.parametrize(
        ("gpu", "major", "share", "words"),
        [
            ("NVIDIA A100-SXM4-40GB MIG 1g.5gb", -1, 15 / 16, "TF32"),
            ("Tesla V100-SXM2-16GB", -1, 7 / 8, "with float16 operands. Check"),
            ("NVIDIA GeForce RTX 4090", -1, 1 / 2, "TF32"),
            ("A new GPU", 12, 1 / 2, "TF32"),
            ("NVIDIA GeForce GTX 1660", 7, 0, ""),
            ("Tesla P100-PCIE-16GB", 6, 0, ""),
        ],
    )
    def test_gain_and_advice_are_the_gpus_own(self, gpu, major, share, words):
        tables = loop(SGEMM, gpu=gpu)
        tables.rows["devices"]["compute_major"] = major
        assert saved_share("precision", tables) == pytest.approx(share, abs=1e-4)
        assert all(words in finding.advice for finding in found(tables))

    @pytest.mark.parametrize(("active", "share"), [(0, 14 / 15), (60, 0)])
    def test_counter_judges_a_gemm_whose_name_says_nothing(self, active, share):
        tables = loop("matmul_kernel", samples=counters(tensor_active=active))
        assert saved_share("precision", tables) == pytest.approx(share, abs=1e-4)

    def test_short_gemms_are_bound_by_their_launch(self):
        assert list(found(loop(SGEMM, ns=20 * US, steps=1000))) == []

    @pytest.mark.parametrize(
        ("single", "mixing", "double"),
        [
            (ADD, "cupy_multiply__float32_float64_float64", "cupy_exp__float64_float64"),
            (
                TORCH_ADD.format("float"),
                TORCH_ADD.format("double>, at::native::memory::LoadWithCast<2"),
                TORCH_ADD.format("double"),
            ),
        ],
    )
    def test_float64_is_an_accident_only_if_float32_is_promoted(self, single, mixing, double):
        (finding,) = found(loop(single, "a", mixing, double, "b"))
        assert (finding.kind, finding.at_stake_ns, finding.line) == ("precision", 10 * MS, 12)
        assert list(found(loop(single, "a", double, "b"))) == []
        assert list(found(loop(mixing, double, "b"))) == []


class TestLayout:
    @pytest.mark.parametrize(
        ("name", "ns", "share"),
        [
            ("void nhwcToNchwKernel<__half>()", 10 * US, 1),
            ("void ncdhwToNdhwcKernel<float>()", MS, 1),
            (STRIDED, MS, 1),
            (STRIDED, 10 * US, 0),
            ("transpose(float*, float const*)", MS, 0),
            ("input_transpose_fusion", MS, 0),
            ("void at::native::batch_norm_backward_kernel<float>()", MS, 0),
        ],
    )
    def test_only_a_librarys_pure_rearranging_counts(self, name, ns, share):
        assert saved_share("layout", loop(name, ns=ns, steps=200)) == share

    def test_normalization_in_nchw_is_mentioned_but_not_promised(self):
        (finding,) = found(loop(TO_NHWC, "void at::native::batch_norm_backward_kernel<float>()"))
        assert finding.at_stake_ns == 10 * MS
        assert "may speed up 10.0 ms of normalization" in finding.evidence


class TestFusion:
    @pytest.mark.parametrize(
        ("names", "share"),
        [
            ((*UFUNCS, "a"), 2 / 5),
            ((ADD, MULTIPLY, "a"), 0),
            ((ADD, MULTIPLY, DIVIDE, HYPOT), 1 / 2),
            ((ADD, MULTIPLY), 0),
            ((ADD,), 0),
            (("loop_add_fusion", "loop_multiply_fusion", INDUCTOR, "a"), 0),
        ],
    )
    def test_chain_or_body_of_a_loop_costs_two_kernels_once_fused(self, names, share):
        assert saved_share("fusion", loop(*names, steps=100)) == pytest.approx(share, abs=0.01)

    def test_short_kernels_and_those_of_different_streams_are_no_chain(self):
        assert list(found(loop(*UFUNCS, "a", ns=20 * US, steps=100))) == []
        tables = loop(*UFUNCS, "a")
        tables.rows["kernels"]["stream"] = np.arange(50) % 2
        assert list(found(tables)) == []

    @pytest.mark.parametrize(("traffic", "share"), [(2e12, 2 / 5), (1e11, 0)])
    def test_counters_rule_out_kernels_that_are_not_bound_by_memory(self, traffic, share):
        rows = counters(dram_read=np.append(3e12, np.full(499, traffic)), dram_write=0)
        tables = loop("a", *UFUNCS, samples=rows)
        assert saved_share("fusion", tables) == share


class TestSerialization:
    @pytest.mark.parametrize("options", [{"blocks": 132}, {"between": 15}, {"gpu": "A new GPU"}])
    def test_needs_room_on_the_gpu_and_the_default_stream(self, options):
        assert list(found(twins.serialization(**options))) == []

    def test_work_that_was_launched_late_was_not_held_back(self):
        tables = twins.serialization()
        tables.rows["kernels"]["launch_ns"] = tables.rows["kernels"]["start_ns"]
        assert list(found(tables)) == []

    def test_pytorch_waits_for_the_default_stream_only_on_purpose(self):
        tables = twins.serialization()
        tables.names[1] = TORCH_ADD.format("float")
        assert list(found(tables)) == []

    def test_copy_could_hide_behind_a_kernel_that_fills_the_gpu(self):
        program = Named()
        for _ in range(10):
            program.run("a", 3 * MS, stream=13, launch_ns=EPOCH)
            program.run("b", US, stream=7, launch_ns=EPOCH)
            program.upload(MS, 32 * MIB, PINNED, stream=14, launch_ns=EPOCH)
            program.run("b", US, stream=7, launch_ns=EPOCH)
        assert stakes(found(program.job())) == {"serialization": 10 * MS}


class TestMigration:
    @pytest.mark.parametrize("options", [{"allocator": "cuMemAlloc"}, {"host_ns": 50 * MS}])
    def test_gap_is_the_hosts_own_without_managed_memory_or_if_it_is_far_longer(self, options):
        assert list(stakes(found(twins.migration(**options)))) == ["idle"]

    def test_larger_grid_explains_a_longer_kernel(self):
        tables = twins.migration()
        tables.rows["kernels"]["grid_x"][1:] *= 20
        assert list(stakes(found(tables))) == ["idle"]


class TestErrors:
    @pytest.mark.parametrize(
        ("call", "status", "title"),
        [
            ("cudaMemcpyAsync", 1, "never ran"),
            ("cuStreamSynchronize", 700, "crashed"),
            ("cuMemAlloc", 2, None),
            ("cudaStreamQuery", 600, None),
            ("cudaPointerGetAttributes", 1, None),
            ("cudaMemset", 4, None),
        ],
    )
    def test_only_lost_work_and_crashes_count(self, call, status, title):
        raised = found(twins.errors(call=call, status=status))
        assert [title in finding.title for finding in raised] == [True] * bool(title)

    @pytest.mark.parametrize(("stack", "lines"), [("", [44]), (f" > {twins.COMPILER}", [])])
    def test_stack_sample_gives_the_line_and_excuses_an_autotuner(self, stack, lines):
        program = Named()
        program.kernel(MS)
        program.called("cuLaunchKernel", 701)
        program.pause(25 * US, f"main:44{stack}")
        assert [finding.line for finding in found(program.job())] == lines

    def test_errors_come_before_any_lost_time(self):
        program = Named()
        for _ in range(10):
            program.run(SGEMM)
        program.called("cuLaunchKernel", 1)
        assert list(stakes(found(program.job()))) == ["errors", "precision"]


def test_compiling_so_much_that_no_sample_falls_between_is_recompilation():
    program = Named()
    program.pause(12 * 41 * MS, f"main:19 > {twins.COMPILER}")
    program.now -= 12 * 41 * MS
    for _ in range(12):
        program.pause(40 * MS)
        program.kernel(MS)
    assert [finding.kind for finding in found(program.job())] == ["recompilation"]


def test_compiling_at_the_start_and_at_the_end_is_no_recompilation():
    program = Named()
    for step in range(100):
        if not 10 <= step < 90:
            program.pause(50 * MS, f"main:19 > {twins.COMPILER}")
        program.kernel(MS)
    assert list(found(program.job())) == []


@pytest.mark.parametrize("make", [twins.serialization, lambda: loop(*UFUNCS, steps=12)])
def test_patterns_are_followed_from_one_batch_to_the_next(make):
    tables = make()
    assert findings_of(CutAt(tables, tables.rows["kernels"]["start_ns"].tolist())) == found(tables)


class TestAdvice:
    @pytest.mark.parametrize(
        ("kernel", "frames", "expected"),
        [
            ("a", "", "CUDA"),
            (ADD, "", "CuPy"),
            (ADD, "/lib/torch/utils/data/dataloader.py:__next__:5", "CuPy"),
            (ADD, "/lib/chainer/link.py:__call__:5", "Chainer"),
            ("loop_add_fusion", "/lib/torch/utils/data/dataloader.py:__next__:5", "JAX"),
            ("a", "/lib/jax/_src/api.py:f:5", "JAX"),
            ("a", "/lib/envs/torch/lib/python3.12/site-packages/cupy/_util.py:f:5", "CuPy"),
            ("a", "/lib/envs/torch/lib/python3.12/threading.py:run:5", "CUDA"),
            (ADD, "/lib/envs/chainer/lib64/python3.9/site-packages/cupy/_util.py:f:5", "CuPy"),
            (STRIDED, "/lib/triton/runtime/jit.py:<module>:5", "PyTorch"),
            (STRIDED, "/lib/triton/runtime/jit.py:JITFunction.run:5", "Triton"),
            (INDUCTOR, "/lib/triton/runtime/jit.py:run:5", "PyTorch"),
        ],
    )
    def test_framework_is_told_from_kernels_and_then_from_frames(self, kernel, frames, expected):
        program = Named()
        program.run(kernel, stack=f"main:10 > {frames}")
        assert Framework(program.job(gpu=H100)).name == expected

    @pytest.mark.parametrize(
        ("kernel", "graph", "words"),
        [
            ("a", -1, "cudaStreamBeginCapture"),
            (ADD, -1, "cupy.fuse"),
            (STRIDED, -1, "Use torch.compile("),
            (INDUCTOR, -1, 'Pass mode="reduce-overhead"'),
            (INDUCTOR, 1, "outside the job's CUDA graphs"),
            ("loop_add_fusion", 1, "jax.lax.scan"),
        ],
    )
    def test_launch_bound_job_is_not_told_what_it_does_already(self, kernel, graph, words):
        tables = twins.launch()
        tables.names[0], tables.rows["kernels"]["graph"][0] = kernel, graph
        assert words in found(tables)[0].advice

    @pytest.mark.parametrize(
        ("faulty", "in_use", "usual", "instead"),
        [
            ([SGEMM], HGEMM, "torch.autocast", "that the job uses elsewhere"),
            ([TO_NHWC], "batch_norm_channels_last_kernel", "memory_format=", "Only a part"),
            (UFUNCS, INDUCTOR, "with torch.compile", "outside the compiled code"),
        ],
    )
    def test_fix_that_is_in_use_elsewhere_is_to_be_extended(self, faulty, in_use, usual, instead):
        for other, words in ("a", usual), (in_use, instead):
            (finding,) = found(loop(*faulty, other, "void at::native::reduce_kernel<512>()"))
            assert words in finding.advice
