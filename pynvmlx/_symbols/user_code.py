"""Separate the user's code from libraries and from compiler-generated code."""

import os
import re

_PACKAGES = r"/(site|dist)-packages/"
_LIBRARY_PATH = re.compile(
    rf"^/(usr/)?(lib|lib64|libexec|bin|sbin)/|^/usr/local/cuda|^/opt/(nvidia|intel)/|{_PACKAGES}"
    r"|/lib/python3[^/]*/"
)
_LIBRARY_NAME = re.compile(
    r"python[0-9.]*t?$|ld-|mca_|lib(c|m|dl|rt|pthread|ffi|stdc\+\+|c\+\+|gcc_s|gfortran|[gi]?omp5?"
    r"|python3\w*|p?mpi(ch|cxx|fort)?|mpi_(cxx|mpifh|usempi|gtl|cray|gnu|intel|nvidia|ibm)\w*"
    r"|open-(pal|rte)|pmix|fabric|uc[cmpst]|uc[mst]_(cuda|ib|cma|rdmacm)\w*|nccl|c10(_cuda)?"
    r"|cu(da|dart|pti|blas|blasLt|dnn|fft|rand|solver|sparse|tensor)"
    r"|cudnn_(adv|cnn|ops|graph|engines|heuristic)\w*|torch(_cpu|_cuda|_cuda_linalg|_python)?"
    r"|nv(rtc|shmem|shmem_host|idia|omp|hpc|f|c)|acc(host|device|devaux|cuda)|cudafor(_?[0-9]+)?)[.-]"
)
_LIBRARY_SOURCE = re.compile(
    rf"^/usr/(local/)?(include|lib|lib64)/|^/usr/local/cuda|^/opt/(nvidia|intel)/|{_PACKAGES}"
    r"|/include/(c\+\+|crt|cccl|cub|thrust|nvtx3)/|/include/cuda/(std/|__|\w+$)"
    r"|/include/cuda(_runtime|_runtime_api|_device_runtime_api|_fp[0-9]+|_bf16)?\.h(pp)?$"
    r"|/targets/[^/]+/include/|/lib/(gcc|clang)/|/sysdeps/|/csu/"
)
_GENERATED_SOURCE = re.compile(r"\.cudafe1\.stub\.c$")
_GENERATED_FUNCTION = re.compile(r"__device_stub_|__sti____cuda|__nv_hdl_wrapper")
_LIBRARY_FUNCTION = re.compile(
    r"_start$|start_thread$|clone3?$|_*libc_"
    r"|_*(cuda|cublas|cublasLt|cudnn|cufft|curand|cusolver|cusparse|nccl)[A-Z]|__cudart|__nv"
    r"|lib\w+_static_|P?MPI_|p?mpi_|ompi_|GOMP_|gomp_|_gfortran|__cxa_|__run_exit_handlers"
)
# A template's demangled name starts with its return type, so the mangled name is matched instead.
_LIBRARY_NAMESPACE = re.compile(r"_ZZ?(NK?)?(St|6thrust|3cub|4cuda|6cudart|9__gnu_cxx)")


def is_library(module: str) -> bool:
    if _LIBRARY_PATH.search(module) or _LIBRARY_NAME.match(os.path.basename(module)):
        return True
    prefix, folder = os.path.split(os.path.dirname(module))
    return folder == "lib" and os.path.isdir(os.path.join(prefix, "conda-meta"))


def is_generated(function: str, file: str) -> bool:
    return bool(_GENERATED_FUNCTION.search(function) or _GENERATED_SOURCE.search(file))


def is_user_function(function: str, file: str, symbol: str = "") -> bool:
    """Classify a function of the user's module by its source file, or else by its name.

    A library namespace in the symbol takes priority, because binutils can report the wrong file.
    """
    if is_generated(function, file) or _LIBRARY_NAMESPACE.match(symbol):
        return False
    if file:
        return not _LIBRARY_SOURCE.search(file)
    return not _LIBRARY_FUNCTION.match(function)
