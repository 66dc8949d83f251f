"""Which kernels count as communication, and that every view agrees."""

import pytest
from support import twins
from support.loops import MS, NAMES
from support.made_up import NCCL

from pynvmlx import Trace
from pynvmlx._analysis.communication import is_communication

VLLM = "void vllm::cross_device_reduce_1stage<__nv_bfloat16, 4>(vllm::RankData*, vllm::RankSignals)"


@pytest.mark.parametrize(
    "name",
    [
        "ncclDevKernel_AllReduce_Sum_bf16_RING_LL(ncclDevKernelArgsStorage<4096ul>)",
        "ncclKernel_SendRecv_RING_SIMPLE_Sum_int8_t(ncclDevComm*, unsigned long, ncclWork*)",
        VLLM,
        "cross_device_reduce_2stage",
        "void (anonymous namespace)::all_reduce_one_shot_push_kernel<__half, 4u, true>(int)",
        "void sglang::allreduce_LL_2node<float>(mscclpp::MemoryChannelDeviceHandle*)",
        "void flashinfer::trtllm_allreduce_fusion::allreduce_fusion_kernel_oneshot_lamport<1>(int)",
        "void flashinfer::trtllm_mnnvl_allreduce::oneshotAllreduceFusionKernel<4>(int)",
        "void multimem_all_reduce_kernel<float, 16>(float*)",
        "void <unnamed>::multimem_one_shot_all_reduce_kernel<float, (int)16>(T1 *)",
        "void (anonymous namespace)::multimem_all_gather_kernel<16>(char*)",
        "void (anonymous namespace)::two_shot_all_reduce_kernel_inplace<float, 16, 8>(float**)",
        "c10d::symmetric_memory::barrier_kernel(unsigned int**, int, int, int, unsigned long)",
        "c10d::nvshmem_extension::allToAllV(void*, void*, long*, unsigned long, int, int)",
        "void deep_ep::intranode::notify_dispatch<(int)4>(const int *, int *)",
        "void deep_ep::elastic::hybrid_dispatch_impl<1, 2>(void*)",
        "void hybrid_ep::combine_kernel<hybrid_ep::warp_group<0, 0>>(int)",
        "void barrier_on_stream_kernel_threadgroup<(threadgroup_t)1>(int, int)",
        "void rdxn_on_stream_kernel<float, (rdxn_ops_t)5>(int, float*)",
        "nvshmemi_signal_wait_until_on_stream_kernel(unsigned long volatile*, int, unsigned long)",
    ],
)
def test_kernels_that_wait_for_other_ranks(name):
    assert is_communication(name)


@pytest.mark.parametrize(
    "name",
    [
        "triton_red_fused_add_all_reduce_mean_3",
        "void at::native::reduce_kernel<512, 1>(at::native::ReduceOp<float>)",
        "void vllm::rms_norm_kernel<c10::BFloat16>(c10::BFloat16*)",
        "void deep_ep::layout::get_dispatch_layout<256, 4, 8>(long const*)",
        "void c10d::checkForNaN<float>(float*, unsigned long)",
        "void stencil<deep_ep::Config>(nvshmemi_team_t*, ncclDevKernelArgs)",
        "small_reduce_kernel",
        "barrier_kernel(int*)",
    ],
)
def test_kernels_that_compute(name):
    assert not is_communication(name)


def test_rank_that_others_wait_for_in_a_custom_all_reduce_is_the_one_blamed():
    t = Trace(twins.lag(names=[VLLM if at == NCCL else name for at, name in enumerate(NAMES)]))
    assert [(found.kind, found.process, found.at_stake_ns) for found in t.findings()] == [
        ("lag", 2, 80 * MS)
    ]
    assert sorted(t.summary("process")["communication_ns"]) == [20 * MS, *[100 * MS] * 3]
    assert t.busy()["communication"].max() == 100
