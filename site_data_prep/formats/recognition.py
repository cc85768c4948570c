"""Telling photographs from other files, by their names and their first bytes."""

import re
from contextlib import suppress
from pathlib import Path

from site_data_prep.formats.pictures import PICTURE_SUFFIXES, has_picture_header

FORMAT_NAMES = "JPEG, PNG, TIFF, BMP, WebP, JPEG 2000, AVIF, GIF, PPM, HEIC or DICOM"
PHOTOGRAPH_SUFFIXES = PICTURE_SUFFIXES | {".dcm", ".dicom"}
# Most of these begin as a TIFF file does, and the image library would read only the thumbnail.
_CAMERA_RAW = re.compile(r"\.(3fr|arw|cr[23w]|dcr|dng|erf|iiq|kdc|nef|nrw|orf|pef|ra[fw]|rw2|sr[2fw])")
_NO_PHOTOGRAPH = re.compile(
    r"""
    .*\.(csv|tsv|xls[xmb]?|ods|numbers|sav|dta)                         # sheets
    | .*\.(txt|md|rtf|pdf|docx?|odt|pptx?|html?|eml|msg)                # documents
    | .*\.(xml|xmp|aae|json|ya?ml|log|md5|sha256)                       # records beside photographs
    | .*\.(ini|inf|cfg|db|lnk|url|ico|exe|dll|bat|sh|py|r|css|js)       # system files and programs
    | .*\.(dat|idx|lock|sqlite3?|mdb|accdb)                             # a camera's databases
    | .*\.(safetensors|onnx) | .*:Zone\.Identifier | DICOMDIR | README | LICEN[CS]E | Icon\r
    """,
    re.IGNORECASE | re.VERBOSE,
)
# An early element of group 2 or 8, then its type or its short length.
_BARE_DICOM = re.compile(
    rb"(DICM)?(?=([\x02\x08]\0[\0-\x20]\0|\0\x08\0[\0-\x20])(UL|UI|CS|OB|DA|.\0\0\0))", re.DOTALL
)


def is_photograph(path: Path) -> bool:
    """Return whether the file's extension or its first bytes promise a photograph. It may be damaged."""
    suffix = path.suffix.lower()
    if suffix in PHOTOGRAPH_SUFFIXES:
        return True
    if path.name.upper() == "DICOMDIR" or is_camera_raw(path) or not path.is_file():
        return False
    return dicom_start(path) is not None or has_picture_header(path)


def is_camera_raw(path: Path) -> bool:
    return bool(_CAMERA_RAW.fullmatch(path.suffix.lower()))


def names_no_photograph(path: Path) -> bool:
    """Return whether the file's name is that of a sheet, a document, a program or a system file."""
    return bool(_NO_PHOTOGRAPH.fullmatch(path.name))


def dicom_start(path: Path) -> int | None:
    """Return the offset at which to read a DICOM file, or None for another format.

    Old archives write no preamble.
    """
    with suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                head = file.read(132)
            if head[128:] == b"DICM":
                return 0
            if match := _BARE_DICOM.match(head):
                return match.end()
    return None
