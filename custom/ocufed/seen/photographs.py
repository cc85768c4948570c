"""Knowing a photograph again by its content, after it was renamed, copied or prepared in another way."""

import hashlib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from ocufed.data.overlap import print_of_crop
from site_data_prep.digests import digest, exact_digest
from site_data_prep.journal import stored_fingerprints, stored_marks
from site_data_prep.withdrawn import likeness

_DIGITS = 20
# Of a likeness's 192 bits. It is stricter than a withdrawal's, which also has the file's name to go by.
_MOST_BITS_APART = {"fundus": 26, "face": 12}
# Drawings from one template all resemble each other. A copy is nearer to its original by this many bits
# than to any other patient's photograph.
_MARGIN = 20
_BLOCK = 512


class Trace(NamedTuple):
    """What a site keeps of one photograph. The picture cannot be rebuilt from it."""

    patient: str
    """A digest of the patient's id or, where there is none, of the name that stands in for it."""
    has_id: bool
    digests: tuple[str, ...]
    """Of the crop's name, of the crop's bytes and of the original file, as far as they are known."""
    likeness: str = ""
    """A perceptual hash, by which the picture is known if it was resized or saved again."""


def traces_of(folder: Path, manifest: pd.DataFrame) -> list[Trace]:
    """Return the trace of each row of a site's manifest."""
    prints, marks, sources = stored_fingerprints(folder), stored_marks(folder), set(manifest["source"])
    traces = []
    for image, source, patient in manifest[["image", "source", "patient"]].to_numpy():
        digests = [name_digest(image), *([marks[source]] if marks.get(source) else [])]
        with suppress(OSError):
            digests.append(hashlib.sha256((folder / image).read_bytes()).hexdigest()[:_DIGITS])
        # The sites that `partition` makes have no journal.
        print_ = prints[source] if source in prints else print_of_crop(folder / image)
        has_id = patient not in sources
        key = digest(patient) if has_id else exact_digest(patient)
        traces.append(Trace(key, has_id, tuple(digests), likeness(print_) if print_.any() else ""))
    return traces


def name_digest(image: str) -> str:
    """Return a digest of a crop's name, which is itself a hash of the crop and of its source's name."""
    return exact_digest(Path(image).name)[:_DIGITS]


def same_photographs(today: Sequence[Trace], earlier: Sequence[Trace], kind: str) -> set[tuple[int, int]]:
    """Return the pairs of positions, today's and the earlier, that hold one photograph.

    `kind` is `fundus` or `face`.
    """
    places: dict[str, list[int]] = {}
    for position, trace in enumerate(earlier):
        for each in trace.digests:
            places.setdefault(each, []).append(position)
    pairs = {
        (row, position)
        for row, trace in enumerate(today)
        for each in trace.digests
        for position in places.get(each, ())
    }
    found = {row for row, _ in pairs}
    others = [row for row, trace in enumerate(today) if trace.likeness and row not in found]
    return pairs | set(_look_alikes(today, others, earlier, _MOST_BITS_APART[kind]))


def _look_alikes(
    today: Sequence[Trace], rows: list[int], earlier: Sequence[Trace], most_bits: int
) -> Iterator[tuple[int, int]]:
    """Yield each of `rows` with the earlier photograph of which it is a copy, if there is one."""
    positions = [position for position, trace in enumerate(earlier) if trace.likeness]
    if not positions:
        return
    signs = _signs([earlier[position] for position in positions])
    patient, bits = pd.factorize(np.array([earlier[each].patient for each in positions]))[0], signs.shape[1]
    for start in range(0, len(rows), _BLOCK):
        block = rows[start : start + _BLOCK]
        apart = (bits - _signs([today[row] for row in block]) @ signs.T) / 2
        nearest, least = apart.argmin(axis=1), apart.min(axis=1)
        runner_up = np.where(patient == patient[nearest, None], bits, apart).min(axis=1)
        for each in np.flatnonzero((least <= most_bits) & (runner_up - least >= _MARGIN)):
            yield block[each], positions[nearest[each]]


def _signs(traces: Sequence[Trace]) -> np.ndarray:
    """Return the likenesses as rows of 1 and -1."""
    packed = np.array([np.frombuffer(bytes.fromhex(trace.likeness), np.uint8) for trace in traces])
    return np.unpackbits(packed, axis=1).astype(np.float32) * 2 - 1
