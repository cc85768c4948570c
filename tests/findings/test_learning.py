"""Heads and networks that learn several findings, on synthetic sites that each label only some."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.linear_model import LogisticRegression

from finding_sites import EXACT_HEAD, POLICY, SCREENING
from in_process import PowerCut
from ocufed.evaluation.record import read_evaluation
from ocufed.lockstep import in_lockstep
from ocufed.methods.exact_head import ExactHead
from ocufed.methods.head import BIAS, WEIGHT, blank_head
from ocufed.recipe import TrainSettings
from ocufed.training.head import HeadFitter
from ocufed.training.losses import finding_losses
from small_sites import STUDY, marked_files

OEDEMA, GLAUCOMA = slice(2, 4), slice(4, 6)


@pytest.fixture
def hospitals(federation, finding_sites):
    return lambda *names, **policy: federation(
        {name: finding_sites[name] for name in names or ("north", "south")}, policy=POLICY | policy
    )


def test_the_loss_is_taken_over_known_labels_only():
    logits = torch.tensor([[0.0, 0, 0, 0, 0], [0, np.log(3), 5, 1, 2]], requires_grad=True)
    losses = finding_losses(TrainSettings(), [1, 1, 1, 0, 0], [2, 3])(logits, torch.tensor([[0, 0], [1, -1]]))
    assert losses.tolist() == pytest.approx([(np.log(2) + np.log(4 / 3)) / 2, np.log(3) / 2])
    losses.sum().backward()
    assert not logits.grad[1, 2:].any()


def test_each_findings_head_is_scikit_learns_on_the_images_that_have_its_label():
    rng = np.random.default_rng(0)
    features = rng.normal(3, 2, (300, 6))
    targets = (features[:, :3] + rng.normal(size=(300, 3)) > [3, 5, 3]).astype(int)
    targets[rng.random((300, 3)) < [0.1, 0.7, 1]] = -1
    rows = pd.DataFrame(targets, columns=["target:a", "target:b", "target:c"]).assign(site="x", patient="p")
    fit = TrainSettings(optimizer="lbfgs", rounds=200, penalty=5)
    images = HeadFitter(fit, [2, 2, 2], rows, SimpleNamespace(of=lambda _: features))
    head, _, converged = ExactHead().solve_alone(images, blank_head(6, 6), fit)

    standard = (features - features.mean(axis=0)) / features.std(axis=0)
    for at in (0, 1):
        known = targets[:, at] >= 0
        reference = LogisticRegression(C=1 / 5, tol=1e-9).fit(standard[known], targets[known, at])
        found = images.probabilities(head)[:, 2 * at : 2 * at + 2]
        np.testing.assert_allclose(found, reference.predict_proba(standard), atol=2e-3)
    assert converged and not head[WEIGHT][4:].any() and not head[BIAS][4:].any()


def test_searches_in_lockstep_share_their_rounds_and_end_with_any_failure():
    def count_to(last):
        return lambda ask: [ask(number) for number in range(last)]

    rounds = []

    def double(questions):
        rounds.append(list(questions))
        return {key: 2 * number for key, number in questions.items()}

    found = in_lockstep({"a": count_to(3), "b": count_to(0), "c": count_to(1)}, double)
    assert found == {"a": [0, 2, 4], "b": [], "c": [0]} and rounds == [["a", "c"], ["a"], ["a"]]
    with pytest.raises(ZeroDivisionError):
        in_lockstep({"a": count_to(3), "b": lambda ask: 1 / ask(0)}, double)
    with pytest.raises(KeyError):
        in_lockstep({"a": count_to(3)}, lambda questions: {})


def test_the_exact_head_is_the_pooled_one_and_each_site_gets_what_it_never_labelled(hospitals):
    arms = {
        "local": {"strategy": "local"},
        "pooled": {"strategy": "pooled"},
        "joined": {"strategy": "fedavg", "personalize": {"penalty": 10}},
    }
    federation = hospitals()
    record = federation.run(SCREENING | EXACT_HEAD | {"arms": arms, "final": True}, "train.penalty=1")
    assert not record.failure and not marked_files(federation.download)
    assert record.labellers == {"retinopathy": ["north", "south"], "oedema": ["north"], "glaucoma": ["south"]}

    weights, found = federation.weights(), read_evaluation(federation.download)
    joined = weights["server/joined/final"]
    scale = np.abs(joined[WEIGHT]).max()
    np.testing.assert_allclose(joined[WEIGHT], weights["server/pooled/final"][WEIGHT], atol=0.01 * scale)
    personal = weights["north/joined/personalized-final"][WEIGHT]
    assert np.array_equal(personal[GLAUCOMA], joined[WEIGHT][GLAUCOMA])
    assert not np.array_equal(personal[OEDEMA], joined[WEIGHT][OEDEMA])
    assert len(weights["north/local/local-final"][BIAS]) == 4
    for name, sites in record.labellers.items():
        assert list(found.findings[name].sites) == sites
        for figures in found.findings[name].sites.values():
            assert figures.models["joined/global"].pooled.metrics["auc"].value > 0.9
    assert found.referrals["south"].findings == ["retinopathy"]
    assert set(found.referrals["north"].models) == {
        *("local/local:north", "pooled/global", "joined/global", "joined/personalized")
    }


@pytest.mark.parametrize("changes", [[], ["federation.compression=int8"]], ids=["masked", "compressed"])
def test_a_site_without_a_finding_does_not_drag_its_head(hospitals, changes):
    """After one round, a finding that one site labels has the head that this site trained."""
    arms = {"local": {"strategy": "local"}, "fedavg": {"strategy": "fedavg", "personalize": {"epochs": 1}}}
    federation = hospitals()
    assert not federation.run(SCREENING | {"arms": arms}, "train.rounds=1", *changes).failure
    weights = federation.weights()
    joined, tolerance = weights["server/fedavg/fold-0"], 1e-3 if changes else 1e-6
    for site, rows in (("north", OEDEMA), ("south", GLAUCOMA)):
        own = weights[f"{site}/local/local-fold-0"]
        np.testing.assert_allclose(joined[WEIGHT][rows], own[WEIGHT][2:], atol=tolerance)
        assert np.abs(joined[WEIGHT][:2] - own[WEIGHT][:2]).max() > 5 * tolerance

    # North cannot choose a new threshold for glaucoma, so nothing that gives that score may change.
    personal = weights["north/fedavg/personalized-fold-0"]
    assert {name for name in joined if not np.array_equal(joined[name], personal[name])} == {WEIGHT, BIAS}
    assert np.array_equal(personal[WEIGHT][GLAUCOMA], joined[WEIGHT][GLAUCOMA])


@pytest.mark.parametrize(
    "recipe", [EXACT_HEAD, {"arms": {"a": {"strategy": "scaffold"}}}], ids=["head", "network"]
)
def test_a_run_resumes_to_the_same_bits(hospitals, recipe):
    whole, cut = hospitals(), hospitals()
    assert not whole.run(SCREENING | recipe).failure

    def power_cut(site, task, config, shareable):
        if config.round == 2 and site == "south":
            raise PowerCut

    cut.outside = power_cut
    with pytest.raises(PowerCut):
        cut.run(SCREENING | recipe)
    cut.outside = whole.outside
    assert not cut.run(SCREENING | recipe, resume=True).failure
    np.testing.assert_equal(cut.weights(), whole.weights())


def test_one_named_finding_gives_the_bits_of_the_short_form(federation):
    short, named = federation(), federation()
    short.run(STUDY, "train.rounds=1")
    named.run(STUDY | {"task": {"images": "fundus", "findings": {"dr": {}}}}, "train.rounds=1")
    np.testing.assert_equal(named.weights(), short.weights())
    figures = (list(read_evaluation(each.download).findings.values()) for each in (short, named))
    assert next(figures) == next(figures)


def test_a_finding_that_every_policy_keeps_back_ends_the_run_at_enrolment(hospitals):
    record = hospitals(label_columns=["label", "oedema"]).run(SCREENING)
    assert "No training site labels glaucoma" in record.failure and not record.stages


def test_sites_left_out_and_an_external_one_are_tested_on_what_they_label(hospitals):
    federation = hospitals("north", "south", "coast")
    changes = ["external=[coast]", "evaluation.leave_site_out=true", "privacy.secure_aggregation=false"]
    assert not federation.run(SCREENING | EXACT_HEAD, *changes).failure
    found = read_evaluation(federation.download)
    assert "fedavg/without:north" in found.findings["retinopathy"].sites["north"].models
    # Without north, nobody taught oedema.
    assert list(found.findings["oedema"].sites["north"].models) == ["fedavg/global"]
    told = found.referrals["coast"]
    assert told.findings == ["retinopathy", "oedema"] and told.ill + told.well == 50
    assert told.models["fedavg/global"].labelled == told.models["fedavg/global"].whole
