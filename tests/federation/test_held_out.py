"""No patient of a held-out fold is read before that fold's models are final."""

from collections import defaultdict

import numpy as np
import pytest

from ocufed.data.images import ImageCache
from ocufed.data.site import SiteData
from ocufed.evaluation.record import read_evaluation
from ocufed.evaluation.scores import SiteScores
from ocufed.study.plan import FittedModel
from ocufed.study.planner import plan_study
from ocufed.study.schema import UNNAMED
from ocufed.training.features import FeatureCache
from ocufed.training.trainer import Trainer
from small_sites import write_study

SIMCLR = {"method": "simclr", "rounds": 1}
ARMS = {
    "local": {"strategy": "local", "pretrain": SIMCLR},
    "pooled": {"strategy": "pooled"},
    "federated": {
        "strategy": "scaffold",
        "pretrain": SIMCLR | {"public": {"name": "open", "site": "south", "epochs": 1}},
        "personalize": {"epochs": 1},
    },
    "head": {
        "strategy": "fedavg",
        "model": {"trainable": "head"},
        "train": {"optimizer": "lbfgs"},
        "personalize": {},
    },
}


def test_no_stage_reads_a_held_out_patient_in_any_fold(federation, all_sites, tmp_path, monkeypatch):
    read, trained_on, now = defaultdict(set), defaultdict(set), {}
    load, of, steps_of = ImageCache.load, FeatureCache.of, Trainer._steps
    monkeypatch.setattr(
        ImageCache,
        "load",
        lambda self, paths, size: read[now["step"]].update(paths) or load(self, paths, size),
    )
    monkeypatch.setattr(
        FeatureCache, "of", lambda self, rows: read[now["step"]].update(rows["path"]) or of(self, rows)
    )
    monkeypatch.setattr(
        Trainer,
        "_steps",
        lambda self, rows, *rest: trained_on[now["step"]].update(rows["path"]) or steps_of(self, rows, *rest),
    )
    sites = {name: all_sites[name] for name in ("north", "south")}
    hospitals = federation(sites, policy={"min_cell": 1}, public={"open": all_sites["coast"]})
    hospitals.before = lambda site, task, config, data: now.update(step=config.step)
    study = write_study(tmp_path, arms=ARMS, evaluation={"folds": 3}, train={"rounds": 2, "patience": 1})
    record = hospitals.run(study)
    assert record.finished

    data = [SiteData(folder, record.study) for folder in sites.values()]

    def images_of_patients_in(fold, split):
        return {
            p for d in data for p in d.rows["path"][d.rows["patient"].isin(d.split(fold, split)["patient"])]
        }

    steps = plan_study(record.study).steps
    assert {step.kind for step in steps} >= {"public", "pretrain", "train", "personalize"}
    for position, step in enumerate(steps):
        if isinstance(step, FittedModel):
            assert read[position] >= images_of_patients_in(step.fold, "test")
        elif step.fold is None:
            assert len(read[position]) == 20 and all("coast" in path for path in read[position])
        else:
            held_out, watched = (images_of_patients_in(step.fold, split) for split in ("test", "validation"))
            assert held_out and not read[position] & held_out
            assert not trained_on[position] & watched
            # Under masks, a head is solved without a look at its validation patients.
            assert read[position] >= watched or step.method.reads_features


def test_an_external_site_only_evaluates(federation, all_sites, tmp_path):
    hospitals = federation(all_sites)
    record = hospitals.run(write_study(tmp_path, external=["coast"]))
    assert {task for site, task, *_ in hospitals.answers if site == "coast"} == {
        "describe",
        "score",
        "summarise",
        "finish",
    }
    assert record.sites["coast"].folds[0].test == 20


@pytest.mark.parametrize(("split", "moves"), [("test", True), ("validation", False)])
def test_thresholds_follow_out_of_fold_scores_alone(federation, tmp_path, monkeypatch, split, moves):
    arms = {"a": {"strategy": "fedavg", "personalize": {"epochs": 1}}}
    study = write_study(tmp_path, arms=arms, evaluation={"folds": 2, "operating_point": "youden"})

    def thresholds():
        hospitals = federation(policy={"min_cell": 1})
        hospitals.run(study, "train.rounds=1")
        found = read_evaluation(hospitals.download).findings[UNNAMED]
        return [
            found.threshold("a", model, fold, "north")
            for model in ("global", "personalized")
            for fold in (0, 1)
        ]

    honest, init = thresholds(), SiteScores.__init__

    def scrambled(self, cases, predictions, *more, **named):
        chosen = predictions["split"] == split
        scores = np.random.default_rng(0).uniform(size=chosen.sum())
        predictions.loc[chosen, ["p_0", "p_1"]] = np.column_stack([1 - scores, scores])
        init(self, cases, predictions, *more, **named)

    monkeypatch.setattr(SiteScores, "__init__", scrambled)
    assert (thresholds() != honest) == moves


def test_an_external_site_with_no_model_to_score_does_not_stop_the_study(federation, all_sites, tmp_path):
    study = write_study(tmp_path, external=["coast"], arms={"local": {"strategy": "local"}})
    assert federation(all_sites).run(study, "train.rounds=1").finished
