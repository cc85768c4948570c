"""Photographs that lie at two sites. Only a simulation, which has every site's folder, can look for them."""

from collections import Counter
from collections.abc import Mapping
from itertools import permutations
from pathlib import Path

import numpy as np

from site_data_prep.crops.crop import resize
from site_data_prep.duplicates import copy_sets, fingerprint
from site_data_prep.errors import PrepError
from site_data_prep.formats.decoding import decode
from site_data_prep.journal import stored_fingerprints
from site_data_prep.site import read_site

_SIDE = 64


def count_shared(folders: Mapping[str, Path], fundus: bool) -> Counter[tuple[str, str]]:
    """Count, by (site, other), the site's photographs that the other has too, under any name and size."""
    sites = {name: read_site(folder) for name, folder in folders.items()}
    stored = {name: stored_fingerprints(folders[name]) for name in sites}
    if all(stored[name].keys() >= set(manifest["source"]) for name, (_, manifest) in sites.items()):
        prints = [stored[name][source] for name in sites for source in sites[name][1]["source"]]
    else:
        # The sites that `partition` makes have no journal, and the two kinds of print do not compare.
        side = min(_SIDE, *(info.preprocessing.size for info, _ in sites.values()))
        prints = [_print(folders[name] / image, side) for name in sites for image in sites[name][1]["image"]]
    site_of = [name for name, (_, manifest) in sites.items() for _ in range(len(manifest))]
    shared: Counter[tuple[str, str]] = Counter()
    for copies in copy_sets(prints, fundus):
        here = Counter(site_of[position] for position in copies)
        shared.update({(site, other): here[site] for site, other in permutations(here, 2)})
    return shared


def _print(path: Path, side: int) -> np.ndarray:
    try:
        pixels = decode(path, 2 * side).pixels
    except PrepError:
        # Another check names the images that cannot be read. A blank matches nothing.
        pixels = np.zeros((side, side, 3), np.uint8)
    return fingerprint(resize(pixels, side, side))
