"""The page's data as one compressed text, which web/unpack.js reads.

It is the length of a JSON document, that document, and the bytes of the arrays in it. An array is
stored as planes, the first of which holds every element's lowest byte. That compresses better.
"""

import base64
import json
import math
import struct
import zlib
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pynvmlx._base.formatting import printable

#: JavaScript cannot hold larger integers exactly. This is 52 days in nanoseconds.
_LARGEST = 2**52 - 1


def _planes(values: NDArray[Any]) -> tuple[str, NDArray[np.uint8]]:
    if values.dtype.kind == "f":
        with np.errstate(over="ignore"):
            return "float", values.astype("<f4").view(np.uint8).reshape(-1, 4).T
    whole = np.clip(values.astype(np.int64), -_LARGEST, _LARGEST)
    folded = ((whole << 1) ^ (whole >> 63)).astype("<u8")  # Zigzag encoding keeps -1 small.
    width = -(-int(folded.max(initial=0)).bit_length() // 8)
    return "whole", folded.view(np.uint8).reshape(-1, 8).T[:width]


def pack(document: dict[str, Any]) -> str:
    """Pack dictionaries, sequences, text, numbers and arrays. Text is made printable."""
    arrays: list[NDArray[np.uint8]] = []

    def plain(value: Any) -> Any:
        if isinstance(value, np.ndarray) and value.dtype.kind != "O":
            form, planes = _planes(value)
            arrays.append(planes)
            return {"$array": form, "width": len(planes), "length": len(value)}
        if isinstance(value, dict):
            return {key: plain(item) for key, item in value.items()}
        if isinstance(value, list | tuple | np.ndarray):
            return [plain(item) for item in value]
        if isinstance(value, np.generic):
            value = value.item()
        if isinstance(value, float) and not math.isfinite(value):
            return None
        return printable(value) if isinstance(value, str) else value

    text = json.dumps(plain(document), separators=(",", ":")).encode()
    compressor = zlib.compressobj(5)
    parts = [compressor.compress(struct.pack("<I", len(text)) + text)]
    for plane in (plane for planes in arrays for plane in planes):
        parts.append(compressor.compress(plane.tobytes()))
        if len(plane) > 4096:  # Give each plane its own Huffman table.
            parts.append(compressor.flush(zlib.Z_BLOCK))
    return base64.b64encode(b"".join([*parts, compressor.flush()])).decode()
