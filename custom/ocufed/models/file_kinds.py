"""Telling the format of a file that was given as a model from its first bytes, without loading it."""

import re
from enum import Enum
from pathlib import Path


class FileKind(Enum):
    """A file format. Each value completes the sentence "The file is" in a message."""

    SAFETENSORS = "a safetensors file"
    ONNX = "an ONNX file"
    PICKLE = "a pickle, such as PyTorch's .pt, .pth and .ckpt files"
    ARCHIVE = "a zip archive"
    HDF5 = "a Keras or HDF5 file"
    TFLITE = "a TensorFlow Lite file"
    LFS_POINTER = "a Git LFS pointer"
    WEB_PAGE = "a web page"
    EMPTY = "empty"
    UNKNOWN = "of an unknown format"


# The first that matches counts. A safetensors file begins with a length, which may look like any other start.
_SIGNATURES = {
    FileKind.SAFETENSORS: rb'.{4}\0{4}\{\s*"',
    # PyTorch's zip archives begin with their pickle.
    FileKind.PICKLE: rb"\x80[\x02-\x05]|PK\x03\x04.*data\.pkl",
    FileKind.ARCHIVE: rb"PK\x03\x04",
    FileKind.HDF5: rb"\x89HDF",
    FileKind.TFLITE: rb".{4}TFL3",
    # Protobuf: field 1 is the IR version, and one of ModelProto's next fields follows it.
    FileKind.ONNX: rb"\x08[\x03-\x20][\x12\x1a\x22\x28\x32\x3a\x42]",
    FileKind.LFS_POINTER: rb"version https://git-lfs",
    FileKind.WEB_PAGE: rb"(?i)\s*<(!doctype html|html)",
    FileKind.EMPTY: rb"\Z",
}
_NOT_FETCHED = (FileKind.LFS_POINTER, FileKind.WEB_PAGE, FileKind.EMPTY)


def kind_of(path: Path) -> FileKind:
    """Return the format that the file's first bytes show."""
    with path.open("rb") as file:
        head = file.read(512)
    found = (kind for kind, signature in _SIGNATURES.items() if re.match(signature, head, re.DOTALL))
    return next(found, FileKind.UNKNOWN)


def why_not_a_model(kind: FileKind) -> str | None:
    """Return the cause and the remedy, to follow a file's name, for a kind that no command can read."""
    if kind in _NOT_FETCHED:
        return f"is {kind.value}, not the model itself: its download or copy went wrong. Fetch it again."
    if kind in (FileKind.SAFETENSORS, FileKind.ONNX, FileKind.UNKNOWN):
        return None
    why = "Ocufed loads no pickle, since one can run code. " if kind is FileKind.PICKLE else ""
    return (
        f"is not an Ocufed model: it is {kind.value}. {why}To test someone else's model, have it exported "
        "as ONNX, and give that to `ocufed validate`."
    )
