"""Zip files, which ``.npz``, ``.keras``, ``.skops`` and ``.pt`` all are."""

import zipfile
from pathlib import Path

from qff import limits
from qff.errors import QffError
from qff.importers.refusals import pickle_refusal


def check_archive(path: Path) -> None:
    """Refuse a zip file that unpacks to more than the limit, before its reader unpacks it."""
    try:
        with zipfile.ZipFile(path) as archive:
            size = sum(entry.file_size for entry in archive.infolist())
    except zipfile.BadZipFile:
        with path.open("rb") as file:
            if file.read(1) == b"\x80":
                raise pickle_refusal() from None
        raise QffError(f"this is not a {path.suffix} file, or it is damaged or cut short") from None
    limits.check_limit(size, limits.MAX_MODEL_BYTES, "bytes in the unpacked file")
