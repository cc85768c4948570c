"""Writing arrays to a safetensors file, whole or not at all."""

import threading
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import safetensors.numpy

from ocufed.updates.weighting import Arrays
from site_data_prep.files import write_atomically

# The library's `save` holds two copies of the arrays, which for a large backbone is gigabytes.
_ONE_FILE_AT_A_TIME = threading.Lock()


def bytes_of(array: np.ndarray) -> memoryview:
    """Return the array's bytes in C order, for a checksum. A contiguous array is not copied."""
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8).data


def write_tensors(path: Path, arrays: Arrays, metadata: Mapping[str, str], *, sync: bool = False) -> None:
    """Replace `path`, and make its folder if need be. The same arguments give the same bytes."""
    if len(metadata) > 1:
        raise ValueError("Put the metadata under one key: safetensors writes several in a random order.")
    # The library reads an array's memory as it lies, and would scramble a transposed one.
    contiguous = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    path.parent.mkdir(parents=True, exist_ok=True)
    # Not `save_file`: only its owner can read the file, and a full disk's error loses its number.
    with _ONE_FILE_AT_A_TIME:
        write_atomically(path, safetensors.numpy.save(contiguous, dict(metadata)), sync=sync)
