from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def real_data():
    folder = Path(__file__).parents[3] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip(f"the public photographs and sheets are not at {folder}")
    return folder


@pytest.fixture
def images(tmp_path):
    """A folder for a test's photographs. Its site is written beside it."""
    (tmp_path / "photographs").mkdir()
    return tmp_path / "photographs"
