"""Seeded synthetic scores, and the exchanges run in one process."""

import numpy as np
import pandas as pd
from scipy.special import softmax
from sklearn.metrics import roc_auc_score

from ocufed.evaluation.at_server import evaluate
from ocufed.evaluation.at_site import Answers
from ocufed.evaluation.columns import USUAL_COLUMNS
from ocufed.evaluation.messages import Reply, Request
from ocufed.evaluation.models import models_of
from ocufed.evaluation.private import histogram, private_evaluation, private_operating_point
from ocufed.evaluation.scores import SiteScores
from ocufed.groups.register import Register
from ocufed.study.classes import classes_of
from ocufed.study.plan import FINAL
from ocufed.study.schema import Study

ARMS = {"local": {"strategy": "local"}, "fedavg": {"strategy": "fedavg", "personalize": {"epochs": 2}}}


def make_study(**changes):
    settings = {
        "name": "synthetic",
        "task": {"images": "fundus"},
        "sites": ["north", "south"],
        "external": ["west"],
        "share_local_models": True,
        "arms": ARMS,
    }
    return Study.model_validate(settings | changes)


def make_cases(study, patients, rng, grade_shares=(0.42, 0.13, 0.25, 0.12, 0.08)):
    """Two eyes a patient, mostly of the same grade."""
    of_label = classes_of(study.task).of_label
    labels = list(of_label)
    shares = np.array(grade_shares[: len(labels)])
    grade = np.repeat(rng.choice(len(labels), patients, p=shares / shares.sum()), 2)
    grade = np.where(rng.random(2 * patients) < 0.1, np.maximum(grade - 1, 0), grade)
    cases = pd.DataFrame(
        {
            "patient": np.repeat([f"MARKER-patient-{i}" for i in range(patients)], 2),
            "label": [labels[g] for g in grade],
            "source": [f"MARKER-file-{i}.jpg" for i in range(2 * patients)],
            "sex": np.repeat(rng.choice(["Female", "Male"], patients), 2),
            "age": np.repeat(rng.normal(58, 11, patients).round().astype(int).astype(str), 2),
            "ward": "MARKER-ward",
        },
        index=np.arange(2 * patients) * 3 + 7,
    )
    cases["target"] = cases["label"].map(of_label)
    return cases.dropna().astype({"target": int})


def make_scores(study, site, cases, rng, skill=None):
    """`skill` gives a model's separation of the classes, in standard deviations of its noise."""
    classes = len(classes_of(study.task).names)
    folds = study.evaluation.folds
    patient = pd.factorize(cases["patient"])[0]
    part = patient % (folds if folds > 1 else 5)
    difficulty = rng.normal(size=patient.max() + 1)[patient] * 0.7 + rng.normal(size=len(cases)) * 0.5
    shift = rng.normal() * 0.4
    frames = []
    for model in models_of(study):
        own = site in study.sites and model.owner in (None, site)
        if not own and (model.kind == "personalized" or (model.owner and not study.share_local_models)):
            continue
        strength = skill(model) if skill else {"local": 1.3, "global": 1.9, "personalized": 2.0}[model.kind]
        has_final = study.final and site in study.external and model.arm in study.trained_arms
        for fold in [*range(folds), FINAL] if has_final else range(folds):
            noise = difficulty + rng.normal(size=len(cases)) * 0.5 + shift
            position = cases["target"].to_numpy() + noise / strength
            probabilities = softmax(
                -((position[:, None] - np.arange(classes)) ** 2) * strength**2 * 0.7, axis=1
            )
            split = np.where(part == fold, "test", np.where(patient // 11 % 8 == fold % 8, "validation", ""))
            frame = pd.DataFrame(probabilities, columns=[f"p_{k}" for k in range(classes)]).assign(
                arm=model.arm,
                model=model.name,
                fold=fold,
                split="test" if site in study.external else split,
                case=cases.index,
            )
            frames.append(frame[frame["split"].isin(["test", "validation"] if own else ["test"])])
    return SiteScores(cases, pd.concat(frames, ignore_index=True) if frames else pd.DataFrame())


def make_sites(study, seed=0, patients=300, skill=None):
    rng = np.random.default_rng(seed)
    sizes = patients if isinstance(patients, dict) else dict.fromkeys(study.all_sites, patients)
    return {
        site: make_scores(study, site, make_cases(study, sizes[site], rng), rng, skill)
        for site in study.all_sites
    }


def run_exchanges(study, sites, min_cell=5, columns=USUAL_COLUMNS, sent=None):
    """Every message travels as JSON. `sent` collects the replies' text."""

    def ask(requests):
        replies = {}
        for site, request in requests.items():
            received = Request.model_validate_json(request.model_dump_json())
            register = Register(sites[site].patient, min_cell)
            text = Answers(study, site, sites[site], register).reply(received, columns).model_dump_json()
            if sent is not None:
                sent.append(text)
            replies[site] = Reply.model_validate_json(text)
        return replies

    return evaluate(study, ask)


def run_private(study, sites, sigma=2.0, seed=0):
    """The evaluation of a study under differential privacy, with seeded noise."""
    rng, classes = np.random.default_rng(seed), classes_of(study.task)

    def noised(site, split, key, threshold=None):
        sample = sites[site].samples(split, classes)[key]
        exact = histogram(sample.truth, sample.score, sample.patient, threshold)
        return exact + sigma * rng.normal(size=len(exact))

    points = {
        model.key: private_operating_point(
            [noised(site, "validation", model.key) for site in study.sites],
            [sigma] * len(study.sites),
            study.evaluation,
        )
        for model in models_of(study)
    }
    tested = {
        site: {key: noised(site, "test", key, point.threshold) for key, point in points.items()}
        for site in study.all_sites
    }
    return private_evaluation(study, tested, dict.fromkeys(tested, sigma), points)


def gathered(scores, arm, model, split="test"):
    """One model's predictions beside their cases."""
    rows = scores.predictions.query("arm == @arm and model == @model and split == @split")
    return rows.join(scores.cases, on="case")


def auc_within_folds(rows, truth="target", score="p_1"):
    """scikit-learn's AUC of each fold, weighted by its pairs of a positive and a negative."""
    folds = [fold for _, fold in rows.groupby("fold") if fold[truth].nunique() == 2]
    pairs = [fold[truth].sum() * (len(fold) - fold[truth].sum()) for fold in folds]
    return np.average([roc_auc_score(fold[truth], fold[score]) for fold in folds], weights=pairs)


def scores_from(target, scores, patient=None, **columns):
    """A site with two classes, all in one test set. `scores` holds each model's, by its key."""
    patient = np.arange(len(target)) if patient is None else patient
    cases = pd.DataFrame({"patient": patient, "target": np.asarray(target, dtype=int), **columns})
    frames = [
        pd.DataFrame({"p_0": 1 - np.asarray(score), "p_1": score, "case": cases.index}).assign(
            arm=key.split("/")[0], model=key.split("/")[1], fold=0, split="test"
        )
        for key, score in scores.items()
    ]
    return SiteScores(cases, pd.concat(frames, ignore_index=True))
