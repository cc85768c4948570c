import itertools

import pytest
from click.testing import CliRunner
from PIL import Image

from ocufed.cli.main import main
from site_data_prep.site import MANIFEST_FILE, Preprocessing, SiteInfo, write_info
from site_data_prep.tables import write_csv


@pytest.fixture
def invoke():
    return lambda *arguments: CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)


@pytest.fixture
def make_site(tmp_path):
    """Writes a site with a blank image and a patient for each row of `columns`, and returns its folder."""
    numbers = itertools.count()

    def write(columns, images="fundus", method="otsu", scale=None):
        folder = tmp_path / f"made-{next(numbers)}"
        folder.mkdir()
        names = [f"{i}.jpg" for i in range(len(columns))]
        for name in names:
            Image.new("RGB", (8, 8)).save(folder / name)
        write_csv(folder / MANIFEST_FILE, columns.assign(image=names, source=names, patient=names))
        preprocessing = Preprocessing(images=images, method=method, size=900)
        facts = {"grading_scale": scale, "has_patient_ids": True, "kept": len(names), "excluded": {}}
        write_info(folder, SiteInfo(preprocessing=preprocessing, **facts))
        return folder

    return write
