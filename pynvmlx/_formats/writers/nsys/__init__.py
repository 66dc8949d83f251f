"""Export to SQLite, in the schema of Nsight Systems' own exports."""

import contextlib
import errno
import sqlite3
from pathlib import Path

from pynvmlx._formats import attachment
from pynvmlx._formats.writers.nsys import events, target
from pynvmlx._formats.writers.nsys.database import OutputDatabase
from pynvmlx._formats.writers.shared import files
from pynvmlx._formats.writers.shared.loss_notes import loss_notes
from pynvmlx._model.batches import Batches

# A file that fails is thrown away, so nothing is ever rolled back.
_BEGIN = "PRAGMA journal_mode=OFF; PRAGMA synchronous=OFF; PRAGMA temp_store=MEMORY; BEGIN"


def _write(batches: Batches, database: OutputDatabase) -> None:
    metadata, attached = batches.metadata, attachment.Attachment(batches)
    global_pids = target.write(database, metadata)
    writer = events.EventWriter(database, metadata)
    for process, global_pid in enumerate(global_pids):
        for batch in attached.batches_of(process):
            writer.write(batch, global_pid)
    writer.finish()
    database.add_rows(attachment.SQLITE_TABLE, "data BLOB", ([part] for part in attached.parts()))
    target.write_diagnostics(database, loss_notes(batches.metadata))  # Now all damage is known.


def export(batches: Batches, path: Path) -> list[str]:
    with files.replacing_by_name(path) as temporary:
        try:
            with contextlib.closing(sqlite3.connect(temporary, isolation_level=None)) as connection:
                connection.executescript(_BEGIN)
                _write(batches, OutputDatabase(connection))
                connection.execute("COMMIT")
        except sqlite3.OperationalError as error:
            if "disk is full" in str(error):
                raise OSError(errno.ENOSPC, str(error)) from None
            # SQLite reports an exceeded quota only as "disk I/O error".
            advice = f"Is there room for it in {temporary.parent}?"
            raise OSError(f"{path} could not be written: {error}. {advice}") from None
    return []
