"""Finding photographs that are the same picture, though saved again or resized.

Perceptual hashes fail here: at their resolution every fundus is an orange disc with one bright spot.
What tells eyes apart is the pattern of their vessels, so that is what is compared.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import cv2
import numpy as np

from site_data_prep.crops.crop import Box, ellipse_mask, resize

_SIDE = 64
SKETCH_LENGTH = 192
# The rim is alike in all photographs, and is where two crops of one photograph differ most.
_INNER = ellipse_mask((_SIDE, _SIDE), Box(0, 0, _SIDE, _SIDE), 0.88) > 0
_WEIGHT = _INNER.astype(np.float32)
_BLURS = [(sigma, cv2.GaussianBlur(_WEIGHT, (0, 0), sigma) + 1e-6) for sigma in (0.8, 1.8)]
# A random projection keeps correlations, to within about 0.03 near the threshold.
_PROJECTION = np.random.default_rng(0).standard_normal((_INNER.sum(), SKETCH_LENGTH), np.float32)

# Correlations of detail. Different eyes reached 0.70 among the 3,727 public photographs tried.
_CANDIDATE = 0.66
_ALIKE = 0.76
# Grey levels by which a copy may differ from its original: on average, and at the worst spot.
_MEAN_DIFFERENCE = 3
_SPOT_DIFFERENCE = 14
# Bounds the work when thousands of pictures are alike, as drawings from one template are.
_MOST_CANDIDATES = 16
_BLOCK = 1024


class Match(NamedTuple):
    """Two positions, `earlier` < `later`. Not `identical` means another shot of what may be the same eye."""

    earlier: int
    later: int
    identical: bool


class Sets:
    """Union-find over positions. A set is known by its first member."""

    def __init__(self, count: int) -> None:
        self._parent = list(range(count))

    def first(self, member: int) -> int:
        while self._parent[member] != member:
            self._parent[member] = self._parent[self._parent[member]]
            member = self._parent[member]
        return member

    def join(self, one: int, other: int) -> None:
        low, high = sorted((self.first(one), self.first(other)))
        self._parent[high] = low

    def of_several(self) -> list[list[int]]:
        """The sets that have more than one member."""
        members = defaultdict(list)
        for member in range(len(self._parent)):
            members[self.first(member)].append(member)
        return [each for each in members.values() if len(each) > 1]


def fingerprint(pixels: np.ndarray) -> np.ndarray:
    """Return a 64 x 64 grey copy of an RGB picture."""
    return resize(resize(cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY), 4 * _SIDE, 4 * _SIDE), _SIDE, _SIDE)


def _detail(print_: np.ndarray) -> np.ndarray:
    """Return the band of frequencies that holds the vessels, as a unit vector."""
    inner = print_.reshape(_SIDE, _SIDE) * _WEIGHT
    fine, coarse = (cv2.GaussianBlur(inner, (0, 0), sigma) / weight for sigma, weight in _BLURS)
    band = (fine - coarse)[_INNER]
    # Without squashing, the optic disc would outweigh all the vessels.
    band = np.tanh(band / (2 * np.abs(band).mean() + 0.05))
    return band / max(np.linalg.norm(band), 1e-6)


def sketch(print_: np.ndarray) -> np.ndarray:
    """Return a short unit vector whose products with others approximate the correlation of detail."""
    projected = np.einsum("i,ij", _detail(print_), _PROJECTION)
    return projected / max(np.linalg.norm(projected), 1e-6)


def sketches_of(count: int, fingerprint_at: Callable[[int], np.ndarray]) -> np.ndarray:
    """Return the sketches of so many pictures, (count, SKETCH_LENGTH)."""
    sketches = np.empty((count, SKETCH_LENGTH), np.float32)
    for position in range(count):
        sketches[position] = sketch(fingerprint_at(position))
    return sketches


def _same_pixels(first: np.ndarray, second: np.ndarray, fundus: bool) -> bool:
    first, second = first.reshape(_SIDE, _SIDE), second.reshape(_SIDE, _SIDE)
    if cv2.absdiff(first, second)[_INNER].mean() > _MEAN_DIFFERENCE:
        return False
    # Two crops of one fundus may be shifted a little. Comparing with a pixel's neighbours forgives that,
    # but not a lesion that only one of them has.
    near = np.ones((3, 3) if fundus else (1, 1), np.uint8)
    return all(
        cv2.max(cv2.subtract(a, cv2.dilate(b, near)), cv2.subtract(cv2.erode(b, near), a))[_INNER].max()
        <= _SPOT_DIFFERENCE
        for a, b in ((first, second), (second, first))
    )


def find_matches(
    sketches: np.ndarray, fingerprint_at: Callable[[int], np.ndarray], fundus: bool
) -> Iterator[Match]:
    """Yield enough matches to connect each set of copies. Fingerprints are fetched only for likely pairs."""
    copy_of = list(range(len(sketches)))
    for later, candidates in _candidates(sketches):
        print_ = fingerprint_at(later)
        detail = _detail(print_)
        joined: set[int] = set()
        for earlier in candidates:
            if copy_of[earlier] in joined:
                continue
            other = fingerprint_at(earlier)
            if detail @ _detail(other) < _ALIKE:
                continue
            identical = _same_pixels(print_, other, fundus)
            if identical:
                copy_of[later] = copy_of[earlier]
                joined.add(copy_of[earlier])
            # Portraits of different people, posed alike, also correlate.
            if identical or fundus:
                yield Match(earlier, later, identical)


def find_turned_copies(
    count: int, fingerprint_at: Callable[[int], np.ndarray], fundus: bool
) -> Iterator[tuple[int, int]]:
    """Yield pairs of positions whose pictures are identical once mirrored or turned by right angles."""

    def upright_at(position: int) -> np.ndarray:
        return _in_standard_pose(fingerprint_at(position))

    for match in find_matches(sketches_of(count, upright_at), upright_at, fundus):
        if match.identical:
            yield match.earlier, match.later


def _in_standard_pose(print_: np.ndarray) -> np.ndarray:
    """Return the one of a picture's eight poses whose centre of brightness is most to the right and down."""
    picture = print_.reshape(_SIDE, _SIDE)
    inner, offsets = picture * _WEIGHT, np.arange(_SIDE) - (_SIDE - 1) / 2
    inner = (inner - inner.sum() / _WEIGHT.sum()) * _WEIGHT
    across, down = inner.sum(axis=0) @ offsets, inner.sum(axis=1) @ offsets
    picture = picture[:: -1 if down < 0 else 1, :: -1 if across < 0 else 1]
    return np.ascontiguousarray(picture.T if abs(down) > abs(across) else picture)


def copy_sets(prints: Sequence[np.ndarray], fundus: bool) -> list[list[int]]:
    """Return the positions in each set of identical pictures."""
    sets = Sets(len(prints))
    for match in find_matches(sketches_of(len(prints), prints.__getitem__), prints.__getitem__, fundus):
        if match.identical:
            sets.join(match.earlier, match.later)
    return sets.of_several()


def _candidates(sketches: np.ndarray) -> Iterator[tuple[int, list[int]]]:
    """Yield each picture with the earlier ones whose sketches are nearest. Blocks bound the memory."""
    for start in range(0, len(sketches), _BLOCK):
        nearest: dict[int, list[tuple[float, int]]] = {}
        for other in range(0, start + 1, _BLOCK):
            scores = sketches[start : start + _BLOCK] @ sketches[other : other + _BLOCK].T
            if other == start:
                scores = np.tril(scores, -1)
            for row in np.flatnonzero(scores.max(axis=1) > _CANDIDATE).tolist():
                columns = np.flatnonzero(scores[row] > _CANDIDATE)
                columns = columns[np.argsort(-scores[row, columns], kind="stable")[:_MOST_CANDIDATES]]
                found = zip((-scores[row, columns]).tolist(), (columns + other).tolist(), strict=True)
                nearest[row] = sorted([*nearest.get(row, []), *found])[:_MOST_CANDIDATES]
        for row in sorted(nearest):
            yield start + row, [earlier for _, earlier in nearest[row]]
