import itertools

import pytest
import torch

from in_process import Federation
from small_sites import make_site

torch.set_num_threads(1)


@pytest.fixture(scope="session")
def all_sites(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sites")
    return {
        "north": make_site(folder / "north", [0, 2, 1, 3, 0] * 11 + [""] * 5, seed=1),
        "south": make_site(folder / "south", [0, 4] * 12, seed=2, eyes=2),
        "coast": make_site(folder / "coast", [0, 2] * 10, seed=3),
    }


@pytest.fixture(scope="session")
def two_sites(all_sites):
    return {name: all_sites[name] for name in ("north", "south")}


@pytest.fixture
def federation(tmp_path, two_sites):
    """Makes a new in-process federation at each call."""
    numbers = itertools.count()
    return lambda sites=two_sites, **options: Federation(tmp_path / f"kits-{next(numbers)}", sites, **options)
