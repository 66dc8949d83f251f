# Starting and stopping NVML, and what belongs to the driver and not to one GPU.

cdef extern from "drivers/nvml_api.h":
    enum:
        nvmlSystemDriverBranchInfo_v1

    ctypedef struct nvmlSystemDriverBranchInfo_t:
        char[1] branch

    ctypedef struct nvmlHwbcEntry_t:
        unsigned int hwbcId
        char* firmwareVersion

    ctypedef struct nvmlCPERCursor_v1_t:
        unsigned int cperTypeMask
        char[1] uuid
        unsigned long long handle

    ctypedef struct nvmlGetCPER_v1_t:
        nvmlCPERCursor_v1_t cursor
        unsigned char* buffer
        unsigned int bufferSize


def init() -> None:
    """Find the library and initialise it (nvmlInit). Calls are counted, as are shutdown()'s."""
    initWithFlags(0)


def initWithFlags(flags) -> None:
    """As init(), with INIT_FLAG_* bits (nvmlInitWithFlags)."""
    cdef unsigned int bits = uint(flags)
    with nogil:
        _api.init(bits)


def shutdown() -> None:
    """Undo one init() (nvmlShutdown). Once the rest of pynvmlx has used NVML, it stays on."""
    if not _api.is_held():
        call(api.Shutdown)


def errorString(status) -> str:
    """NVML's message for a status (nvmlErrorString)."""
    return to_text(_api.status_text(sint(status)).c_str())


def systemGetDriverVersion() -> str:
    """The driver's version, such as "580.178.04" (nvmlSystemGetDriverVersion)."""
    return read_text(api.SystemGetDriverVersion)


def systemGetDriverBranch() -> str:
    """The branch of the driver's source, such as "r582_73" (nvmlSystemGetDriverBranch)."""
    cdef nvmlSystemDriverBranchInfo_t info
    versioned(&info, nvmlSystemDriverBranchInfo_v1)
    call(api.SystemGetDriverBranch, &info, sizeof(info.branch))
    return to_text(info.branch)


def systemGetNVMLVersion() -> str:
    """The library's version, such as "13.580.178.04" (nvmlSystemGetNVMLVersion)."""
    return read_text(api.SystemGetNVMLVersion)


def systemGetCudaDriverVersion() -> int:
    """The newest CUDA that the driver runs, as 13000 for 13.0 (nvmlSystemGetCudaDriverVersion)."""
    return read(api.SystemGetCudaDriverVersion_v2)


def systemGetProcessName(pid) -> str:
    """The path of a process's program (nvmlSystemGetProcessName)."""
    return read_text(api.SystemGetProcessName, uint(pid))


def systemGetHicVersion() -> list[tuple[int, str]]:
    """The id and the firmware version of each host interface card (nvmlSystemGetHicVersion)."""
    cdef List[nvmlHwbcEntry_t] cards
    cards.fetch(api.SystemGetHicVersion, cards.count(), cards.items())
    return [(card.hwbcId, to_text(card.firmwareVersion)) for card in cards.found]


def systemGetCPER(cperTypeMask, str uuid not None, cursor=0) -> tuple[bytes, int]:
    """A GPU's next error records of the CPER_ACCESS_TYPE_* kinds (nvmlSystemGetCPER).

    Returns their bytes, which are empty at the end, and the cursor to go on from.
    """
    cdef nvmlGetCPER_v1_t request
    cdef List[unsigned char] data
    zeroed(&request)
    request.cursor.cperTypeMask, request.cursor.handle = uint(cperTypeMask), uint64(cursor)
    copy_text(uuid, request.cursor.uuid, sizeof(request.cursor.uuid))
    data.fetch_through(&request.bufferSize, &request.buffer, api.SystemGetCPER_v1, &request)
    return data.found.data()[:data.found.size()], request.cursor.handle
