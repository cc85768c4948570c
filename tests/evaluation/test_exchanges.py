"""The server and the sites together, against figures from the gathered scores."""

import pytest
from sklearn import metrics as sk

from evaluation.synthetic_scores import auc_within_folds, gathered, make_sites, make_study, run_exchanges
from ocufed.errors import OcufedError
from ocufed.evaluation.at_server import evaluate
from ocufed.evaluation.comparisons import compare, paired_test, start_groups
from ocufed.evaluation.estimates import Note
from ocufed.evaluation.scores import SiteScores


def test_each_sites_figures_are_exact_in_every_fold_class_and_subgroup():
    study = make_study(task={"images": "fundus", "labels": "grades"}, evaluation={"folds": 3})
    sites = make_sites(study, patients=450)
    evaluation = run_exchanges(study, sites, min_cell=1)

    def auc(rows):
        return pytest.approx(
            auc_within_folds(rows.eval("target = target >= 2").eval("p_1 = p_2 + p_3 + p_4"))
        )

    for site, found in evaluation.sites.items():
        rows, figures = gathered(sites[site], "fedavg", "global"), found.models["fedavg/global"]
        grade = rows[[f"p_{k}" for k in range(5)]].to_numpy().argmax(axis=1)
        assert (figures.pooled.size.images, figures.pooled.size.patients) == (900, 450)
        assert figures.pooled.metrics["auc"].value == auc(rows)
        assert [f.metrics["auc"].value for f in figures.folds] == [auc(f) for _, f in rows.groupby("fold")]
        matrix = sk.confusion_matrix(rows["target"], grade).tolist()
        assert [row.predicted for row in figures.class_confusion] == matrix
        assert figures.pooled.classes[4].auc.value == pytest.approx(
            auc_within_folds(rows.eval("target = target == 4"), score="p_4")
        )
        women = next(i for i, cell in enumerate(found.subgroups) if cell.values == ["Female"])
        assert figures.subgroups[women].metrics["auc"].value == auc(rows[rows["sex"] == "Female"])


def test_classes_without_a_positive_one_have_no_threshold_and_no_bins():
    study = make_study(task={"images": "face", "labels": ["a", "b", "c"]})
    evaluation = run_exchanges(study, make_sites(study))
    assert evaluation.threshold("fedavg", "global", 0, "north") is None
    assert (evaluation.overall, evaluation.bins["north"]) == ({}, {})
    assert set(evaluation.sites["north"].models["fedavg/global"].pooled.metrics) == {"auc", "accuracy"}


def test_a_federated_model_meets_the_local_arm_of_its_own_start():
    vit = {"name": "tiny_vit"}
    arms = {
        "cnn": {"strategy": "local"},
        "vit": {"strategy": "local", "model": vit},
        "pooled": {"strategy": "pooled"},
        "fed": {"strategy": "fedavg", "model": vit, "personalize": {}},
    }
    study = make_study(arms=arms)
    evaluation = run_exchanges(study, make_sites(study))
    assert start_groups(study) == [["cnn", "pooled"], ["vit", "fed"]]

    def pairs(site, joining):
        found = compare(study, site, evaluation.sites[site])
        return [(c.model.key, c.baseline.key, c.test.family) for c in found if c.joining == joining]

    assert pairs("north", True) == [
        ("fed/global", "vit/local:north", 2),
        ("fed/personalized", "vit/local:north", 2),
    ]
    assert pairs("west", True) == [("fed/global", "vit/local:north", 2), ("fed/global", "vit/local:south", 2)]
    assert [family for _, _, family in pairs("north", False)] == [8] * 8


def test_bonferronis_correction_by_hand():
    test = paired_test(0.05, 0.02**2, 5)
    assert (test.p, test.corrected_p) == pytest.approx((0.0124193, 0.0620967), abs=1e-7)
    assert test.corrected_interval == pytest.approx((0.05 - 2.5758293 * 0.02, 0.05 + 2.5758293 * 0.02))
    assert paired_test(0.001, 0.02**2, 5).corrected_p == 1


def test_models_that_order_all_images_alike_have_no_test():
    study = make_study(sites=["north"], external=[])
    scores = make_sites(study)["north"]
    rows = scores.predictions.assign(
        p_1=lambda rows: rows["case"] % 97 / 97, p_0=lambda rows: 1 - rows["p_1"]
    )
    figures = run_exchanges(study, {"north": SiteScores(scores.cases, rows)}).sites["north"]
    assert {(c.difference, c.test, c.note) for c in compare(study, "north", figures)} == {
        (0, None, Note.NO_SPREAD)
    }


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda rows: rows.assign(p_1=float("nan")), "not probabilities"),
        (lambda rows: rows.iloc[1:], "not tested on the same images"),
        (lambda rows: rows.assign(case=-5), "not among the cases"),
    ],
)
def test_spoilt_predictions_are_refused(spoil, message):
    study = make_study(sites=["north"], external=[])
    scores = make_sites(study, patients=60)["north"]
    with pytest.raises(OcufedError, match=message):
        run_exchanges(study, {"north": SiteScores(scores.cases, spoil(scores.predictions))})


def test_a_silent_site_is_named():
    with pytest.raises(OcufedError, match="Site north did not send"):
        evaluate(make_study(), lambda requests: {})
