"""Choose time 0 for each host of a timeline."""

from collections.abc import Mapping

from pynvmlx._analysis.busy import host_spans
from pynvmlx._model.tables import Tables


class HostClocks:
    """A host that began after the first had ended has a wrong clock, and starts with the first.

    `offsets` has what to add to the times of some hosts, if their collectives have shown that.
    """

    def __init__(self, metadata: Tables, offsets: Mapping[str, int] | None = None) -> None:
        self.start_ns, spans = metadata.start_ns, host_spans(metadata.rows["processes"])
        first, last = min(spans.values(), default=(0, 0))
        known = {host: ns for host, ns in (offsets or {}).items() if host in spans}
        earliest = min((spans[host][0] + ns for host, ns in known.items()), default=first)
        #: What to add to the times of the hosts that are aligned, and of those that began too late.
        self.aligned = {host: ns + first - earliest for host, ns in known.items()}
        self.shifts = {
            host: first - start
            for host, (start, _) in spans.items()
            if start > last and host not in known
        }
        ends = [end - self.origin_on(host) for host, (_, end) in spans.items()]
        self.span_ns = max(ends, default=metadata.end_ns - metadata.start_ns)

    def origin_on(self, host: str) -> int:
        return self.start_ns - self.aligned.get(host, self.shifts.get(host, 0))
