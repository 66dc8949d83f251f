"""Export to SQLite, in the schema of Nsight Systems' own exports."""

import contextlib
import errno
import sqlite3
from pathlib import Path

from pynvmlx._formats import attachment
from pynvmlx._formats.exporting import files
from pynvmlx._formats.exporting.omissions import what_was_lost
from pynvmlx._formats.to_nsys import events, target
from pynvmlx._formats.to_nsys.database import Database
from pynvmlx._pieces import Pieces


def _write(pieces: Pieces, database: Database) -> None:
    outline, attached = pieces.outline, attachment.Attachment(pieces)
    global_pids = target.write(database, outline)
    writer = events.Writer(database, outline)
    for process, global_pid in enumerate(global_pids):
        for piece in attached.pieces_of(process):
            writer.write(piece, global_pid)
    writer.finish()
    database.add_rows(attachment.SQLITE_TABLE, "data BLOB", ([part] for part in attached.parts()))
    target.write_diagnostics(database, what_was_lost(pieces.outline))  # Now all damage is known.


def export(pieces: Pieces, path: Path) -> list[str]:
    with files.replacing_by_name(path) as temporary:
        try:
            with contextlib.closing(Database(temporary)) as database:
                _write(pieces, database)
                database.commit()
        except sqlite3.OperationalError as error:
            if "disk is full" in str(error):
                raise OSError(errno.ENOSPC, str(error)) from None
            # SQLite tells no more than "disk I/O error" of a quota.
            cure = f"Is there room for it in {temporary.parent}?"
            raise OSError(f"{path} could not be written: {error}. {cure}") from None
    return []
