"""Parse one large JSON object incrementally, with its list of events read in batches."""

import contextlib
import json
import re
from collections.abc import Callable, Iterator
from typing import Any, TextIO

import msgspec

from pynvmlx._base.errors import FormatError
from pynvmlx._formats.readers.chrome.decoding import LENIENT, UNTYPED

#: The length limit, in characters, of one event or of any other member of the object.
MAX_VALUE_LENGTH = 2**24

_BLOCK = 2**18
_SPACE = re.compile(r"\s*")
_LAST_GAP = re.compile(r".*\}(?=\s*,\s*\{)", re.DOTALL)
_FIRST_KEY = re.compile(r'\{\s*("\w{1,30}")\s*:')
_LIST_END = re.compile(r"\}(?=\s*\]\s*(,\s*\"\w+\"\s*:|\}?\s*$))")
_TEXT_END = re.compile(r'"(?=\s*(,\s*"\w+"\s*:|\}\s*$))')
_ADVICE = "Copy it again, or export it again"
# A parse error this close to the end of the buffer may only mean that a token is incomplete.
_LONGEST_TOKEN = 32


class CutOffError(Exception):
    """The text ends too early."""


class _DamageError(FormatError):
    """The text breaks JSON's rules."""


class Document:
    def __init__(self, file: TextIO) -> None:
        self._file, self._text, self._at = file, "", 0
        self._lines_before = 0

    def _read_more(self) -> bool:
        """Double the buffer, so that a long value is parsed only a few times."""
        held = len(self._text) - self._at
        if held > MAX_VALUE_LENGTH:
            raise FormatError(f"a value in its JSON is longer than {MAX_VALUE_LENGTH:,} characters")
        if more := self._file.read(max(held, _BLOCK)):
            self._lines_before += self._text.count("\n", 0, self._at)
            self._text, self._at = self._text[self._at :] + more, 0
        return bool(more)

    def _damage(self, problem: str, at: int) -> FormatError:
        line = self._lines_before + self._text.count("\n", 0, at) + 1
        near = self._text[max(at - 30, 0) : at + 30]
        return _DamageError(
            f"its JSON is damaged in line {line:,}, near {near!r}: {problem}. {_ADVICE}"
        )

    def peek(self) -> str:
        """Return the next character that is not white space."""
        while True:
            space = _SPACE.match(self._text, self._at)
            self._at = space.end() if space else self._at
            if self._at < len(self._text):
                return self._text[self._at]
            if not self._read_more():
                raise CutOffError

    def _take(self, expected: str) -> str:
        if (found := self.peek()) not in expected:
            raise self._damage(f"expecting {' or '.join(expected)}", self._at)
        self._at += 1
        return found

    def value(self) -> Any:
        self.peek()
        while True:
            try:
                value, end = LENIENT.raw_decode(self._text, self._at)
            except json.JSONDecodeError as error:
                is_open = error.msg.startswith("Unterminated")
                if not is_open and error.pos < len(self._text) - _LONGEST_TOKEN:
                    raise self._damage(error.msg.lower(), error.pos) from None
                if not self._read_more():
                    raise CutOffError from None
            except RecursionError:
                raise FormatError("its JSON is nested too deeply to be a trace") from None
            except ValueError:
                raise self._damage("a number has too many digits", self._at) from None
            else:
                # A number may continue in the next block.
                if end < len(self._text) - _LONGEST_TOKEN or not self._read_more():
                    self._at = end
                    return value

    def _skip_to(self, end: re.Pattern[str]) -> bool:
        while not (found := end.search(self._text, self._at + 1)):
            if not self._read_more():
                return False
        self._at = found.end()
        return True

    def skip(self) -> None:
        """Skip a value. Kineto writes paths and names without escaping them."""
        is_text = self.peek() == '"'
        try:
            self.value()
        except (_DamageError, CutOffError):
            if not is_text or not self._skip_to(_TEXT_END):
                raise

    def _event(self) -> Any:
        """Parse one event, or skip to the next and return None if it is invalid JSON."""
        try:
            return self.value()
        except _DamageError:
            if key := _FIRST_KEY.match(self._text, self._at):
                gap = re.compile(rf"\}}(?=\s*,\s*\{{\s*{key[1]}\s*:)")
                if self._skip_to(gap) or self._skip_to(_LIST_END):
                    return None
            raise

    def keys(self) -> Iterator[str]:
        """Yield the keys. After each, the caller must call `value`, `batches` or `skip`."""
        self._take("{")
        while self.peek() != "}":
            if not isinstance(key := self.value(), str):
                raise self._damage("expecting a key", self._at)
            self._take(":")
            yield key
            if self.peek() != "}":
                self._take(",")
        self._at += 1
        try:
            self.peek()
        except CutOffError:
            return
        raise FormatError("more follows the end of its JSON. Give each trace as a file of its own")

    def _many(self, decoder: msgspec.json.Decoder[Any]) -> list[Any] | None:
        """Parse all events up to the buffer's last "}, {" in one call. Return None on failure."""
        if not (events := _LAST_GAP.match(self._text, self._at)):
            return None
        text = f"[{events[0]}]"
        with contextlib.suppress(msgspec.DecodeError, RecursionError):
            batch: list[Any] = decoder.decode(text.encode())
            self._at = events.end()
            return batch
        try:
            batch, length = LENIENT.raw_decode(text)
        except (ValueError, RecursionError):
            return None
        self._at += length - 2  # The file's own "]" may have ended the list sooner.
        return list(batch)

    def batches(
        self, decoder: Callable[[], msgspec.json.Decoder[Any]] = lambda: UNTYPED
    ) -> Iterator[list[Any]]:
        """Yield a list's items. A batch is either of the type of `decoder()`, or untyped."""
        self._take("[")
        tried = None
        while self.peek() != "]":
            batch = None if tried is self._text else self._many(decoder())
            tried = self._text
            yield batch or [self._event()]
            if batch and len(self._text) - self._at < _BLOCK:  # The next event is not whole yet.
                self._read_more()
            if self.peek() != "]":
                self._take(",")
        self._at += 1
