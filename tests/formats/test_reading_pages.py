"""Integers that are decoded from a database's pages equal those that SQLite gives."""

import contextlib
import random
import sqlite3

import numpy as np
import pytest

from pynvmlx import FormatError
from pynvmlx._formats.readers.sqlite import btree_pages, database

DTYPE = np.dtype([("a", "i8"), ("b", "i8"), ("c", "i8"), ("absent", "i8")])
EDGES = [None, 0, 1, 2**63 - 1, -(2**63)]
EDGES += [
    sign * 2**bits - less for bits in (7, 15, 23, 31, 47) for sign in (1, -1) for less in (0, 1)
]
PLAIN = "CREATE TABLE t (a INT, filler, b INT, c INT, last)"


def write(path, count, script=PLAIN, filler=b"blob", last=None, after=""):
    chance = random.Random(count)
    rows = [(chance.choice(EDGES), filler, 1000 * n, 7, last) for n in range(count)]
    with contextlib.closing(sqlite3.connect(path)) as connection:
        connection.executescript(script)
        connection.executemany("INSERT INTO t (a, filler, b, c, last) VALUES (?,?,?,?,?)", rows)
        connection.executescript(after)
        return connection.execute("SELECT ifnull(a, -1), b, c, -1 FROM t NOT INDEXED").fetchall()


def read(path):
    with database.opened(path) as opened:
        return opened.integers("t", DTYPE, {name: name for name in DTYPE.names}).tolist()


@pytest.fixture
def without_queries(monkeypatch):
    monkeypatch.delattr(database.Database, "_fill_by_query")


@pytest.mark.usefixtures("without_queries")
@pytest.mark.parametrize("page_bytes", [512, 4096, 65536])
@pytest.mark.parametrize("count", [1, 100, 40_000])
def test_trees_of_every_depth(page_bytes, count, tmp_path):
    expected = write(tmp_path / "t", count, f"PRAGMA page_size = {page_bytes}; {PLAIN}")
    assert read(tmp_path / "t") == expected


@pytest.mark.usefixtures("without_queries")
@pytest.mark.parametrize(
    "changes",
    [
        {"filler": 1.5},
        {"last": "long enough for a length of two bytes" * 9},
        {"after": "DELETE FROM t WHERE b % 3000 = 0 OR b BETWEEN 500000 AND 900000"},
        {"after": "UPDATE t SET c = 1 << 40 WHERE b % 7000 = 0"},
        {"after": "UPDATE t SET rowid = -rowid * (1 << 50) WHERE b % 2000 = 0"},
        {"script": f"PRAGMA auto_vacuum = FULL; {PLAIN}; CREATE INDEX i ON t (a)"},
        {"script": PLAIN.replace("(", "(key INTEGER PRIMARY KEY AUTOINCREMENT, ")},
    ],
    ids=["float", "text", "deleted", "updated", "long rowids", "vacuum and index", "key"],
)
def test_layouts_that_are_decoded(changes, tmp_path):
    expected = write(tmp_path / "t", 2000, **changes)
    assert read(tmp_path / "t") == expected


@pytest.mark.parametrize(
    "changes",
    [
        {"filler": "x" * 100},
        {"last": "x" * 9000},
        {"script": PLAIN.replace("b INT", "b INTEGER PRIMARY KEY")},
        {"script": PLAIN.replace("filler", "twice AS (2 * c), filler")},
        {"after": "ALTER TABLE t RENAME c TO d; ALTER TABLE t ADD c DEFAULT 5"},
        {"after": "DELETE FROM t"},
    ],
    ids=["long text first", "overflow", "key is wanted", "computed", "added", "empty"],
)
def test_layouts_that_are_left_to_sqlite(changes, tmp_path):
    expected = write(tmp_path / "t", 300, **changes)
    assert read(tmp_path / "t") == expected


@pytest.mark.parametrize("value", ["1.5", "'text'", "x'00'", "'1,2'"])
def test_value_that_is_no_integer_is_refused(value, tmp_path):
    write(tmp_path / "t", 300, after=f"UPDATE t SET c = {value} WHERE b = 5000")
    with pytest.raises(FormatError, match=r"t\.c is not all whole numbers"):
        read(tmp_path / "t")


def test_tree_that_leads_back_to_itself_is_given_up(tmp_path):
    write(path := tmp_path / "t", 2000)
    data = bytearray(path.read_bytes())
    data[4096 + 8 : 4096 + 12] = (2).to_bytes(4, "big")
    path.write_bytes(data)
    with path.open("rb") as file, pytest.raises(btree_pages.UnsupportedLayoutError):
        btree_pages.read(file, 2, {"a": 0}, np.empty(2000, DTYPE))


def test_damage_anywhere_gives_rows_or_a_message(tmp_path):
    write(path := tmp_path / "t", 400, f"PRAGMA page_size = 512; {PLAIN}")
    whole, chance, outcomes = path.read_bytes(), random.Random(0), set()
    for _ in range(200):
        data = bytearray(whole)
        page = chance.randrange(1, len(data) // 512)
        data[512 * page + chance.randrange(chance.choice([16, 512]))] = chance.randrange(256)
        path.write_bytes(data)
        try:
            outcomes.add(type(read(path)))
        except FormatError:
            outcomes.add(FormatError)
    assert outcomes == {list, FormatError}
