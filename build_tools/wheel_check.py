"""Find the problems in a wheel that auditwheel does not report."""

import io
import zipfile
from pathlib import Path

from elftools.elf.dynamic import DynamicSection
from elftools.elf.elffile import ELFFile


def _contents(wheel: Path) -> dict[str, bytes]:
    with zipfile.ZipFile(wheel) as archive:
        names = [name for name in archive.namelist() if not name.endswith("/")]
        return {name: archive.read(name) for name in names if ".dist-info/" not in name}


def _search_path(library: bytes) -> list[str]:
    return [
        folder
        for section in ELFFile(io.BytesIO(library)).iter_sections()
        if isinstance(section, DynamicSection)
        for tag in section.iter_tags()
        for kind in ("rpath", "runpath")
        for folder in getattr(tag, kind, "").split(":")
        if folder
    ]


def problems(built: Path, repaired: Path) -> list[str]:
    """auditwheel may change only the tag.

    Our libraries are found by name, so they must not be renamed. A library that auditwheel copied
    in would be loaded into every program that is recorded.
    """
    before, after = _contents(built), _contents(repaired)
    found = [f"auditwheel added {name}" for name in after if name not in before]
    found += [f"auditwheel changed {name}" for name in before if after.get(name) != before[name]]
    return found + [
        f"{name} looks for libraries in {folder}"
        for name, data in after.items()
        if data.startswith(b"\x7fELF")
        for folder in _search_path(data)
        if not folder.startswith("$ORIGIN")
    ]
