import re
import shutil

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image

from ocufed.inference.site_page import Entry, draw_reconstructions, write_site_page
from ocufed.models.model_file import load_model
from ocufed.models.networks import build_network
from ocufed.recipe import ModelSettings

MARKUP = "<script>document.title='x'</script>"


@pytest.fixture
def table(photographs):
    ill = np.array([0.99, 0.6, 0.98, 0.97, 0.96, 0.1, 0.75, 0.2])
    return pd.DataFrame(
        {
            "image": str(photographs / "a.jpg"),
            "source": [f"{MARKUP}eye{i}.jpg" for i in range(8)],
            "patient": [f"person{i}" for i in range(8)],
            "target": [0, 1, 0, 0, 0, 0, 1, 0],
            "label": ["1", "3", "0", "0", "0", "0", "4", "0"],
            "p_0": 1 - ill,
            "p_1": ill,
        }
    )


def entry(path, table):
    members, info = load_model(path)
    return Entry(members.copy, info, {"": table})


def test_the_worst_errors_of_each_class_are_shown_as_text(model_file, table, tmp_path):
    out = tmp_path / "site" / "page.html"
    write_site_page(out, [entry(model_file(threshold=0.7, data_note=MARKUP), table)], [], "north")
    page = out.read_text()
    assert "Wrong on 5 of 8" in page and "Grad-CAM" in page
    assert re.findall(r"person\d", page) == ["person0", "person1", "person2", "person3"]
    assert "<script>" not in page and "&lt;script&gt;" in page
    assert re.findall(r'src="([^;]*)', page) == ["data:image/jpeg"] * 4


def test_a_doctor_can_look_up_every_error(model_file, table, tmp_path):
    out = tmp_path / "errors.html"
    write_site_page(out, [entry(model_file(threshold=0.7), table)], [], site="north")
    text = " ".join(re.sub("<[^>]*>", "", out.read_text()).split())
    assert "Errors and attention at north" in text
    assert "Labelled grade 3 (ill), predicted healthy. Score 0.600, below the threshold of 0.7." in text
    assert "Labelled grade 1 (healthy), predicted ill. Score 0.990, at or above the threshold of 0.7." in text
    assert "errors.csv lists 1 more" in text
    listed = pd.read_csv(tmp_path / "errors.csv")
    assert listed["patient"].tolist() == [f"person{i}" for i in range(5)]
    assert listed.iloc[4][["label", "prediction", "score", "threshold"]].tolist() == [0, "ill", 0.96, 0.7]


def test_classes_are_named_as_a_reader_would_write_them(model_file, table, tmp_path):
    members, info = load_model(model_file(threshold=0.7))
    info = info.with_finding("", classes=("non_referable", "referable"))
    table.loc[0, "label"] = "non_referable"
    write_site_page(tmp_path / "errors.html", [Entry(members.copy, info, {"": table})], [], site="north")
    text = " ".join(re.sub("<[^>]*>", "", (tmp_path / "errors.html").read_text()).split())
    assert "Labelled non-referable, predicted referable" in text and "predicted non-referable" in text
    assert "non_referable" not in text


def test_no_errors_no_images_and_no_models_each_make_a_page(model_file, table, tmp_path):
    out = tmp_path / "page.html"
    write_site_page(out, [entry(model_file(), table[5:]), entry(model_file(), table[:0])], [], "north")
    assert re.findall(r"Wrong on \d of \d", out.read_text()) == ["Wrong on 0 of 3", "Wrong on 0 of 0"]
    write_site_page(out, [], [], "north")
    assert "No model was tested" in out.read_text()


def test_reconstructions_show_whole_masked_and_rebuilt_and_leave_training_as_it_was(tmp_path):
    network = build_network(ModelSettings(name="tiny_vit", size=32, pretrained=False), "mae", 2)
    images = np.random.default_rng(0).integers(0, 100, (2, 32, 32, 3), np.uint8)
    state = torch.get_rng_state()
    draw_reconstructions(network, images, 0.75, tmp_path / "mae.png")
    assert network.training and torch.equal(torch.get_rng_state(), state)
    tiles = np.asarray(Image.open(tmp_path / "mae.png")).reshape(3, 36, 2, 36, 3)[:, 2:-2, :, 2:-2]
    whole, masked, rebuilt = tiles.transpose(0, 2, 1, 3, 4)
    assert np.array_equal(whole, images)
    hidden = masked == 128
    assert hidden.mean() == 0.75
    assert np.array_equal(rebuilt[~hidden], images[~hidden]) and (rebuilt != images)[hidden].mean() > 0.9


@pytest.mark.browser
def test_the_page_loads_offline_and_fits_a_phone(model_file, table, tmp_path):
    playwright = pytest.importorskip("playwright.sync_api")
    out, picture = tmp_path / "page.html", tmp_path / "mae.png"
    Image.new("RGB", (900, 600)).save(picture)
    write_site_page(
        out, [entry(model_file(), table), entry(model_file("tiny_vit"), table)], [picture], "north"
    )
    with playwright.sync_playwright() as driver:
        try:
            browser = driver.chromium.launch(executable_path=shutil.which("chromium"))
        except playwright.Error:
            pytest.skip("Chromium is not installed")
        page = browser.new_page(viewport={"width": 360, "height": 700})
        requests = []
        page.on("request", lambda request: requests.append(request.url))
        page.goto(out.as_uri())
        assert page.evaluate("[...document.images].map(image => image.naturalWidth)") == [768] * 8 + [900]
        assert page.evaluate("document.documentElement.scrollWidth") <= 360
        assert [url for url in requests if not url.startswith("data:")] == [out.as_uri()]
        assert f"{MARKUP}eye0.jpg" in page.inner_text("body")

        # Chromium breaks columns as it breaks pages. These have the size of A4 within its margins.
        page.set_viewport_size({"width": 700, "height": 1030})
        page.emulate_media(media="print")
        page.evaluate(
            "document.body.style = 'columns: 700px; gap: 0; column-fill: auto; padding: 0; height: 1030px'"
        )
        sheets = page.eval_on_selector_all(
            "section",
            "all => all.map(s => [...s.querySelectorAll('h2, img')]"
            ".map(e => Math.round(e.getBoundingClientRect().x / 700 - 0.25)))",
        )
        assert [len(set(each)) for each in sheets] == [1, 1, 1] and sheets[0][0] < sheets[-1][0]
