"""Photographs that lie in two folders on one machine: a site and a public set, or two simulated sites."""

from collections import Counter
from collections.abc import Mapping
from itertools import permutations
from pathlib import Path

import numpy as np

from ocufed.study.privacy import public_sets_of_heads
from ocufed.study.records import public_set_name
from ocufed.study.schema import Study
from site_data_prep.crops.crop import resize
from site_data_prep.duplicates import copy_sets, fingerprint
from site_data_prep.errors import PrepError
from site_data_prep.formats.decoding import decode
from site_data_prep.journal import stored_fingerprints
from site_data_prep.site import read_site

_SIDE = 64


def count_shared(folders: Mapping[str, Path], fundus: bool) -> Counter[tuple[str, str]]:
    """Count, by (site, other), the site's photographs that the other has too, under any name and size."""
    shared: Counter[tuple[str, str]] = Counter()
    for copies in copies_among(folders, fundus):
        here = Counter(site for site, _ in copies)
        shared.update({(site, other): here[site] for site, other in permutations(here, 2)})
    return shared


def rows_that_train_elsewhere(
    study: Study, folders: Mapping[str, Path], public: Mapping[str, Path]
) -> dict[str, list[int]]:
    """Return, by site, the rows whose photographs lie at another training site too, or in a public set."""
    wanted = {arm.pretrain.public.name for arm in study.arms.values() if arm.pretrain and arm.pretrain.public}
    wanted.update(public_sets_of_heads(study))
    sets = {public_set_name(name): folder for name, folder in public.items() if name in wanted}
    rows: dict[str, list[int]] = {}
    if not study.trained_arms or len(folders) + len(sets) < 2:
        return rows
    for copies in copies_among({**folders, **sets}, study.task.images == "fundus"):
        training = {site for site, _ in copies if site not in study.external}
        for site, row in copies:
            if site in folders and training - {site}:
                rows.setdefault(site, []).append(row)
    return rows


def copies_among(folders: Mapping[str, Path], fundus: bool) -> list[list[tuple[str, int]]]:
    """Return each set of identical photographs, as pairs of a site and a row of its manifest."""
    sites = {name: read_site(folder) for name, folder in folders.items()}
    stored = {name: stored_fingerprints(folders[name]) for name in sites}
    if all(stored[name].keys() >= set(manifest["source"]) for name, (_, manifest) in sites.items()):
        prints = [stored[name][source] for name in sites for source in sites[name][1]["source"]]
    else:
        # The sites that `partition` makes have no journal, and the two kinds of print do not compare.
        side = min(_SIDE, *(info.preprocessing.size for info, _ in sites.values()))
        prints = [
            print_of_crop(folders[name] / image, side) for name in sites for image in sites[name][1]["image"]
        ]
    places = [(name, row) for name, (_, manifest) in sites.items() for row in range(len(manifest))]
    return [[places[position] for position in copies] for copies in copy_sets(prints, fundus)]


def print_of_crop(path: Path, side: int = _SIDE) -> np.ndarray:
    """Return the fingerprint of a prepared image, from a copy of `side` pixels."""
    try:
        pixels = decode(path, 2 * side).pixels
    except PrepError:
        # Another check names the images that cannot be read. A blank matches nothing.
        pixels = np.zeros((side, side, 3), np.uint8)
    return fingerprint(resize(pixels, side, side))
