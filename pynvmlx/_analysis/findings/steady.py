"""Tell what recurs from starting up, and how long a GPU ran without the latter."""

import collections
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from pynvmlx._analysis.findings.accounts import Account
from pynvmlx._analysis.findings.charges import LEAST_REPEATS, Cause, Ledger, total

#: A few pauses of over a second, as for a checkpoint after each epoch, are a loop already.
_LONG_MAGNITUDE, _LEAST_LONG_REPEATS = 31, 3
#: So many magnitudes in a row are alike, which is a factor of four to eight.
_ALIKE = 3


class Steady(NamedTuple):
    account: Account
    #: The charges that recur.
    by_cause: dict[Cause, Ledger]
    ns: int


def recurring(ledger: Ledger) -> Ledger:
    """Without the few that are far longer than the rest, such as one long wait for a data set."""
    counts: collections.Counter[int] = collections.Counter()
    for key, entry in ledger.items():
        counts[key.magnitude] += entry.count
    for most in sorted(counts, reverse=True):
        alike = range(most + 1 - _ALIKE, most + 1)
        long = sum(counts[each] for each in alike if each >= _LONG_MAGNITUDE)
        if long >= _LEAST_LONG_REPEATS or sum(counts[each] for each in alike) >= LEAST_REPEATS:
            return {key: entry for key, entry in ledger.items() if key.magnitude <= most}
    return {}


def _split(ledger: Ledger) -> tuple[dict[Cause, Ledger], collections.Counter[Cause]]:
    """By cause, what recurs, and the time of the rest."""
    kept: dict[Cause, Ledger] = {}
    one_off_ns: collections.Counter[Cause] = collections.Counter()
    for cause in Cause:
        own = {key: entry for key, entry in ledger.items() if key.cause == cause}
        # One long kernel on a few multiprocessors is as bad as many.
        steady = {Cause.ONE_OFF: {}, Cause.UNDERFILL: own, Cause.QUEUED: own}.get(
            cause, recurring(own)
        )
        one_off_ns[cause] = total(own.values()).ns - total(steady.values()).ns
        if steady:
            kept[cause] = steady
    return kept, one_off_ns


def steady_parts(accounts: Sequence[Account]) -> Iterator[Steady]:
    """Of one host's GPUs."""
    splits = [_split(account.ledger) for account in accounts]
    for account, (kept, one_off_ns) in zip(accounts, splits, strict=True):
        ns = account.known_ns - one_off_ns.total()
        # A process's gap is on all its GPUs, but is charged only to the one whose work ends it.
        for other, (_, theirs) in zip(accounts, splits, strict=True):
            if other is not account and other.users == account.users and len(other.users) == 1:
                ns -= theirs.total() - theirs[Cause.PAGEABLE]
        yield Steady(account, kept, max(ns, 0))
