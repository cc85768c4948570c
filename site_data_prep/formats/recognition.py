"""Which files are photographs."""

import re
from contextlib import suppress
from pathlib import Path

HEIC_SUFFIXES = {".heic", ".heif"}
_DICOM_SUFFIXES = {".dcm", ".dicom"}
PICTURE_SUFFIXES = {".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".tif", ".tiff", ".bmp"} | HEIC_SUFFIXES
# An early element of group 2 or 8, then its type or its short length.
_BARE_DICOM = re.compile(
    rb"(DICM)?(?=([\x02\x08]\0[\0-\x20]\0|\0\x08\0[\0-\x20])(UL|UI|CS|OB|DA|.\0\0\0))", re.DOTALL
)


def is_photograph(path: Path) -> bool:
    """Whether the name, or a DICOM file's signature, promises a photograph."""
    if path.name.upper() == "DICOMDIR":
        return False
    return path.suffix.lower() in PICTURE_SUFFIXES or is_dicom(path)


def is_dicom(path: Path) -> bool:
    # DICOM exports often have no extension.
    return path.suffix.lower() in _DICOM_SUFFIXES or dicom_start(path) is not None


def dicom_start(path: Path) -> int | None:
    """Where a reader should begin, or None if this is no DICOM file. Old archives write no preamble."""
    with suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                head = file.read(132)
            if head[128:] == b"DICM":
                return 0
            if match := _BARE_DICOM.match(head):
                return match.end()
    return None
