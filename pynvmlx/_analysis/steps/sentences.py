"""What reports and diffs say about steps."""

import collections

from pynvmlx._analysis.steps.finder import Steps
from pynvmlx._base import shortening
from pynvmlx._base.formatting import counted, duration

NO_STEPS = (
    "No repeating steps were found, so the job is judged as a whole. --range NAME chooses them."
)
_MAX_NAME_LENGTH = 50


def how_found(steps: Steps) -> str:
    """Return words to follow "Steps are"."""
    if steps.range_name is not None:
        name = shortening.shorten([steps.range_name], _MAX_NAME_LENGTH, shortening.plain_forms)[0]
        return f'the calls of the range "{name.rstrip()}"'
    if steps.source == "optimizer":
        return "counted by the optimizer's step"
    return "counted by the period of the launches"


def not_judged(steps: Steps) -> str:
    """Return a sentence on the time outside the steady steps."""
    parts = [f"{duration(steps.start_up_ns)} of start-up and warm-up"] * bool(steps.start_up_ns)
    counts: collections.Counter[str] = collections.Counter()
    for kind, count in steps.rows[["kind", "count"]][~steps.rows["is_steady"]].tolist():
        counts[kind] += count
    parts += [counted(count, f"{kind} step") for kind, count in counts.items()]
    if steps.compile_wall_ns:
        parts.append(f"compiling took {duration(steps.compile_wall_ns)} in all")
    return f"Not judged: {'; '.join(parts) or 'nothing'}."
