"""Ask CUDA for its order of the GPUs, without initialising it in this process.

Run as a script, with the path of libcuda, this prints one UUID a line.
"""

import os
import sys

_NO_DEVICE, _INVALID_DEVICE = 100, 101


def ask_a_child(libcuda: str) -> list[bytes] | None:
    """The UUIDs as CUDA numbers them in the present environment; None if it cannot tell."""
    import subprocess

    command = [sys.executable, "-I", "-S", __file__, libcuda]
    # It is no part of a job that is being recorded.
    environment = {key: text for key, text in os.environ.items() if key != "CUDA_INJECTION64_PATH"}
    try:
        child = subprocess.run(
            command,
            env=environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=120,
            check=True,
        )
    except (OSError, subprocess.SubprocessError):
        return None
    return [bytes.fromhex(line[5:]) for line in child.stdout.splitlines() if line[:5] == "uuid "]


def _print_uuids(libcuda: str) -> int:
    import ctypes

    cuda = ctypes.CDLL(libcuda)
    count, device, uuid = ctypes.c_int(), ctypes.c_int(), ctypes.create_string_buffer(16)
    status: int = cuda.cuInit(0) or cuda.cuDeviceGetCount(ctypes.byref(count))
    for index in range(count.value):
        status = status or cuda.cuDeviceGet(ctypes.byref(device), index)
        status = status or cuda.cuDeviceGetUuid_v2(uuid, device)
        print("uuid", uuid.raw.hex())
    return int(status not in (0, _NO_DEVICE, _INVALID_DEVICE))


if __name__ == "__main__":
    sys.exit(_print_uuids(sys.argv[1]))
