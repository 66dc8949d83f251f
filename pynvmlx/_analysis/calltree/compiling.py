"""The library functions below which a framework is tracing, compiling or autotuning."""

_ANY = None

# Most of these files also have wrappers that run on every later call, such as an autotuner's `run`.
# So a whole file (`_ANY`) is listed only if it has no such wrapper.
_FUNCTIONS = {
    "jax/_src/compiler.py": _ANY,
    "jax/_src/pjit.py": "_trace_for_jit _create_pjit_jaxpr _resolve_and_lower _pjit_lower",
    "jax/_src/stages.py": "lower compile",
    "jax/_src/interpreters/mlir.py": "lower_jaxpr_to_module",
    # trace_to_jaxpr_nounits is not listed: a gradient without jit does its real work below it.
    "jax/_src/interpreters/partial_eval.py": "trace_to_jaxpr trace_to_jaxpr_dynamic",
    "jax/_src/interpreters/pxla.py": "lower_sharding_computation compile from_hlo",
    "torch/_dynamo/convert_frame.py": _ANY,
    "torch/_dynamo/backends/common.py": "_wrapped_bw_compiler",
    "torch/_inductor/compile_fx.py": "compile_fx compile_fx_inner compile_fx_backward",
    "torch/_inductor/runtime/triton_heuristics.py": (
        "precompile autotune_to_one_config benchmark_all_configs coordinate_descent_tuning"
    ),
    "triton/compiler/compiler.py": "compile",
    "triton/runtime/autotuner.py": "_bench check_disk_cache",
    "triton/runtime/build.py": _ANY,
    "triton/runtime/jit.py": "_do_compile",
    "cupy/cuda/compiler.py": _ANY,
    "cupyx/jit/_compile.py": "transpile",
}
_ENDINGS = tuple(f"/{file}" for file in _FUNCTIONS)


def is_compiler(function: str, file: str) -> bool:
    path = f"/{file}"
    if function == "<module>" or not path.endswith(_ENDINGS):
        return False
    names = next(names for ending, names in _FUNCTIONS.items() if path.endswith(f"/{ending}"))
    return names is _ANY or function.rpartition(".")[2] in names.split()
