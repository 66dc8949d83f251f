"""Read the JSON traces of torch.profiler and jax.profiler as a stream."""

from typing import Any

from pynvmlx._base.errors import FormatError
from pynvmlx._formats.attachment import JSON_HEADER, JSON_MEMBER
from pynvmlx._formats.readers.chrome import events, kineto, ours, xla
from pynvmlx._formats.readers.chrome.stream import CutOffError, Document
from pynvmlx._formats.readers.shared import unpacking
from pynvmlx._formats.readers.shared.request import Request, unrelated
from pynvmlx._model.tables import Tables

_KEPT = "schemaVersion distributedInfo deviceProperties baseTimeNanoseconds host_name"
_NO_TRACE = "JSON, but not a pynvmlx recording, nor a trace of torch.profiler or jax.profiler"


class _Reading:
    def __init__(self, request: Request) -> None:
        self._request = request
        self.header: dict[str, Any] = {}
        self.collector: kineto.Kineto | xla.Xla | None = None

    def take_object(self, document: Document) -> None:
        for key in document.keys():  # noqa: SIM118
            if key == "traceEvents" and document.peek() == "[":
                if self._is_unwanted():
                    self.collector = self.new_kineto()
                    self.collector.is_recognized = True
                    return
                self.take_events(document)
            elif key == JSON_MEMBER and document.peek() == "[":
                self.header[key] = [part for batch in document.batches() for part in batch]
            elif key == JSON_HEADER or key in _KEPT.split():
                self.header[key] = document.value()
            else:
                document.skip()

    def new_kineto(self) -> kineto.Kineto:
        if isinstance(about := self.header.get(JSON_HEADER), dict):
            return ours.KinetoExport(self._request, about)
        return kineto.Kineto(self._request)

    def _is_unwanted(self) -> bool:
        rank = self.new_kineto().rank_in(self.header)
        return "distributedInfo" in self.header and rank >= 0 and not self._request.wants(rank)

    def take_events(self, document: Document) -> None:
        for batch in document.batches(lambda: (self.collector or events.Collector).decoder):
            if self.collector is None:
                is_xla = any(map(xla.recognizes, batch))
                self.collector = xla.Xla(self._request) if is_xla else self.new_kineto()
            self.collector.take(batch)


def read(request: Request) -> Tables:
    reading, is_cut_off = _Reading(request), False
    with unpacking.text(request.path) as file:
        document = Document(file)
        try:
            if document.peek() == "[":
                reading.take_events(document)
            else:
                reading.take_object(document)
        except CutOffError:
            is_cut_off = True
    collector, header = reading.collector, reading.header
    if is_cut_off and collector is None:
        raise FormatError("it is JSON that is cut off before any event. Copy or export it again")
    collector = collector or reading.new_kineto()
    is_known = isinstance(collector, xla.Xla) or collector.is_recognized
    if not is_known and not {"schemaVersion", "deviceProperties"} <= header.keys():
        raise unrelated(_NO_TRACE)
    if is_cut_off:
        collector.profile.note(
            f"{request.path} is cut off; its whole events were read. Events are not in order of "
            "time, so any part of the run may lack some.",
            damaged=1,
        )
    return collector.finish(header)
