"""What a check reports."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Finding:
    """One problem that costs the job time. A missing integer is -1."""

    #: Which check raised it, such as "idle" or "launch". docs/findings.md lists the kinds.
    kind: str
    title: str
    #: What was measured, in whole sentences.
    evidence: str
    #: What to try.
    advice: str
    #: The time lost on the GPU that loses the most. A fix may save less than this.
    at_stake_ns: int = -1
    #: The line of the user's code, and its text.
    file: str | None = None
    line: int = -1
    source: str | None = None
    #: One example: rows of `Trace.processes` and `Trace.devices`, and times on that host's clock.
    process: int = -1
    device: int = -1
    start_ns: int = -1
    end_ns: int = -1
