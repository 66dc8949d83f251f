"""Choose time 0 for each host of a timeline."""

from pynvmlx._analysis.busy import host_spans
from pynvmlx._model.tables import Tables


class HostClocks:
    """A host that began after the first had ended has a wrong clock, and starts with the first."""

    def __init__(self, metadata: Tables) -> None:
        self.start_ns, spans = metadata.start_ns, host_spans(metadata.rows["processes"])
        first, last = min(spans.values(), default=(0, 0))
        #: What to add to the times of those hosts.
        self.shifts = {host: first - start for host, (start, _) in spans.items() if start > last}
        ends = [end + self.shifts.get(host, 0) for host, (_, end) in spans.items()]
        self.span_ns = max(ends, default=metadata.end_ns) - metadata.start_ns

    def origin_on(self, host: str) -> int:
        return self.start_ns - self.shifts.get(host, 0)
