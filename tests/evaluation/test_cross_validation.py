"""Only one model's scores are ranked, and each model has one threshold, whose figures do not flatter it."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.integrate import trapezoid
from scipy.special import expit, logit
from sklearn.metrics import average_precision_score, roc_auc_score

from evaluation import trained_folds
from evaluation.random_federations import Clinic, split_scores
from evaluation.synthetic_scores import auc_within_folds, gathered, make_sites, make_study, run_exchanges
from evaluation.trained_folds import Design
from ocufed.data.compared import Reading
from ocufed.evaluation.at_site import Answers
from ocufed.evaluation.bins import bin_scores, blurred, roc_points
from ocufed.evaluation.comparisons import compare
from ocufed.evaluation.estimates import Estimate, Note, share_over_sites, wilson
from ocufed.evaluation.final import shipped_figures
from ocufed.evaluation.messages import AskValidation, Request
from ocufed.evaluation.models import Model
from ocufed.evaluation.operating_point import global_operating_point
from ocufed.groups.register import Register
from ocufed.study.plan import FINAL

KEY, MODEL = "fedavg/global", Model("fedavg", "global")
FEDAVG = {"fedavg": {"strategy": "fedavg"}}


def recalibrated(scores, shifts):
    """The same rankings within each fold, from models whose log odds are shifted."""
    rows = scores.predictions.copy()
    rows["p_1"] = expit(logit(rows["p_1"].clip(1e-9, 1 - 1e-9)) / 4 + np.array(shifts)[rows["fold"]])
    return replace(scores, predictions=rows.assign(p_0=1 - rows["p_1"]))


@pytest.fixture(scope="module")
def alike_and_unlike():
    """One study, evaluated with alike and with very differently calibrated folds."""
    arms = FEDAVG | {"other": {"strategy": "fedprox"}}
    study = make_study(arms=arms, evaluation={"folds": 2, "compare": ["grader"]})
    sites = make_sites(study, patients=200)
    for name, scores in sites.items():
        said = scores.cases["target"].where(scores.cases.index % 7 > 0, 0)
        table = pd.DataFrame({"score": said.astype(float), "called": said > 0, "predicted": said})
        sites[name] = replace(scores, readings=[Reading("grades", None, table, [])])
    both = [
        {name: recalibrated(each, shifts) for name, each in sites.items()} for shifts in ([0, 0], [3, -3])
    ]
    return study, both[1], *(run_exchanges(study, each, min_cell=2, columns=["sex"]) for each in both)


@pytest.mark.parametrize("site", ["north", "west"])
def test_no_ranked_figure_depends_on_how_each_folds_model_is_calibrated(alike_and_unlike, site):
    study, sites, *evaluations = alike_and_unlike

    def ranked(evaluation):
        told = evaluation.sites[site]
        figures, (pair,) = told.models[KEY], compare(study, site, told)
        estimates = [figures.pooled.metrics[name] for name in ("auc", "patient_auc", "average_precision")]
        estimates += [each.metrics["auc"] for each in figures.subgroups]
        against_grader = told.compared[0].models[KEY].differences["auc"]
        assert len(figures.subgroups) == 2
        ends = [end for each in estimates for end in (each.value, each.low, each.high)]
        return [*ends, pair.difference, pair.test.p, against_grader.value, against_grader.variance]

    alike, unlike = map(ranked, evaluations)
    assert None not in unlike and unlike == pytest.approx(alike)

    rows, metrics = (
        gathered(sites[site], "fedavg", "global"),
        evaluations[1].sites[site].models[KEY].pooled.metrics,
    )
    assert metrics["auc"].value == pytest.approx(auc_within_folds(rows))
    assert metrics["auc"].value > roc_auc_score(rows["target"], rows["p_1"]) + 0.1
    folds = [fold for _, fold in rows.groupby("fold")]
    each = [average_precision_score(fold["target"], fold["p_1"]) for fold in folds]
    expected = np.average(each, weights=[fold["target"].sum() for fold in folds])
    assert metrics["average_precision"].value == pytest.approx(expected)
    area = -trapezoid(*roc_points(*evaluations[1].roc_bins(KEY, site))[::-1])
    assert area == pytest.approx(metrics["auc"].value, abs=0.01)


def test_the_auc_over_all_sites_ranks_each_fold_across_the_sites(alike_and_unlike):
    study, sites, _, evaluation = alike_and_unlike
    found = evaluation.overall[KEY]
    exact = auc_within_folds(pd.concat(gathered(sites[site], "fedavg", "global") for site in study.sites))
    assert not found.mean_of_sites and abs(found.auc.value - exact) <= min(found.error_bound, 0.002)
    # Bins of all folds beside each fold's would differ by a few patients.
    assert evaluation.bins["north"] == evaluation.standing_bins == {}


def test_personalized_models_are_not_ranked_against_each_other():
    study = make_study(arms={"a": {"strategy": "fedavg", "personalize": {}}}, external=[])
    overall = run_exchanges(study, make_sites(study, patients=400), columns=[]).overall
    assert overall["a/global"].auc.value and overall["a/personalized"].auc == Estimate(note=Note.OWN_MODELS)


def test_clinics_of_30_get_their_auc_and_a_curve_although_their_folds_are_withheld():
    study, rng = make_study(arms=FEDAVG, external=[], evaluation={"folds": 5}), np.random.default_rng(0)
    shifts = [4, -4, 2, -2, 0]
    sites = {site: recalibrated(split_scores(Clinic(30).draw(rng), 5), shifts) for site in study.sites}
    evaluation = run_exchanges(study, sites)
    aucs = [auc_within_folds(gathered(sites[site], "fedavg", "global")) for site in study.sites]
    for site, auc in zip(study.sites, aucs, strict=True):
        figures = evaluation.sites[site].models[KEY]
        assert figures.pooled.metrics["auc"].value == pytest.approx(auc)
        assert figures.pooled.metrics["average_precision"].note == Note.SMALL_FOLDS
        assert [fold.metrics["auc"].value for fold in figures.folds] == [None] * 5
        (bins,) = evaluation.roc_bins(KEY, site)
        assert min(np.add(bins.positives, bins.negatives)) >= 5
        assert -trapezoid(*roc_points(bins)[::-1]) == pytest.approx(auc, abs=0.1)
    assert not evaluation.fold_bins and evaluation.overall[KEY].mean_of_sites
    assert evaluation.overall[KEY].auc.value == pytest.approx(np.mean(aucs))


def test_a_subgroup_whose_folds_compare_only_a_few_patients_has_no_auc():
    study = make_study(sites=["north"], arms=FEDAVG, external=[], evaluation={"folds": 2})
    scores = split_scores(Clinic(120, 0.5).draw(np.random.default_rng(0)), 2)
    rows = gathered(scores, "fedavg", "global")
    # Camera B took the first fold's diseased patients, the second's healthy ones, and two more.
    kinds = {kind: each["case"].to_numpy() for kind, each in rows.groupby(["fold", "target"])}
    theirs = np.concatenate([kinds[0, 1][:12], kinds[1, 0][:12], kinds[0, 0][:2]])
    scores.cases["camera"] = np.where(scores.cases.index.isin(theirs), "B", "A")
    told = run_exchanges(study, {"north": scores}).sites["north"]
    assert [cell.by_outcome is not None for cell in told.subgroups] == [True, True]
    assert [each.metrics["auc"].note for each in told.models[KEY].subgroups] == [None, Note.SMALL_CLASS]


def test_an_external_site_gives_the_final_models_own_figures_at_its_threshold():
    study = make_study(arms=FEDAVG, final=True, evaluation={"folds": 2, "operating_point": "sensitivity"})
    sites = make_sites(study, patients=150)
    evaluation = run_exchanges(study, sites, min_cell=2, columns=[])
    shipped = shipped_figures(study, evaluation, MODEL, "north")
    assert [(each.site, each.how) for each in shipped.sites] == [
        ("west", "tested"),
        *((site, "cross_validated") for site in ("all sites", "north", "south")),
    ]
    rows = {site: gathered(sites[site], "fedavg", "global").assign(site=site) for site in sites}
    of_folds = evaluation.sites["west"].models[KEY].of_folds.metrics["auc"]
    assert of_folds.value == pytest.approx(auc_within_folds(rows["west"].query(f"fold != {FINAL}")))
    rows |= {
        "west": rows["west"].query(f"fold == {FINAL}"),
        "all sites": pd.concat([rows["north"], rows["south"]]),
    }
    for found in shipped.sites:
        images = rows[found.site].assign(called=lambda rows: rows["p_1"] >= shipped.point.threshold)
        patients = images.groupby(["site", "patient"])[["called", "target"]].max()
        assert found.metrics["auc"].value == pytest.approx(auc_within_folds(images), abs=0.002)
        for unit, each in (("", images), ("patient_", patients)):
            called = each.groupby("target")["called"].mean()
            assert found.metrics[f"{unit}sensitivity"].value == pytest.approx(called[1])
            assert found.metrics[f"{unit}specificity"].value == pytest.approx(1 - called[0])
    together = shipped.sites[1].metrics
    assert (
        shipped.by_patient
        and together["sensitivity"].value < 0.9 <= together["patient_sensitivity"].value < 0.95
    )


def test_a_share_over_sites_is_wilsons_of_the_summed_counts():
    found = share_over_sites([wilson(1.0, 12), wilson(0.25, 8), wilson(0.0, 20)])
    assert dict(found) == pytest.approx(dict(wilson(14 / 40, 40)))


@pytest.mark.parametrize(("folds", "sites"), [(1, 1), (1, 3), (5, 3)])
def test_sites_of_100_patients_get_a_usable_threshold(folds, sites):
    names, rng, clinic = ["north", "south", "east"][:sites], np.random.default_rng(0), Clinic(100, 0.3)
    settings = {"operating_point": "sensitivity", "folds": folds}
    study, rates = make_study(sites=names, external=[], arms=FEDAVG, evaluation=settings), []
    for seed in range(25):
        told = []
        for site in names:
            scores = split_scores(clinic.draw(rng), folds, seed)
            request, register = Request(body=AskValidation()), Register(scores.patient, 5)
            told.append(Answers(study, site, scores, register).reply(request, []).body)
        point = global_operating_point(
            [(each.bins[KEY], each.operating_points[KEY]) for each in told], study.evaluation
        )
        assert (point.problem, point.chosen_on) == (None, "out_of_fold")
        rates.append(clinic.rates(point.threshold))
    # One split holds out only nine diseased patients a site, so its threshold is more cautious.
    print("true sensitivity and specificity", np.mean(rates, axis=0), np.min(rates, axis=0))
    assert (np.mean(rates, axis=0) > [0.85, 0.4 if folds == 1 else 0.5]).all()


def test_the_bins_for_a_threshold_tell_no_exact_number_of_patients_and_no_score():
    study = make_study(
        sites=["north"], external=[], arms=FEDAVG, evaluation={"folds": 2, "operating_point": "sensitivity"}
    )
    drawn, sent = Clinic(61, 0.38, eyes=2).draw(np.random.default_rng(0)), []
    run_exchanges(study, {"north": split_scores(drawn, 2)}, sent=sent)
    bins = json.loads(sent[0])["body"]["bins"][KEY]
    assert (sum(bins["positives"]), sum(bins["negatives"])) == (20, 35)  # of 23 and 38
    assert all(count % 5 == 0 for count in bins["negatives"])

    exact = bin_scores(*drawn, 5)
    for exact_positives in (True, False):
        told = blurred(exact, exact_positives, 5)
        assert told.means == pytest.approx((told.edges[:-1] + told.edges[1:]) / 2, abs=1e-4)
        # At every edge, it makes neither class's share of right answers look better.
        for positive in (True, False):
            ours, true = (each.below(positive) / each.below(positive)[-1] for each in (told, exact))
            slack = 0 if positive == exact_positives else 5 / exact.below(positive)[-1]
            assert ((ours - true if positive else true - ours) >= -slack - 1e-12).all()


@pytest.mark.parametrize(
    "design", [Design(3, 30), Design(3, 100, eyes=2, miscalibration=2), Design(1, 100, auc=0.5)]
)
def test_the_cross_validated_interval_covers_the_truth(design):
    found = trained_folds.auc_trials(design, 300, np.random.default_rng(0))
    assert found["coverage"] >= 0.93 and abs(found["error"]) < 0.01


@pytest.mark.parametrize("rule", ["sensitivity", "youden"])
def test_the_figures_at_the_threshold_do_not_flatter_the_final_model(rule):
    found = trained_folds.threshold_trials(Design(3, 100, eyes=2), rule, 80, np.random.default_rng(0))
    assert found["chosen"] == 1 and found["true specificity"] > 0.6
    assert max(found["sensitivity flattered by"], found["specificity flattered by"]) < 0.015
    assert rule == "youden" or found["true sensitivity"] >= 0.9
