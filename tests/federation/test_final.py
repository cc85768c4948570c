"""Models trained on all patients, after the folds."""

import itertools
from statistics import median_high

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from in_process import PowerCut
from ocufed.data.images import read_image
from ocufed.data.site import SiteData
from ocufed.data.transforms import to_tensor
from ocufed.errors import OcufedError
from ocufed.models.ensemble import load_ensemble
from ocufed.models.model_file import load_model
from ocufed.report.build import build_report
from ocufed.report.results import read_results
from ocufed.report.run import open_run
from ocufed.study.loading import load_study
from ocufed.study.plan import FINAL
from ocufed.study.planner import plan_study
from small_sites import write_study

HEAD = {"name": "tiny_cnn", "size": 32, "pretrained": False, "trainable": "head"}


def test_a_final_head_is_that_of_all_patients_under_masks(federation, all_sites, tmp_path):
    hospitals = federation(all_sites)
    study = write_study(
        tmp_path,
        final=True,
        external=["coast"],
        model=HEAD,
        train={"optimizer": "lbfgs", "rounds": 100, "penalty": 30},
        evaluation={"folds": 2, "operating_point": "sensitivity", "target": 0.8},
        privacy={"secure_aggregation": True},
        arms={"a": {"strategy": "fedavg", "personalize": {}}},
    )
    study = hospitals.run(study).study
    ours, info = load_ensemble(hospitals.download / "models/a/final.safetensors")
    rows = pd.concat([SiteData(all_sites[site], study).rows for site in study.sites]).query("target >= 0")
    pixels = to_tensor(np.stack([read_image(path) for path in rows["path"]]))
    features = ours.members[0].encoder(pixels).double().numpy()
    theirs = make_pipeline(StandardScaler(), LogisticRegression(C=1 / 30, tol=1e-9, max_iter=1000))
    expected = theirs.fit(features, rows["target"]).predict_proba(features)
    np.testing.assert_allclose(ours(pixels), expected, atol=5e-3)
    assert (info.fold, info.trained_at, info.finding.operating_point) == (None, study.sites, "sensitivity")

    def found(model, sites, threshold):
        files = [path for site in sites for path in hospitals.output(site).glob(f"scores/a/{model}-*.csv")]
        tested = [pd.read_csv(path).query("split == 'test'") for path in files]
        patients = pd.concat(each.groupby("patient")[["p_1", "target"]].max() for each in tested)
        return (patients.query("target == 1")["p_1"] >= threshold).mean()

    assert 0.8 <= found("global", study.sites, info.finding.threshold) < 1
    _, own = load_model(hospitals.output("north") / "models/a/personalized-final.safetensors")
    assert 0.8 <= found("personalized", ["north"], own.finding.threshold) < 0.9
    assert not list(hospitals.download.glob("models/a/*/*"))

    results = read_results(hospitals.download).query("model == 'global'")
    reported = results.set_index(["site", "fold", "metric"])["value"]
    assert set(results.query("fold == 'final'")["site"]) == {"coast"}
    assert {each.site for each in info.finding.estimates} >= {"north", "south", "coast"}
    for each in (each for each in info.finding.estimates if each.site != "all sites"):
        assert each.value == reported[each.site, "final" if each.external else "all", each.metric]
        assert each.how == ("tested" if each.external else "cross_validated")
    assert (
        load_model(hospitals.download / "models/a/fold-1.safetensors")[1].finding.threshold
        == info.finding.threshold
    )

    # The external site's figures are those of the file that ships.
    coast = SiteData(all_sites["coast"], study, external=True).split(0, "test")
    score = np.asarray(ours(to_tensor(np.stack([read_image(path) for path in coast["path"]]))))[:, 1]
    assert reported["coast", "final", "auc"] == pytest.approx(roc_auc_score(coast["target"], score))
    cleared = (score < info.finding.threshold)[coast["target"] == 0].mean()
    assert reported["coast", "final", "specificity"] == pytest.approx(cleared)
    assert "Figures of the final models" in build_report(hospitals.download).read_text()
    assert {each.site for each in own.finding.estimates} == {"north"}


def test_a_final_network_stops_where_the_folds_did_and_resumes(federation, tmp_path, monkeypatch):
    # As if validation worsened from the first round on.
    monkeypatch.setattr("ocufed.training.selection.loss_change", lambda before, after: 1)
    arms = {"a": {"strategy": "fedavg", "personalize": {"epochs": 2}}, "b": {"strategy": "local"}}
    arms["a"]["train"] = {"keep": "last"}
    study = write_study(tmp_path, final=True, train={"rounds": 2}, arms=arms, share_local_models=True)
    calm, stormy = (federation(policy={"min_cell": 1, "share_local_models": True}) for _ in range(2))
    record = calm.run(study)
    plan = plan_study(record.study)
    lengths = {}
    for stage in (stage for stage in plan.stages.values() if stage.fold == FINAL):
        final, fold = record.stages[stage.key], record.stages[plan.in_fold(stage, 0).key]
        assert final.kept == fold.kept and len(final.rounds) == median_high(fold.kept.values())
        images = {site: each.images for site, each in final.rounds[0].training.items()}
        assert images == ({} if stage.at_sites else {"all sites": 55 + 48})
        lengths[plan.arm_of(stage), stage.kind] = len(final.rounds)
    assert lengths == {("a", "train"): 2, ("a", "personalize"): 2, ("b", "train"): 1}
    assert (calm.download / "models/b/south/final.safetensors").exists()
    page = build_report(calm.download).read_text()
    assert (
        "round kept in the first training" in page
        and "no validation" not in page
        and "too few to choose" not in page
    )

    cuts = itertools.count()

    def cut(site, task, config, shareable):
        if (
            task == "train"
            and plan.stage_at(config.step).fold == FINAL
            and config.round == 2
            and not next(cuts)
        ):
            raise PowerCut

    stormy.before = cut
    with pytest.raises(PowerCut):
        stormy.run(study)
    assert stormy.run(study, resume=True).finished
    np.testing.assert_equal(stormy.weights(), calm.weights())


def test_an_external_site_compares_the_final_models_of_all_arms(federation, all_sites, tmp_path):
    arms = {"joint": {"strategy": "linear_probe"}, "alone": {"strategy": "local"}}
    study = write_study(
        tmp_path, final=True, external=["coast"], model=HEAD, arms=arms, share_local_models=True
    )
    hospitals = federation(all_sites, policy={"min_cell": 1, "share_local_models": True})
    assert hospitals.run(study, "train.rounds=3").finished

    def final_auc(model):
        rows = pd.read_csv(hospitals.output("coast") / f"scores/{model}-final.csv")
        return roc_auc_score(rows["target"], rows["p_1"])

    pairs = [each for each in open_run(hospitals.download).comparisons["coast"] if each.joining]
    expected = [final_auc("joint/global") - final_auc(f"alone/local-{site}") for site in ("north", "south")]
    assert [each.difference for each in pairs] == pytest.approx(expected)
    assert not list(hospitals.output("north").glob("scores/*/*-final.csv"))


def test_differential_privacy_refuses_it():
    with pytest.raises(OcufedError, match=r"final: .* would spend their epsilon again"):
        load_study("dr-private", ["final=true"])


def test_only_final_models_are_kept_if_asked_and_the_sites_still_get_their_page(federation, tmp_path):
    arms = {"a": {"strategy": "linear_probe", "personalize": {}}}
    study = write_study(tmp_path, final=True, model=HEAD, train={"rounds": 5}, arms=arms)
    every, few = federation(), federation()
    assert every.run(study).finished and few.run(study, "keep_models=final").finished
    finals = {name: each for name, each in every.weights().items() if name.endswith("final")}
    assert len(finals) == 5 < len(every.weights())
    np.testing.assert_equal(few.weights(), finals)
    assert len(list(few.folder.rglob("*fold-*.safetensors"))) == 0
    copy = (few.output("north") / "models/a/global-final.safetensors").read_bytes()
    assert copy == (few.download / "models/a/final.safetensors").read_bytes()
    for name in ("errors.html", "errors.csv"):
        assert (few.output("north") / name).read_bytes() == (every.output("north") / name).read_bytes()
    fewest = federation()
    fewest.run(study, "keep_models=final_global")
    assert set(fewest.weights()) == {"server/a/final", "north/a/global-final", "south/a/global-final"}
    with pytest.raises(OcufedError, match="no model at all"):
        load_study(study, ["keep_models=final", "final=false"])
