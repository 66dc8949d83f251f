"""Export to Kineto's JSON, as torch.profiler writes it: a file for each process."""

import gzip
from collections.abc import Iterable
from pathlib import Path
from typing import BinaryIO

from pynvmlx._formats.writers.kineto import ranks
from pynvmlx._formats.writers.kineto.document import Documents
from pynvmlx._formats.writers.shared import files, folders
from pynvmlx._model.batches import Batches


def _write(texts: Iterable[bytes], file: BinaryIO, suffix: str) -> None:
    if suffix.endswith(".gz"):
        with gzip.GzipFile("", "wb", 1, file, mtime=0) as packed:
            packed.writelines(texts)
    else:
        file.writelines(texts)


def export(batches: Batches, path: Path) -> list[str]:
    suffix = ".json.gz" if path.name.lower().endswith(".gz") else ".json"
    documents, own = Documents(batches), batches.metadata.rows["processes"]["rank"].tolist()
    if len(own) <= 1:
        with files.replacing(path) as file:
            _write(documents.text(0, own[0]) if own else documents.text(None, -1), file, suffix)
        return []
    with folders.replacing_folder(path) as folder:
        rank_of, notes = ranks.numbered(batches)
        guests = ranks.guests(batches.metadata, rank_of)
        sampled = ranks.sampled(batches.metadata, rank_of)
        for process, rank in rank_of.items():
            texts = documents.text(process, rank, guests[process], sampled[process])
            with (folder / f"rank-{rank}{suffix}").open("xb") as file:
                _write(texts, file, suffix)
    return notes
