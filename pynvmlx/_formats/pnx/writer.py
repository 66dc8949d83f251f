"""Write one .pnx file: from tables, or by copying a recording's chunks."""

from collections.abc import Iterator
from typing import Any, BinaryIO

from pynvmlx import _pieces
from pynvmlx._formats.pnx import chunks, columns, frames
from pynvmlx._formats.pnx.sources import Index, opened
from pynvmlx._frames import Frame
from pynvmlx._symbols import Symbols
from pynvmlx._tables import Names, Table

_ROWS_A_CHUNK = 2**14
_CHARACTERS_A_CHUNK = 2**20


def _row_chunks(kind: str, source: int, table: Table) -> Iterator[bytes]:
    for at in range(0, len(table), _ROWS_A_CHUNK):
        rows = table[at : at + _ROWS_A_CHUNK]
        starts, ends = columns.extents(rows)
        span = int(starts.min()), int(ends.max())
        yield chunks.pack(kind, source, columns.encode(rows), len(rows), span)


def _name_chunks(source: int, names: Names) -> Iterator[bytes]:
    first = size = 0
    for end, name in enumerate(names, 1):
        size += len(name) + 1
        if size > _CHARACTERS_A_CHUNK or end == len(names):
            listed = {"first": first, "names": names[first:end].tolist()}
            yield chunks.pack_object("names", source, listed)
            first, size = end, 0


def _stack_chunks(source: int, stacks: Table) -> Iterator[bytes]:
    for first in range(0, len(stacks), _ROWS_A_CHUNK):
        rows = stacks[first : first + _ROWS_A_CHUNK]
        listed = {"parents": rows["parent"].tolist(), "frames": rows["frame"].tolist()}
        yield chunks.pack_object("stacks", source, {"first": first, **listed})


def _as_objects(table: Table) -> list[dict[str, Any]]:
    return [dict(zip(table.dtype.names or (), row, strict=True)) for row in table.tolist()]


def _process_chunks(pieces: _pieces.Pieces, process: int, owner: int) -> Iterator[bytes]:
    source, tables = chunks.new_source(), pieces.of_process(process)
    (facts,) = _as_objects(tables.rows["processes"][process : process + 1])
    has_ended, visible = facts.pop("ended_cleanly"), facts.pop("visible_devices")
    facts["environment"] = {} if visible is None else {"CUDA_VISIBLE_DEVICES": visible}
    facts |= {"role": "process", "borrows_from": f"{owner:016x}"}
    yield chunks.pack_object("facts", source, facts)
    for kind in _pieces.OF_A_PROCESS:
        yield from _row_chunks(kind, source, tables.rows[kind])
    yield from _row_chunks("other_ranges", source, tables.other_ranges)
    if has_ended:
        yield chunks.pack_end(source)


def write(pieces: _pieces.Pieces, file: BinaryIO) -> None:
    owner, outline = chunks.new_source(), pieces.outline
    facts = {"role": "file", "start_ns": outline.start_ns, "end_ns": outline.end_ns}
    facts |= {"devices": _as_objects(outline.rows["devices"]), "world_size": outline.world_size}
    file.write(chunks.FILE_HEADER + chunks.pack_object("facts", owner, facts))
    file.writelines(_name_chunks(owner, outline.names))
    own_frames = [Frame(*row) for row in outline.rows["frames"].tolist()]
    file.writelines(frames.frame_chunks(owner, own_frames))
    file.writelines(_stack_chunks(owner, outline.rows["stacks"]))
    if job := outline.job:
        launcher = chunks.new_source()
        told = {"role": "launcher", "command": job.command, "flags": job.flags}
        told |= {"status": job.status, "failed_rank": job.failed_rank}
        told |= {"wall_ns": job.wall_ns, "partial": job.is_partial}
        file.write(chunks.pack_object("facts", launcher, told) + chunks.pack_end(launcher))
    for process in range(len(outline.rows["processes"])):
        file.writelines(_process_chunks(pieces, process, owner))
    for device in range(len(outline.rows["devices"])):
        file.writelines(_row_chunks("samples", owner, pieces.samples_of(device)))
    outline = pieces.outline  # Only now is all damage known.
    # A process that was cut short is told by its missing end.
    closing = {"losses": outline.losses | {"cut_short": 0}, "notes": outline.notes}
    file.write(chunks.pack_object("facts", owner, closing) + chunks.pack_end(owner))


def copy(index: Index, symbols: Symbols, file: BinaryIO) -> None:
    """Nothing is decoded, so this is quick, and keeps even what only a later release can read."""
    owner = chunks.new_source()
    file.write(chunks.FILE_HEADER + chunks.pack_object("facts", owner, {"role": "file"}))
    for path in index.files:
        with opened(path) as original:
            for chunk in filter(None, chunks.scan(original)):
                source = index.sources.get(chunk.source)
                if source and source.path != path:
                    continue
                if data := chunks.whole(original, chunk):
                    file.write(data)
                else:
                    index.damage[path].add(chunk.offset)
    file.writelines(frames.symbol_chunks(owner, symbols))
    closing = {"losses": {"damaged": index.damaged}, "notes": index.notes}
    file.write(chunks.pack_object("facts", owner, closing) + chunks.pack_end(owner))
