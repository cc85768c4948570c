"""A threshold comes from the training sites' held-out patients, and is then applied everywhere."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_curve

from evaluation.random_federations import Clinic, random_clinics, split_scores
from evaluation.synthetic_scores import gathered, make_sites, make_study, run_exchanges
from ocufed.errors import OcufedError
from ocufed.evaluation.at_site import Answers
from ocufed.evaluation.bins import GRID, bin_scores
from ocufed.evaluation.messages import AskBins, Request
from ocufed.evaluation.operating_point import choose_operating_point, shared_operating_point
from ocufed.evaluation.scores import SiteScores
from ocufed.groups.register import Register
from ocufed.study.schema import EvaluationSettings

RULES = ["youden", "sensitivity", "specificity"]
FEDAVG = {"fedavg": {"strategy": "fedavg"}}


def rates(rows, threshold):
    called, truth = rows["p_1"] >= threshold, rows["target"] == 1
    return {"sensitivity": called[truth].mean(), "specificity": (~called[~truth]).mean()}


@pytest.mark.parametrize("rule", RULES)
def test_thresholds_meet_their_aim_on_validation_data_and_decide_the_test_figures(rule):
    study = make_study(evaluation={"operating_point": rule, "target": 0.85})
    sites = make_sites(study, patients=900)
    evaluation = run_exchanges(study, sites)

    for arm, model, choosers in [
        ("fedavg", "global", study.sites),
        ("fedavg", "personalized", ["south"]),
        ("local", "local:south", ["south"]),
    ]:
        threshold = evaluation.threshold(arm, model, 0, "south")
        validation = pd.concat(
            gathered(sites[site], arm, model, "validation").groupby("patient")[["p_1", "target"]].max()
            for site in choosers
        )
        reached = rates(validation, threshold)
        if rule == "youden":
            false, true, _ = roc_curve(validation["target"], validation["p_1"])
            assert sum(reached.values()) - 1 >= (true - false).max() - 0.03
        else:
            assert 0.85 <= reached[rule] <= 0.9
        for site in ["south"] if model == "personalized" else study.all_sites:
            assert evaluation.threshold(arm, model, 0, site) == threshold
            figures = evaluation.sites[site].models[f"{arm}/{model}"].pooled.metrics
            for name, value in rates(gathered(sites[site], arm, model), threshold).items():
                assert figures[name].value == pytest.approx(value, abs=1e-12)


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize(
    ("settings", "patients"), [({}, 500), ({"split": {"column": "split"}}, 150), ({"folds": 2}, 150)]
)
def test_external_sites_move_no_threshold_nor_do_the_test_scores_of_a_large_or_named_split(
    rule, settings, patients
):
    study = make_study(arms=FEDAVG, evaluation={"operating_point": rule, **settings})
    sites, upside_down = make_sites(study, patients=patients), {}
    for name, scores in sites.items():
        rows = scores.predictions.copy()
        tested = (rows["split"] == "test") & (name in study.external or "folds" not in settings)
        rows.loc[tested, ["p_0", "p_1"]] = rows.loc[tested, ["p_1", "p_0"]].to_numpy()
        if name in study.external:
            rows = pd.concat([rows, rows.assign(split="validation")])
        upside_down[name] = SiteScores(scores.cases, rows)

    points = run_exchanges(study, sites).operating_points
    assert points == run_exchanges(study, upside_down).operating_points
    assert len({point.threshold for point in points["fedavg/global"]["global"]}) == 1


def test_youden_by_hand():
    score = np.array([0.1, 0.2, 0.3, 0.62, 0.7, 0.8, 0.9])
    bins = bin_scores(np.array([0, 1, 0, 0, 1, 1, 1], bool), score, np.arange(7), 1, None)
    assert 0.62 < choose_operating_point([bins], EvaluationSettings(operating_point="youden")).threshold < 0.7


def test_problems_are_recorded():
    score, patient = np.array([0.1, 0.4, 0.6, 0.9]), np.arange(4)
    settings = EvaluationSettings(operating_point="sensitivity")
    lowest_is_positive = bin_scores(np.array([1, 0, 0, 1], bool), score, patient, 1, None)
    found = choose_operating_point([lowest_is_positive], settings)
    assert (found.threshold, found.problem) == (0.5, "unreachable")
    found = choose_operating_point([bin_scores(np.zeros(4, bool), score, patient, 1, None)], settings)
    assert (found.threshold, found.problem) == (0.5, "no_validation")


@pytest.mark.parametrize("rule", RULES)
def test_a_threshold_that_gives_a_whole_class_the_wrong_answer_is_not_chosen(rule):
    truth, score = np.arange(30) < 15, np.linspace(0.05, 0.95, 30)
    bins = bin_scores(truth, score, np.arange(30), 1, None)
    found = choose_operating_point([bins], EvaluationSettings(operating_point=rule))
    assert (found.threshold, found.problem) == (0.5, "unreachable")


@pytest.mark.parametrize("rule", RULES)
def test_a_chosen_threshold_meets_its_target_on_the_gathered_validation_scores(rule):
    rng, settings, chosen = np.random.default_rng(0), EvaluationSettings(operating_point=rule), 0
    for _ in range(60):
        drawn = [replace(c, patients=max(c.patients // 10, 5)).draw(rng) for c in random_clinics(rng)]
        own = [choose_operating_point([bin_scores(*each, 1, None)], settings) for each in drawn]
        found = shared_operating_point(
            [(bin_scores(*d, 5), p) for d, p in zip(drawn, own, strict=True)], settings
        )
        if found.problem:
            assert found.threshold == 0.5
            continue
        chosen += 1
        truth, score = (np.concatenate([each[i] for each in drawn]) for i in (0, 1))
        reached = rates({"target": truth, "p_1": score}, found.threshold)
        assert min(reached.values()) > 0 and reached.get(rule, 1) >= 0.9
    assert chosen >= 25


@pytest.mark.parametrize("sites", [["north"], ["north", "south", "east"]])
def test_sites_of_60_patients_in_five_folds_usually_get_a_useful_threshold(sites):
    settings = {"operating_point": "sensitivity", "folds": 5}
    study = make_study(sites=sites, external=[], arms=FEDAVG, evaluation=settings)
    rng, clinic, points = np.random.default_rng(0), Clinic(60), []
    for seed in range(8):
        scores = {site: split_scores(clinic.draw(rng), 5, seed) for site in sites}
        points += run_exchanges(study, scores).operating_points["fedavg/global"]["global"]
    true_rates = [clinic.rates(point.threshold) for point in points if not point.problem]
    assert len(true_rates) > 0.7 * len(points)
    assert (np.median(true_rates, axis=0) > [0.75, 0.4]).all()


def test_a_site_refuses_another_threshold_for_each_fold():
    study = make_study(arms=FEDAVG, evaluation={"operating_point": "youden", "folds": 2})
    request = Request(body=AskBins(thresholds={"fedavg/global": [0.5, float(GRID[0])]}))
    scores = make_sites(study, patients=50)["north"]
    with pytest.raises(OcufedError, match="one threshold for all folds"):
        Answers(study, "north", scores, Register(scores.patient, 5)).reply(request, [])


@pytest.mark.parametrize(
    ("rule", "thresholds"), [("default", [0.0]), ("youden", [0.0]), ("youden", [0.123456]), ("youden", [])]
)
def test_a_site_refuses_a_threshold_that_the_study_cannot_give(rule, thresholds):
    study = make_study(arms=FEDAVG, evaluation={"operating_point": rule})
    request = Request(body=AskBins(thresholds={"fedavg/global": thresholds}))
    with pytest.raises(OcufedError, match="threshold"):
        scores = make_sites(study, patients=50)["north"]
        Answers(study, "north", scores, Register(scores.patient, 5)).reply(request, [])
