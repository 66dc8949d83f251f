"""Decode JSON with msgspec, or with the standard library where it breaks the rules a little."""

import json
from typing import Any

import msgspec

#: It accepts what profilers write and JSON forbids: tabs, NaN and lone surrogates.
LENIENT = json.JSONDecoder(parse_float=str, strict=False)


def decoder(kind: Any) -> msgspec.json.Decoder[Any]:
    """Fractions stay text, as a float cannot hold an epoch time in nanoseconds."""
    return msgspec.json.Decoder(kind, float_hook=str)


UNTYPED = decoder(Any)


def decode(text: bytes | msgspec.Raw, typed: msgspec.json.Decoder[Any] = UNTYPED) -> Any:
    try:
        return typed.decode(text)
    except msgspec.DecodeError:
        return msgspec.convert(LENIENT.decode(bytes(text).decode()), typed.type)
