"""The two baselines and the rule that calls a shortcut, on synthetic traits and drawings."""

import cv2
import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import Ridge
from sklearn.metrics import roc_auc_score

from evaluation.synthetic_scores import make_study, run_exchanges, scores_from
from ocufed.data.folds import split_patients
from ocufed.evaluation.baselines import baselines_of
from ocufed.evaluation.estimates import Note
from ocufed.evaluation.photography import measure, measured_traits
from ocufed.evaluation.scores import SiteScores
from ocufed.evaluation.traits import sheet_traits
from ocufed.study.classes import Classes

TWO = Classes(("control", "case"), {}, (1,))
COLUMNS = ("camera", "age", "sex")


def cases_of(target, patient=None):
    return pd.DataFrame({"patient": np.arange(len(target)) if patient is None else patient, "target": target})


def noise(count, rng):
    widths = {"image size": 2, "colour": 2, "brightness": 1, "sharpness": 2}
    return {trait: pd.DataFrame(rng.normal(size=(count, width))) for trait, width in widths.items()}


def retina(rng, lesions=0):
    """A disc of one colour on black, as a steady camera takes it."""
    scene = np.zeros((96, 96, 3), np.float32)
    cv2.circle(scene, (48, 48), 46, (190, 85, 35), -1)
    lit = scene[..., :1] > 0
    for place in rng.integers(22, 74, (lesions, 2)).tolist():
        cv2.circle(scene, place, 3, (240, 220, 90), -1)
    return (scene + rng.normal(0, 3, scene.shape)) * lit


def baselines_of_drawings(draw):
    rng, target = np.random.default_rng(0), np.arange(60) % 2
    images = (draw(ill, rng).clip(0, 255).astype(np.uint8) for ill in target)
    return baselines_of(measured_traits(pd.DataFrame(map(measure, images))), cases_of(target), TWO)


def test_the_auc_is_that_of_scikit_learns_ridge_within_folds_of_patients():
    rng, patient = np.random.default_rng(0), np.repeat(np.arange(100), 2)
    target, camera = patient % 2, rng.choice(["a", "b", "c"], 200)
    camera[(target == 1) & (rng.random(200) < 0.5)] = "c"
    found = baselines_of({"camera": pd.DataFrame(camera)}, cases_of(target, patient), TWO)

    terms, aucs = 2.0 * pd.get_dummies(camera), []
    for fold in range(5):
        split = split_patients({str(p): frozenset([p % 2]) for p in range(100)}, 5, fold, 0)
        tested = np.array([split[str(p)] == "test" for p in patient])
        fit = Ridge(alpha=5).fit(terms[~tested], target[~tested])
        aucs.append(roc_auc_score(target[tested], fit.predict(terms[tested]).round(9)))
    auc = found.photography.auc
    assert auc.value == pytest.approx(np.mean(aucs), abs=0.005) and auc.low < auc.value < auc.high
    assert 0.6 < auc.value < 0.8 and not found.shortcut and found.age_and_sex is None


@pytest.mark.parametrize(
    ("trait", "change"),
    [
        ("colour", lambda image: image * [1.08, 0.91, 1]),
        ("brightness", lambda image: 0.85 * image),
        ("sharpness", lambda image: cv2.GaussianBlur(image, (0, 0), 0.8)),
    ],
)
def test_each_way_of_photographing_the_cases_is_found_and_named(trait, change):
    found = baselines_of_drawings(lambda ill, rng: change(retina(rng)) if ill else retina(rng))
    assert found.shortcut == [trait] and found.photography.auc.value > 0.95


def test_lesions_are_not_taken_for_the_photography_even_where_nothing_else_varies():
    found = baselines_of_drawings(lambda ill, rng: retina(rng, lesions=6 * ill))
    assert not found.shortcut and found.photography.auc.value < 0.8


def test_the_border_is_not_measured_and_a_black_image_can_be():
    image = retina(np.random.default_rng(0)).clip(0, 255).astype(np.uint8)
    padded = np.pad(image, ((48, 48), (48, 48), (0, 0)))
    assert measure(padded) == pytest.approx(measure(image), abs=0.02)
    assert np.exp(measure(padded)["red to green"]) == pytest.approx(191 / 86, abs=0.01)
    assert np.isfinite(list(measure(np.zeros((16, 16, 3), np.uint8)).values())).all()


def test_small_clinics_with_random_labels_raise_no_alarm_and_their_intervals_hold_chance():
    rng, found = np.random.default_rng(0), []
    for cases, controls in [(5, 5), (10, 10), (12, 12), (6, 30), (15, 15)] * 8:
        target = np.repeat([1, 0], [cases, controls])
        found.append(baselines_of(noise(len(target), rng), cases_of(target), TWO))
    assert not any(each.shortcut for each in found)
    assert np.mean([each.photography.auc.low <= 0.5 <= each.photography.auc.high for each in found]) >= 0.95


def test_many_photographs_of_a_few_patients_prove_nothing():
    patient = np.repeat(np.arange(12), 20)
    traits = {"brightness": pd.DataFrame(patient % 2 + patient / 100)}
    found = baselines_of(traits, cases_of(patient % 2, patient), TWO)
    assert found.photography.auc.value == 1 and not found.shortcut
    too_few = baselines_of(traits, cases_of(patient < 4, patient), TWO)
    assert too_few.photography.auc.value is None and not too_few.shortcut


def test_cases_from_both_a_darker_and_a_brighter_camera_are_found():
    rng, target = np.random.default_rng(0), np.arange(80) % 2
    traits = noise(80, rng)
    traits["brightness"][0] += 8 * target * rng.choice([-1, 1], 80)
    assert baselines_of(traits, cases_of(target), TWO).shortcut == ["brightness"]


def test_traits_that_give_the_label_only_together_are_named_together():
    rng, target = np.random.default_rng(0), np.arange(600) % 2
    traits = noise(600, rng)
    traits["brightness"][0] += 1.5 * target
    traits["sharpness"][0] += 1.5 * target
    assert sorted(baselines_of(traits, cases_of(target), TWO).shortcut) == ["brightness", "sharpness"]


def test_one_class_of_three_from_its_own_camera_is_found():
    target = np.arange(90) % 3
    traits = {"camera": pd.DataFrame(np.where(target == 2, "new", "old"))}
    found = baselines_of(traits, cases_of(target), Classes(("a", "b", "c"), {}, ()))
    assert found.shortcut == ["camera"] and found.photography.auc.value == round((0.75 + 0.75 + 1) / 3, 2)


def test_age_is_read_as_it_is_written_and_is_a_baseline_alone():
    target = np.arange(60) % 2
    ages = [
        f"{41 + 5 * ill + k % 4:03}Y" if k > 3 else ["", "unknown"][k // 2] for k, ill in enumerate(target)
    ]
    cases = cases_of(target).assign(**{"Age ": ages, "sex": "f", "camera": "one"})
    found = baselines_of(sheet_traits(cases, COLUMNS), cases, TWO)
    # All are in one band of ten years. A column with one value tells nothing, and is left out.
    assert found.age_and_sex.traits == ["age"] and found.age_and_sex.auc.value > 0.95
    assert found.photography is None and not found.shortcut
    assert list(sheet_traits(cases, ["Sex"])) == ["sex"]


def sent(target, held_back=frozenset(), **columns):
    """Return the baselines that a site with these columns sends."""
    rng = np.random.default_rng(0)
    study = make_study(sites=["north"], external=[], arms={"fedavg": {"strategy": "fedavg"}})
    tested = scores_from(target, {"fedavg/global": rng.random(len(target))}, **columns)
    traits = noise(len(target), rng) | sheet_traits(tested.cases, COLUMNS)
    predictions = tested.predictions[~tested.predictions["case"].isin(held_back)]
    scores = SiteScores(tested.cases, predictions, held_back=held_back, traits=traits)
    return run_exchanges(study, {"north": scores}).sites["north"].baselines


def test_no_baseline_leaves_a_site_with_a_small_class():
    assert sent((np.arange(60) < 4) * 1) is None


def test_the_auc_of_sex_leaves_only_with_its_counts():
    target, number = np.arange(60) // 30, np.arange(60)
    assert sent(target, sex=np.where(number < 40, "m", "f")).age_and_sex.auc.value == 0.83
    # It would be 1 - 1/60, and so tell of the one man among the cases.
    one_man = sent(target, sex=np.where(number < 31, "m", "f"))
    assert one_man.age_and_sex.auc.note == Note.SMALL_CLASS and one_man.age_and_sex.auc.value is None
    assert one_man.photography.auc.value is not None


def test_patients_who_are_held_back_are_in_no_baseline():
    target, camera = np.arange(60) % 2, np.array(["old", "new"] * 20 + ["new", "old"] * 10)
    assert not sent(target, camera=camera).shortcut
    assert sent(target, frozenset(range(40, 60)), camera=camera).shortcut == ["camera"]
