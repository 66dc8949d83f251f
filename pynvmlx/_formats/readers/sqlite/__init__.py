"""Read the SQLite files of Nsight Systems and nvprof, which differ in their table names."""

from pynvmlx._formats.readers.shared.request import Request, unrelated
from pynvmlx._formats.readers.sqlite import database, nsys, nvprof
from pynvmlx._model.tables import Tables

#: Each has `recognizes(database)` and `read(database, request)`.
_SCHEMAS = nsys, nvprof


def read(request: Request) -> Tables:
    with database.opened(request.path) as opened:
        schema = next((schema for schema in _SCHEMAS if schema.recognizes(opened)), None)
        if schema is None:
            raise unrelated("an SQLite database, but with no tables of nvprof or Nsight Systems")
        tables: Tables = schema.read(opened, request)
    tables.notes += opened.notes
    tables.losses["damaged"] += len(opened.notes)
    return tables
