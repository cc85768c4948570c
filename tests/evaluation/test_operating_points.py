"""Thresholds come from validation data alone, and are then applied everywhere."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_curve

from evaluation.synthetic_scores import gathered, make_sites, make_study, run_exchanges
from ocufed.errors import OcufedError
from ocufed.evaluation.at_site import answer
from ocufed.evaluation.bins import bin_scores
from ocufed.evaluation.messages import AskBins, Request
from ocufed.evaluation.operating_point import choose_operating_point
from ocufed.evaluation.scores import SiteScores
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
        validation = pd.concat(gathered(sites[site], arm, model, "validation") for site in choosers)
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
def test_test_scores_and_external_sites_move_no_threshold(rule):
    study = make_study(evaluation={"operating_point": rule, "folds": 2})
    sites, upside_down = make_sites(study), {}
    for name, scores in sites.items():
        rows = scores.predictions.copy()
        tested = rows["split"] == "test"
        rows.loc[tested, ["p_0", "p_1"]] = rows.loc[tested, ["p_1", "p_0"]].to_numpy()
        if name in study.external:
            rows = pd.concat([rows, rows.assign(split="validation")])
        upside_down[name] = SiteScores(scores.cases, rows)

    points = run_exchanges(study, sites).operating_points
    assert points == run_exchanges(study, upside_down).operating_points
    assert len({point.threshold for point in points["fedavg/global"]["global"]}) == 2


def test_youden_by_hand():
    score = np.array([0.1, 0.2, 0.3, 0.62, 0.7, 0.8, 0.9])
    bins = bin_scores(np.array([0, 1, 0, 0, 1, 1, 1], bool), score, np.arange(7), 1, None)
    assert 0.62 < choose_operating_point([bins], EvaluationSettings(operating_point="youden")).threshold < 0.7


def test_problems_are_recorded():
    score, patient = np.array([0.1, 0.4, 0.6, 0.9]), np.arange(4)
    settings = EvaluationSettings(operating_point="sensitivity")
    lowest_is_positive = bin_scores(np.array([1, 0, 0, 1], bool), score, patient, 1, None)
    found = choose_operating_point([lowest_is_positive], settings)
    assert (found.threshold, found.problem) == (0, "unreachable")
    found = choose_operating_point([bin_scores(np.zeros(4, bool), score, patient, 1, None)], settings)
    assert (found.threshold, found.problem) == (0.5, "no_validation")


@pytest.mark.parametrize(("rule", "thresholds"), [("default", [0.0]), ("youden", [0.123456]), ("youden", [])])
def test_a_site_refuses_a_threshold_that_the_study_cannot_give(rule, thresholds):
    study = make_study(arms=FEDAVG, evaluation={"operating_point": rule})
    request = Request(body=AskBins(thresholds={"fedavg/global": thresholds}))
    with pytest.raises(OcufedError, match="threshold"):
        answer(request, study, "north", make_sites(study, patients=50)["north"], min_cell=5, columns=[])
