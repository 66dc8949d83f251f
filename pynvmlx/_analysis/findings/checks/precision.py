"""GEMMs and convolutions that use no tensor cores, and float32 that is promoted to float64."""

import re
from dataclasses import replace

import numpy as np

from pynvmlx._analysis.categories import category_of
from pynvmlx._analysis.findings.check import SlowKernelCheck
from pynvmlx._analysis.findings.evidence import Evidence
from pynvmlx._analysis.findings.finding import Finding
from pynvmlx._analysis.findings.frameworks import Advice
from pynvmlx._analysis.findings.gaps import SHORT_KERNEL_NS
from pynvmlx._analysis.findings.gpu_models import TensorCores, tensor_cores_of
from pynvmlx._analysis.findings.kernels import Counter, slow_kernels
from pynvmlx._analysis.findings.lost_time import MIN_REPEATS, Intervals
from pynvmlx._analysis.work import KernelKinds, Work
from pynvmlx._base import cpp_names
from pynvmlx._base.formatting import counted
from pynvmlx._model.tables import Tables

# The kinds of kernel. A GEMM here may also be a convolution.
_OTHER, _FLOAT32, _FLOAT64, _PROMOTION, _FP32_GEMM, _NARROW_GEMM, _16_BIT_GEMM, _ANY_GEMM = range(8)

#: The real, single-precision kernels of cuBLAS, cuDNN and CUTLASS that use the plain FP32 units.
_WITHOUT_TENSOR_CORES = re.compile(
    r"(?<!tensorop_)(?<![a-z])sgemm|scudnn|_f32f32_f32f32_f32_\w*ffma|simt_s(fprop|[dw]grad)"
    r"|[dw]grad\w*_engine\w*<(float|__half)"
)
_TILE = re.compile(r"(\d+)x(\d+)")
_16_BIT = re.compile(
    r"bf16|fp?16|half|bfloat|h(884|1688|16816)|nvjet_(sm\d+_)?[th]s", re.IGNORECASE
)
_NOT_FOR_TENSOR_CORES = re.compile(r"double|f64|cf32|complex|[dcz]gemm|d884|gemv", re.IGNORECASE)
#: A GEMM with a tile this narrow has a short side, and so is bound by memory.
_MAX_NARROW_TILE = 32
#: Half as many bytes take half as long to move, and no GPU computes float32 under twice as fast.
_HALF = 0.5
_MAX_IDLE_PERCENT = 1

_USE_16_BITS: Advice = {
    "PyTorch": 'Run the forward pass under torch.autocast("cuda", torch.{})',
    "JAX": "Cast the operands to jnp.{}",
    "Chainer": "Set CHAINER_DTYPE=mixed16",
    "CuPy": "Use cupy.float16 arrays",
    "CUDA": "Use cublasGemmEx with {} operands",
}
_USE_TF32: Advice = {
    "PyTorch": 'call torch.set_float32_matmul_precision("high")',
    "JAX": 'stop asking for precision="highest"',
    "CuPy": "set CUPY_TF32=1",
    "CUDA": "allow TF32 with CUBLAS_TF32_TENSOR_OP_MATH",
}
_IF_16_BITS = "Make each dimension and channel count a multiple of 8."
_STAY_IN_FLOAT32: Advice = {
    "PyTorch": "Convert the float64 operand once, with .float(). Tensors from NumPy are float64.",
    "CUDA": "Create the float64 operand with dtype=cupy.float32. The default is float64.",
}


def _kind_of(name: str) -> int:
    category = category_of(name)
    if category in ("GEMM", "convolution"):
        if _NOT_FOR_TENSOR_CORES.search(name):
            return _FLOAT64 if re.search("dgemm|gemm_f64|d884", name) else _OTHER
        if _WITHOUT_TENSOR_CORES.search(name):
            tile = _TILE.search(name)
            is_narrow = tile and min(map(int, tile.groups())) <= _MAX_NARROW_TILE
            return _NARROW_GEMM if is_narrow else _FP32_GEMM
        if _16_BIT.search(name):
            return _16_BIT_GEMM
        return _ANY_GEMM if re.search("gemm|matmul", cpp_names.parts(name).function) else _OTHER
    if category not in ("elementwise", "reduction"):
        return _OTHER
    # A ufunc of CuPy ends with its operands' types. PyTorch casts on loading if they differ.
    data_type = cpp_names.parts(name).data_type or name.rpartition("_")[2]
    if data_type in ("double", "float64"):
        return _PROMOTION if re.search(r"^cupy_\w+_float32_|LoadWithCast", name) else _FLOAT64
    return _FLOAT32 if data_type in ("float", "float32") else _OTHER


class Precision(SlowKernelCheck):
    kind, label = "precision", "Slow number formats"

    def start(self) -> None:
        gpus = self.metadata.rows["devices"][["name", "compute_major"]].tolist()
        self._cores = [tensor_cores_of(*gpu) for gpu in gpus]
        # The last entry is for a `device` of -1.
        self._speedups = np.array([*(c.speedup if c else 1 for c in self._cores), 1])
        self._kinds = KernelKinds(self.metadata.names, _kind_of)
        self._counts = np.zeros((len(self._speedups), _ANY_GEMM + 1), np.int64)
        self._tensor_active = Counter(self.batches, "tensor_active")

    def end_host(self) -> None:
        self._tensor_active.clear()

    def slow_work(self, batch: Tables, work: Work) -> Intervals:
        at = np.flatnonzero(work.duration_ns[work.kernels] > SHORT_KERNEL_NS)
        kinds = self._kinds.of(work.name_id[at])
        np.add.at(self._counts, (work.device[at], kinds), 1)
        doubles, is_gemm = at[(kinds == _FLOAT64) | (kinds == _PROMOTION)], kinds >= _FP32_GEMM
        at, kinds = at[is_gemm], kinds[is_gemm]
        active, speedups = self._tensor_active.during(work, at), self._speedups[work.device[at]]
        is_slow = np.where(np.isnan(active), kinds <= _NARROW_GEMM, active < _MAX_IDLE_PERCENT)
        is_slow &= speedups > 1
        remaining = np.where(kinds == _NARROW_GEMM, _HALF, 1 / speedups)[is_slow]
        remaining = np.append(remaining, np.full(len(doubles), _HALF))
        return slow_kernels(batch, work, self.lines, np.append(at[is_slow], doubles), remaining)

    def judge(self, evidence: Evidence) -> Finding | None:
        found = []
        gemms = evidence.only(lambda key: self._kinds[key.detail] >= _FP32_GEMM)
        if gemms.lost and (cores := self._cores[evidence.device]):
            found.append(self._without_tensor_cores(gemms, cores))
        # A job that never computes in float32, or never mixes the two, means to use float64.
        promotions = evidence.only(lambda key: self._kinds[key.detail] == _PROMOTION)
        if min(promotions.total.count, self._counts[evidence.device, _FLOAT32]) >= MIN_REPEATS:
            doubles = evidence.only(lambda key: self._kinds[key.detail] <= _PROMOTION)
            found.append(self._promoted(doubles, promotions))
        return max(found, key=lambda finding: finding.at_stake_ns, default=None)

    def _without_tensor_cores(self, gemms: Evidence, cores: TensorCores) -> Finding:
        finding = Finding(
            self.kind,
            "Precision: GEMMs or convolutions do not use the tensor cores",
            f"{counted(gemms.total.count, 'kernel')} such as {gemms.top_kernel()} ran on the FP32 "
            f"units. Tensor cores have {cores.speedup:g} times their peak rate, which would save "
            f"about {gemms.share()}.",
            _IF_16_BITS,
            gemms.total.ns,
        )
        if not _16_BIT.search(gemms.names[gemms.top_detail()]):
            finding = replace(finding, advice=self._how_to_use(cores, gemms.device))
        return gemms.locate(finding, margin=1)

    def _how_to_use(self, cores: TensorCores, device: int) -> str:
        first = self.framework.choose(_USE_16_BITS).format("b" * cores.has_tf32 + "float16")
        if self._counts[device, _16_BIT_GEMM]:
            first = "Give these operands the 16-bit type that the job uses elsewhere"
        second = f", or {self.framework.choose(_USE_TF32)}" * cores.has_tf32
        return f"{first}{second}. Check that the accuracy is still enough."

    def _promoted(self, doubles: Evidence, promotions: Evidence) -> Finding:
        finding = Finding(
            self.kind,
            "Precision: float32 arrays are promoted to float64",
            f"{promotions.top_kernel()} mixes the two, and {doubles.total.count:,} kernels ran in "
            f"float64. In float32 they would move half as many bytes, which alone would save up to "
            f"{doubles.share()}.",
            self.framework.choose(_STAY_IN_FLOAT32),
            doubles.total.ns,
        )
        return promotions.locate(finding, margin=1)
