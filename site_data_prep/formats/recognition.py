"""Which files are photographs."""

from contextlib import suppress
from pathlib import Path

HEIC_SUFFIXES = {".heic", ".heif"}
_DICOM_SUFFIXES = {".dcm", ".dicom"}
PICTURE_SUFFIXES = {".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".tif", ".tiff", ".bmp"} | HEIC_SUFFIXES


def is_photograph(path: Path) -> bool:
    """Whether the name, or a DICOM file's signature, promises a photograph."""
    # macOS leaves a "._name" companion beside every file on a memory stick.
    if path.name.startswith("._") or path.name.upper() == "DICOMDIR":
        return False
    return path.suffix.lower() in PICTURE_SUFFIXES or is_dicom(path)


def is_dicom(path: Path) -> bool:
    if path.suffix.lower() in _DICOM_SUFFIXES:
        return True
    # DICOM exports often have no extension.
    with suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                return file.read(132)[128:] == b"DICM"
    return False
