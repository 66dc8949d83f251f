"""The kinds of NCCL's calls, and the limits on what a file may say about one."""

TRANSFERS = "Send", "Recv"
KINDS = (
    *("AllReduce", "AllGather", "ReduceScatter", "AlltoAll"),
    *("Broadcast", "Reduce", "Gather", "Scatter", *TRANSFERS),
)
#: These are far above any real call, and keep the sums and keys of the analysis within 64 bits.
MAX_BYTES, MAX_RANKS = 2**42, 2**24


def checked(value: object, limit: int) -> int:
    """Return a whole number from 0 to below the limit, and -1 for anything else."""
    return value if type(value) is int and 0 <= value < limit else -1
