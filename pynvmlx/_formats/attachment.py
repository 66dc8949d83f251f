"""The extra data that lets our SQLite and JSON exports be loaded again without loss.

Events are stored in the format's own rows, where other tools read them and users edit them. Columns
that the format lacks are added there. Everything else goes into the attachment, which is an
embedded .pnx without events.
"""

import dataclasses
import io
from collections.abc import Iterable, Iterator

import numpy as np

from pynvmlx._formats.pnx import writer
from pynvmlx._formats.pnx.reader import Recording
from pynvmlx._formats.pnx.rows import sort
from pynvmlx._formats.readers.shared import unpacking
from pynvmlx._formats.readers.shared.profile import Profile
from pynvmlx._model.batches import Batches
from pynvmlx._model.tables import DTYPES, WORK, Tables, name_array

EVENTS = (*WORK, "api", "ranges")
SQLITE_TABLE, SQLITE_PREFIX = "PYNVMLX_ATTACHMENT", "pynvmlx_"
#: The header precedes the events and marks the file as ours. The attachment follows them.
JSON_HEADER, JSON_MEMBER = "pynvmlx", "pynvmlxAttachment"

_PART_BYTES = 2**20
_IN_BOTH_FORMATS = (
    "start_ns end_ns correlation device stream name_id grid_x grid_y grid_z block_x block_y "
    "block_z registers bytes direction src_kind dst_kind src_device dst_device memory_kind"
)


def _added(table: str, present: str) -> list[str]:
    has_a_place = f"{_IN_BOTH_FORMATS} {present}".split()
    return [column for column in DTYPES[table].names or () if column not in has_a_place]


#: By table, the columns that are added to each format's rows.
SQLITE_COLUMNS = {table: _added(table, "static_shared dynamic_shared status") for table in EVENTS}
JSON_COLUMNS = {
    table: _added(table, "process graph" if table in WORK else "process thread") for table in EVENTS
}


class Attachment(writer.Writer):
    """Builds the attachment. It omits source text, which nobody expects in these formats."""

    def __init__(self, batches: Batches) -> None:
        super().__init__(batches, io.BytesIO(), keeps_source=False)

    def batches_of(self, process: int) -> Iterator[Tables]:
        """Attach everything but the events, and yield the batches so the caller can write those."""
        return self.add_except(process, EVENTS)

    def parts(self, sampled: Iterable[int] | None = None) -> Iterator[bytes]:
        self.finish(sampled)
        self._file.seek(0)
        return iter(lambda: self._file.read(_PART_BYTES), b"")


@dataclasses.dataclass
class Restored(Tables):
    #: The files of one exported folder share this id and their GPUs. Each has the job's losses.
    folder_id: str | None = None
    job_losses: dict[str, int] = dataclasses.field(default_factory=dict)


def restore(profile: Profile, parts: Iterable[bytes], rank: int) -> Restored:
    """Merge the events in `profile` with the attachment. Only their name ids need renumbering.

    Processes without a rank get `rank`.
    """
    with unpacking.temporary_file(lambda file: file.writelines(parts)) as path:
        recording = Recording([path])
        tables = Restored(**vars(recording.whole()))
    events = {table: profile.in_order(table) for table in EVENTS}
    names = {name: index for index, name in enumerate(tables.names)}
    name_ids = np.array([names.setdefault(name, len(names)) for name in profile.names], np.int32)
    for table, own in events.items():
        recording.adopt(own)
        if "name_id" in (own.dtype.names or ()):
            own["name_id"] = name_ids[own["name_id"]]
        if strays := int(np.count_nonzero(own["process"] < 0)):
            profile.note(f"{strays:,} {table} of no known process are left out.", damaged=strays)
            own = own[own["process"] >= 0]
        if len(attached := tables.rows[table]):
            own = sort(np.concatenate([own, attached]), "start_ns")
        tables.rows[table] = own
    metadata = recording.metadata
    tables.names = name_array(list(names))
    for source in recording.index.sources.values():
        if source.facts.role == "file":
            tables.job_losses = source.facts.losses
    tables.losses = {k: n + profile.tables.losses.get(k, 0) for k, n in metadata.losses.items()}
    tables.notes = metadata.notes + profile.tables.notes
    ranks = tables.rows["processes"]["rank"]
    ranks[ranks < 0] = rank
    return tables
