"""Format NVML's results as nvidia-smi does."""

import operator
import time
from typing import Any

from pynvmlx import nvml
from pynvmlx._cli.query.field import Show


def part(which: int | str, show: Show = str) -> Show:
    """Format one item of a tuple, or one member of a struct."""
    take = operator.attrgetter(which) if isinstance(which, str) else operator.itemgetter(which)
    return lambda answer: None if (value := take(answer)) is None else show(value)


def words(*names: str) -> Show:
    """Format an enumeration that counts from 0. An unknown member is shown as its number."""
    return lambda number: names[number] if 0 <= number < len(names) else number


def hexadecimal(digits: int) -> Show:
    return f"0x{{:0{digits}X}}".format


def enabled(flag: int) -> str:
    return "Enabled" if flag else "Disabled"


def yes(flag: int) -> str:
    return "Yes" if flag else "No"


def mebibytes(size: int) -> int:
    """Round up, so used, free and reserved may add up to more than the total."""
    return -(-size // 2**20)


def watts(milliwatts: int) -> str:
    return f"{milliwatts / 1000:.2f}"


def microseconds(nanoseconds: int) -> int:
    return nanoseconds // 1000


def local_time(time_ns: int) -> str:
    seconds, milliseconds = divmod(time_ns // 10**6, 1000)
    return f"{time.strftime('%Y/%m/%d %H:%M:%S', time.localtime(seconds))}.{milliseconds:03}"


def performance_state(state: int) -> str | None:
    return None if state == nvml.PSTATE_UNKNOWN else f"P{state}"


def event_reason(bit: int) -> Show:
    def show(active: int, supported: int) -> str | None:
        if active & bit:
            return "Active"
        return "Not Active" if supported & bit else None

    return show


def padded_text(data: bytes) -> str:
    return data.partition(b"\0")[0].decode(errors="replace")


def uuid(data: bytes) -> str:
    return "-".join(data[a:b].hex() for a, b in ((0, 4), (4, 6), (6, 8), (8, 10), (10, 16)))


def fabric(member: str, show: Show = str) -> Show:
    """Only the state means anything before the GPU has joined its fabric."""

    def show_member(info: Any) -> object:
        has_joined = info.state == nvml.GPU_FABRIC_STATE_COMPLETED
        is_known = has_joined or (member == "state" and info.state)
        return show(getattr(info, member)) if is_known else None

    return show_member
