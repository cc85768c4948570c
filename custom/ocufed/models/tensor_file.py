"""Writing a safetensors file straight from the arrays' memory.

The library's `save` copies them twice, which takes ten times as long. Its `save_file` makes a file that only
its owner can read, and loses the error number of a full disk.
"""

import json
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from ocufed.updates.weighting import Arrays
from site_data_prep.files import write_atomically


def bytes_of(array: np.ndarray) -> memoryview:
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8).data


def write_tensors(path: Path, arrays: Arrays, metadata: Mapping[str, str], *, sync: bool = False) -> None:
    """The widest types come first, so that each array is aligned."""
    names = sorted(arrays, key=lambda name: (-arrays[name].itemsize, name))
    header: dict[str, object] = {"__metadata__": metadata}
    start = 0
    for name in names:
        array = arrays[name]
        kind = "BOOL" if array.dtype == bool else f"{array.dtype.kind.upper()}{8 * array.itemsize}"
        header[name] = {
            "dtype": kind,
            "shape": array.shape,
            "data_offsets": [start, start := start + array.nbytes],
        }
    text = json.dumps(header, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    path.parent.mkdir(parents=True, exist_ok=True)
    parts = (bytes_of(arrays[name]) for name in names)
    write_atomically(path, len(text).to_bytes(8, "little"), text, *parts, sync=sync)
