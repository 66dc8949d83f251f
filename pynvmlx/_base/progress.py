"""Tell a listener how far a long task is. Without a listener, nothing happens."""

import contextlib
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import NamedTuple


class _Scope(NamedTuple):
    show: Callable[[str], None]
    #: The share of the whole that is done before this scope, and that this scope does.
    first: float = 0
    share: float = 1


_SCOPE: ContextVar[_Scope | None] = ContextVar("progress", default=None)


@contextlib.contextmanager
def _within(scope: _Scope | None) -> Iterator[None]:
    token = _SCOPE.set(scope)
    try:
        yield
    finally:
        _SCOPE.reset(token)


def shown_by(show: Callable[[str], None]) -> contextlib.AbstractContextManager[None]:
    """Call `show` with each new line of progress from this thread."""
    last = ""

    def show_if_new(text: str) -> None:
        nonlocal last
        if text != last:
            show(last := text)

    return _within(_Scope(show_if_new))


def part(number: int, count: int) -> contextlib.AbstractContextManager[None]:
    """Count what is reported in the block as one of `count` equal parts, numbered from 0."""
    if scope := _SCOPE.get():
        share = scope.share / count
        scope = _Scope(scope.show, scope.first + number * share, share)
    return _within(scope)


def report(task: str, done: float, total: float) -> None:
    if scope := _SCOPE.get():
        own = min(max(done / total, 0), 1) if total > 0 else 0
        scope.show(f"{task}, {int(100 * (scope.first + own * scope.share))}%")
