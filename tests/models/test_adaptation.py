import subprocess
import sys

import numpy as np
import pytest
import torch
from scipy.special import expit
from scipy.stats import norm
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

from ocufed import predict
from ocufed.inference.export import model_card
from ocufed.inference.refitting import (
    Labels,
    Refitter,
    calibrate,
    logits_of,
    patients_needed,
    probabilities_of,
    threshold_for,
)
from ocufed.models.model_file import FeatureSpread, load_model, save_model
from site_data_prep.site import Preprocessing
from small_sites import make_site

MODEL = {
    "classes": ("non_referable", "referable"),
    "preprocessing": Preprocessing(images="fundus", method="none", size=32),
}


def clinic(patients, width, signal, seed=0):
    """Two eyes a patient. Disease moves the first five features, whose scales differ."""
    random = np.random.default_rng(seed)
    target = np.repeat(np.arange(patients) % 3 == 0, 2).astype(int)
    features = random.normal(size=(2 * patients, width))
    features[:, :5] += signal * target[:, None]
    return (features * np.linspace(1, 3, width) + 4)[None], Labels(target, np.arange(2 * patients) // 2, (1,))


def head(weight, bias=0.0):
    return np.array([[np.zeros(len(weight) + 1), [*weight, bias]]])


def score(heads, features):
    return probabilities_of(logits_of(heads, features))[:, 1]


@pytest.mark.parametrize("width", [20, 140])
def test_from_a_blank_head_the_refit_is_scikit_learns_logistic_regression(width):
    features, labels = clinic(40, width, 1.5)
    adapted = Refitter(head(np.zeros(width)), features, labels, 0.9).adapt()
    spread = features[0].std(axis=0)
    standard = (features[0] - features[0].mean(axis=0)) / spread
    expected = LogisticRegression(C=7 / width, tol=1e-8).fit(standard, labels.target).coef_[0]
    found = (adapted.heads[0, 1] - adapted.heads[0, 0])[:-1] * spread
    assert adapted.refitted and np.corrcoef(found, expected)[0, 1] > 0.9999


def test_a_confidently_wrong_head_is_mended_and_a_perfect_one_is_kept():
    (features, labels), (new, truth) = clinic(60, 20, 1.5), clinic(500, 20, 1.5, seed=1)
    adapted = Refitter(head(-10 * np.eye(20)[0]), features, labels, 0.8).adapt()
    found = score(adapted.heads, new)
    assert adapted.refitted and roc_auc_score(truth.target, found) > 0.95
    assert (found[truth.truth] >= adapted.threshold).mean() == pytest.approx(0.8, abs=0.12)
    assert found.mean() == pytest.approx(1 / 3, abs=0.05)

    features, labels = clinic(30, 20, 9)
    given = head(np.eye(20)[0], -9)
    kept = Refitter(given, features, labels, 0.9).adapt()
    assert not kept.refitted
    assert kept.heads[..., :-1] == pytest.approx(kept.heads[0, 1, 0] * given[..., :-1])


def test_cross_validation_keeps_a_patients_eyes_together_and_finds_nothing_in_noise():
    features, labels = clinic(90, 200, 0)
    features[:, 1::2] = features[:, ::2]
    probabilities, _ = Refitter(head(np.zeros(200)), features, labels, 0.9).cross_validate()
    assert roc_auc_score(labels.target, probabilities[:, 1]) < 0.65


def test_the_fewest_patients_suffice_also_with_an_eye_on_each_side():
    for target in ([0, 1] * 3, [0, 1, 1, 1, 1, 1] + [0, 0] * 9):
        labels = Labels(np.array(target), np.arange(len(target)) // 2, (1,))
        features = np.random.default_rng(0).normal(size=(1, len(target), 4))
        assert labels.suffice() and not labels[labels.patient > 0].suffice()
        assert np.isfinite(Refitter(head(np.ones(4)), features, labels, 0.9).cross_validate()[0]).all()


def test_calibration_finds_the_true_slope_and_offset():
    random = np.random.default_rng(0)
    odds = random.normal(0, 4, 5000)
    target = (random.random(5000) < expit(0.5 * odds - 1)).astype(int)
    slope, offsets = calibrate(np.column_stack([0 * odds, odds])[None], target)
    assert (slope, offsets[1] - offsets[0]) == pytest.approx((0.5, -1), abs=0.08)


@pytest.mark.parametrize("diseased", [4, 15, 40])
def test_the_threshold_gives_the_target_on_average(diseased):
    samples = expit(np.random.default_rng(0).normal(size=(600, diseased)))
    thresholds = np.array([threshold_for(each, 0.9) for each in samples])
    assert norm.sf(np.log(thresholds / (1 - thresholds))).mean() == pytest.approx(0.9, abs=0.025)


def test_patients_needed():
    # 1.96^2 x 0.9 x 0.1 / 0.05^2 = 138.3, and 0.99^299 < 0.05 < 0.99^298.
    assert (patients_needed(0.9), patients_needed(0.99)) == (139, 299)


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"seeds": (0, 1)},
        {"name": "tiny_vit", "layers": (2, 4)},
        {"classes": tuple(f"grade_{g}" for g in range(5)), "positive": (2, 3, 4)},
    ],
)
def test_adapting_changes_the_head_alone_and_predict_meets_the_target(
    changes, all_sites, model_file, tmp_path, invoke
):
    site, path, out = all_sites["south"], model_file(**MODEL | changes), tmp_path / "new/ours.safetensors"
    files = set(site.rglob("*"))
    result = invoke("adapt", path, site, "--out", out, "--sensitivity", 0.8, "--name", "east")
    # The site records the new model, and nothing else in it changes.
    added = {(path.parent.name, path.suffix) for path in set(site.rglob("*")) ^ files if path.is_file()}
    assert result.exit_code == 0 and added == {("uses", ".json"), ("uses", ".seen")}
    assert "48 labelled photographs of 24 patients" in result.output
    assert "rests on 12 diseased patients. 234 more" in result.output
    (before, _), (after, info) = load_model(path), load_model(out)
    for old, new in zip(before, after, strict=True):
        assert {key for key in old if not torch.equal(old[key], new[key])} == {"head.weight", "head.bias"}
    assert info.trained_at == ("north", "south", "east")

    old, new = (predict(each, site.with_name("photographs")) for each in (path, out))
    ill = new["image"].str.extract(r"file-(\d+)")[0].astype(int) % 2 == 1
    assert f"AUC           {roc_auc_score(ill, old['score']):.3f} (" in result.output
    assert roc_auc_score(ill, new["score"]) >= roc_auc_score(ill, old["score"])
    assert (
        (new["score"][ill] >= info.finding.threshold).mean()
        >= 0.8
        > (new["score"][~ill] >= info.finding.threshold).mean()
    )
    card = model_card(out, info, 1, out, 0.0)
    assert "24 patients of east, for a sensitivity of 0.8" in card and "| east | 48 | " in card


@pytest.mark.parametrize(("old", "is_kept"), [(2.0, True), (7.0, False)])
def test_at_a_low_prevalence_a_threshold_moves_only_if_it_misses_the_target(
    old, is_kept, model_file, tmp_path, invoke, monkeypatch
):
    """Three of 150 are ill, with log odds of 2.2, 3.5 and 6. A threshold from them alone is far too low."""
    site, out = make_site(tmp_path / "rare", [2] * 3 + [0] * 147, seed=9), tmp_path / "new.safetensors"
    members, info = load_model(
        model_file(**MODEL, threshold=expit(old), operating_point="sensitivity", target=0.9)
    )
    members[0]["head.weight"].zero_()[1, 0], members[0]["head.bias"][:] = 1, 0
    save_model(path := tmp_path / "old.safetensors", members, info)

    def features(ensemble, info, rows, progress):
        found = np.zeros((1, len(rows), members[0]["head.weight"].shape[1]))
        found[0, :, 0] = np.random.default_rng(0).normal(size=len(rows))
        found[0, rows["target"] == 1, 0] = 2.2, 3.5, 6
        return found

    monkeypatch.setattr("ocufed.inference.adaptation._features", features)
    result = invoke("adapt", path, site, "--out", out)
    (after,), new = load_model(out)
    assert ("were kept: adapting would clearly" in result.output) == is_kept
    assert (
        (new.finding.threshold == info.finding.threshold)
        == torch.equal(after["head.bias"], torch.zeros(2))
        == is_kept
    )


def test_the_models_own_column_and_words_are_read(model_file, tmp_path, invoke):
    site = make_site(tmp_path / "own", [0] * 12, more={"glaucoma": ["no", "yes", "maybe"] * 4})
    changes = {"classes": ("no", "maybe", "yes"), "positive": (), "label_column": "glaucoma"}
    result = invoke("adapt", model_file(**MODEL | changes), site, "--out", tmp_path / "new.safetensors")
    assert result.exit_code == 0 and "12 patients" in result.output and "Sensitivity" not in result.output
    assert load_model(tmp_path / "new.safetensors")[1].finding.threshold is None


def test_without_labels_it_reports_the_shift_and_writes_nothing(model_file, tmp_path, invoke):
    site, out = make_site(tmp_path / "bare", [""] * 4), tmp_path / "new.safetensors"
    state = load_model(model_file())[0][0]
    width, (low, high) = state["head.weight"].shape[1], state["head.bias"]
    training = FeatureSpread(mean=[0] * width, sd=[1e-4] * width)
    result = invoke("adapt", model_file(**MODEL, training_features=training), site)
    assert result.exit_code == 0 and "100% of 4 lie beyond" in result.output
    assert f"and {high - low:.2f} in the training data" in result.output
    result = invoke("adapt", model_file(**MODEL), site, "--out", out)
    assert "no distance from them is known" in result.output and "No model was written" in result.output
    assert result.exit_code == 1 and not out.exists()


def test_an_adapted_model_does_not_call_its_own_site_far(all_sites, model_file, tmp_path, invoke):
    site, out = all_sites["coast"], tmp_path / "new.safetensors"
    width = load_model(model_file())[0][0]["head.weight"].shape[1]
    path = model_file(**MODEL, training_features=FeatureSpread(mean=[9] * width, sd=[1] * width))
    assert invoke("adapt", path, site, "--out", out).exit_code == 0
    before, after = (predict(each, site.with_name("photographs"))["caution"] for each in (path, out))
    assert before.str.contains("Far from").all() and not after.str.contains("Far from").any()


def test_mistakes_are_refused(all_sites, model_file, tmp_path, invoke):
    coast, out = all_sites["coast"], tmp_path / "new.safetensors"
    yes_or_no = make_site(tmp_path / "flags", [0, 2] * 4, more={"cataract": [0, 1] * 4})
    for changes, site, options, words in [
        ({}, make_site(tmp_path / "few", [0] * 6 + [3, 3]), [], "6 non_referable, 2 referable"),
        ({}, make_site(tmp_path / "healthy", [0, 1, 0, 1], grading_scale="icdr"), [], "0 referable"),
        ({"classes": ("healthy", "ill")}, coast, [], "does not know (0, 2)"),
        ({"label_column": "glaucoma"}, coast, [], "no column 'glaucoma'"),
        ({"label_column": "cataract"}, yes_or_no, [], "does not record as retinopathy grades"),
        ({"preprocessing": Preprocessing(images="fundus", method="otsu")}, coast, [], "with method none"),
        ({}, make_site(tmp_path / "small", [0, 2] * 4, size=16), [], "again with --size 32"),
        ({}, coast.with_name("photographs"), [], "not a site folder"),
        ({}, coast, ["--sensitivity", 90], "between 0 and 1"),
        ({}, coast, ["--out", coast / "site.json"], "exists already"),
    ]:
        result = invoke("adapt", model_file(**MODEL | changes), site, "--out", out, *options)
        assert result.exit_code == 1 and words in result.output and not out.exists()


WITHOUT_UNIX = """
import os, sys
# As on Windows, where MONAI finds the user by it.
os.environ["USERNAME"] = "nurse"
# These take another path on Windows.
import subprocess, timm, torch
for module in "fcntl resource pwd grp termios tty pty syslog crypt nvflare".split():
    sys.modules[module] = None
from ocufed.cli.main import main
model, site, photographs = sys.argv[1:]
main(["adapt", model, site, "--out", "new"], standalone_mode=False)
screening = ["--patients", "b.csv", "--name-pattern", "*-file-{patient}-*"]
main(["predict", "new", photographs, "--out", "a.csv", *screening], standalone_mode=False)
"""


def test_adapting_and_screening_need_nothing_of_unix(all_sites, model_file, tmp_path):
    paths = [model_file(**MODEL), all_sites["coast"], all_sites["coast"].with_name("photographs")]
    subprocess.run([sys.executable, "-c", WITHOUT_UNIX, *paths], cwd=tmp_path, check=True)
    assert len((tmp_path / "b.csv").read_text().splitlines()) == 21
