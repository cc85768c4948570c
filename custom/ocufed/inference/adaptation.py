"""Adapting a finished model to one site, on its frozen features. The site records the new model's file."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import get_args

import numpy as np
import pandas as pd
import torch
from scipy.special import logsumexp
from tqdm import tqdm

from ocufed.data.checks import image_problems, label_problems, preparation_problems
from ocufed.data.images import read_image
from ocufed.data.site import NO_CLASS, SiteData
from ocufed.data.usage import record_adaptation
from ocufed.errors import OcufedError
from ocufed.evaluation.estimates import Estimate, Floats, Note, count_patients, on_own_scale, proportion
from ocufed.folders import require_new_file
from ocufed.inference.cautions import FARTHEST, distances
from ocufed.inference.decision import scores, threshold_of
from ocufed.inference.refitting import (
    FEWEST_PATIENTS,
    FOLDS,
    HALF_WIDTH,
    Labels,
    Refitter,
    logits_of,
    patients_needed,
    probabilities_of,
)
from ocufed.inference.scoring import as_inputs, batch_size
from ocufed.models.ensemble import Ensemble, load_ensemble
from ocufed.models.model_file import FeatureSpread, ModelInfo, save_model
from ocufed.study.classes import classes_of
from ocufed.study.problems import refuse
from ocufed.study.schema import Arm, PreprocessingSettings, Scheme, Study, Task
from site_data_prep.site import read_site


def adapt(
    model: Path,
    site: Path,
    out: Path | None,
    *,
    sensitivity: float = 0.9,
    name: str | None = None,
    device: str = "auto",
    say: Callable[[str], None] = print,
) -> None:
    """Say what adapting gains, and write the adapted model to `out`. `name` is the site's, in its record."""
    if not 0 < sensitivity < 1:
        raise OcufedError(f"--sensitivity is a share between 0 and 1, such as 0.9, and {sensitivity} is not.")
    if out:
        require_new_file(out)
    ensemble, info = load_ensemble(model, device)
    name = name or site.resolve().name
    data = _read(site, info, say)
    rows = data.rows[data.rows["target"] != NO_CLASS]
    if rows.empty:
        say(f"{site} has no labels for this model, in the column '{info.label_column}'.")
        for line in _shift(_heads(ensemble), _features(ensemble, info, data.rows), info):
            say(line)
        if out:
            raise OcufedError(
                "No model was written: without labels, no correction of the threshold has proved reliable. "
                "Label about 100 consecutive patients, and prepare the site with --labels."
            )
        return

    labels = Labels(rows["target"].to_numpy(), pd.factorize(rows["patient"], sort=True)[0], info.positive)
    if not labels.suffice():
        found = rows.groupby("target")["patient"].nunique()
        counts = ", ".join(f"{found.get(i, 0)} {each}" for i, each in enumerate(info.classes))
        raise OcufedError(
            f"{site} has too few labelled patients ({counts}). Adapting needs at least {FEWEST_PATIENTS} "
            f"{'with the disease and as many without' if info.positive else 'in each of two classes'}. "
            "Label more."
        )
    if name in info.trained_at:
        say(f"Warning: a site named {name} trained this model. If it is this one, the figures flatter it.")
    features = _features(ensemble, info, rows)
    refitter = Refitter(_heads(ensemble), features, labels, sensitivity)
    adapted = refitter.adapt()
    record: dict[str, str | int | float] = {
        "site": name,
        "patients": count_patients(labels.patient),
        "images": len(rows),
        "head": "refitted" if adapted.refitted else "kept",
        "target": sensitivity,
    }
    say(
        f"{len(rows):,} labelled photographs of {record['patients']:,} patients. After is by {FOLDS}-fold "
        "cross-validation over patients, of every step. Intervals are 95%."
    )
    figures = _figures(refitter, labels, threshold_of(info))
    for row in (("", "Before", "After"), *((metric, *pair) for metric, pair in figures.items())):
        say("  {:14}{:28}{}".format(*row))
    record |= {metric: after for metric, (_, after) in figures.items()}
    say(
        "The head was refitted and recalibrated."
        if adapted.refitted
        else "The old head was kept, and only recalibrated: a refitted one was no better."
    )
    if info.positive:
        say(f"The threshold for a sensitivity of {sensitivity:g} is {adapted.threshold:.3g}.")
        say(_trust(count_patients(labels.patient[labels.truth]), sensitivity))
    if out:
        changes = {
            "adapted": record,
            "threshold": adapted.threshold if info.positive else None,
            "operating_point": "sensitivity" if info.positive else "default",
            "threshold_problem": None,
            "trained_at": tuple(dict.fromkeys((*info.trained_at, name))),
            "training_features": info.training_features and _widened(info.training_features, features[0]),
            "estimates": (),
        }
        states = [
            member.state_dict() | {"head.weight": head[:, :-1], "head.bias": head[:, -1]}
            for member, head in zip(ensemble.members, torch.tensor(adapted.heads).float(), strict=True)
        ]
        save_model(out, states, info.model_copy(update=changes))
        say(f"Adapted model: {out}")
        if warning := record_adaptation(out, data):
            say(f"Warning: {warning}")


def _read(site: Path, info: ModelInfo, say: Callable[[str], None]) -> SiteData:
    """The site as the model's study would have seen it, and refused where that study would refuse it."""
    prepared, (site_info, _) = info.preprocessing, read_site(site)
    study = Study(
        name="adapt",
        task=_task(info, site_info.grading_scale),
        sites=("site",),
        preprocessing=PreprocessingSettings(method=prepared.method, clahe=prepared.clahe),
        arms={"model": Arm(strategy="local", model=info.model)},
    )
    data, where = SiteData(site, study, external=True), str(site)
    problems = [*preparation_problems(where, data), *image_problems(where, data)]
    if data.column or site_info.unlabelled < site_info.kept:
        problems += label_problems(where, data)
    try:
        refuse(problems)
    except OcufedError as error:
        raise OcufedError(
            f"The site does not fit the study that made this model, whose classes are "
            f"{', '.join(info.classes)}.\n{error}"
        ) from None
    for warning in problems:
        say(f"Warning: {warning}")
    return data


def _task(info: ModelInfo, scale: str | None) -> Task:
    """The scheme of grades that gives the model's classes, if possible on `scale`. Or else those words."""
    listed = Task(images=info.preprocessing.images, labels=info.classes, column=info.label_column)
    schemes = (
        listed.model_copy(update={"labels": scheme, "scale": each})
        for each in filter(None, (scale, "icdr", "messidor"))
        for scheme in get_args(Scheme)
    )
    return next((task for task in schemes if classes_of(task).names == info.classes), listed)


def _heads(ensemble: Ensemble) -> Floats:
    heads = [torch.column_stack([member.head.weight, member.head.bias]) for member in ensemble.members]
    return torch.stack(heads).double().cpu().numpy()


def _features(ensemble: Ensemble, info: ModelInfo, rows: pd.DataFrame) -> Floats:
    paths, size, found = list(rows["path"]), batch_size(info), []
    for start in tqdm(range(0, len(paths), size), unit="batch", disable=None, leave=False):
        images = [read_image(path) for path in paths[start : start + size]]
        found.append(ensemble.features(as_inputs(images, ensemble, info)).cpu().numpy())
    return np.concatenate(found, axis=1)


def _figures(refitter: Refitter, labels: Labels, threshold: float) -> dict[str, tuple[str, str]]:
    """Before and after, by the figure's name."""
    before, (after, called) = probabilities_of(refitter.given), refitter.cross_validate()
    old, new = labels.area(before), labels.area(after)
    figures = {"AUC": (_figure(old.estimate()), _figure(new.estimate()))}
    variance = float(np.square(new.influence - old.influence).sum())
    figures["Gain in AUC"] = "", _figure(on_own_scale(new.value - old.value, variance))
    if labels.positive:
        for metric, side in (("Sensitivity", labels.truth), ("Specificity", ~labels.truth)):
            first, second = (
                _figure(proportion((answers == labels.truth)[side], labels.patient[side], Note.MISSING_CLASS))
                for answers in (labels.score(before) >= threshold, called)
            )
            figures[metric] = first, second
    return figures


def _figure(estimate: Estimate) -> str:
    ends = "" if estimate.low is None else f" ({estimate.low:.3f} to {estimate.high:.3f})"
    return f"{estimate.value:.3f}{ends}"


def _trust(diseased: int, sensitivity: float) -> str:
    needed = patients_needed(sensitivity)
    rests = f"It rests on {diseased:,} diseased patients"
    aim = f"a trustworthy threshold, whose sensitivity is known to within {HALF_WIDTH:g}"
    if diseased >= needed:
        return f"{rests}: enough for {aim}."
    return f"{rests}. {needed - diseased:,} more diseased patients are needed for {aim}."


def _widened(training: FeatureSpread, features: Floats) -> FeatureSpread:
    """Of an equal mixture, so that `predict` does not call the site's own photographs far."""
    mean, sd, here = np.array(training.mean), np.array(training.sd), features.astype(float)
    square = (mean**2 + sd**2 + np.square(here).mean(axis=0)) / 2
    return FeatureSpread.of_moments({"mean": (mean + here.mean(axis=0)) / 2, "square": square})


def mean_log_odds(heads: Floats, features: Floats, positive: tuple[int, ...]) -> float:
    """Of the score, at the mean of `features`. With two classes that is the mean of the images' log odds."""
    logits = logits_of(heads, features.mean(axis=1, keepdims=True))[0, 0]
    counted = np.isin(np.arange(len(logits)), positive)
    return float(logsumexp(logits[counted]) - logsumexp(logits[~counted]))


def _shift(heads: Floats, features: Floats, info: ModelInfo) -> Iterator[str]:
    """How far the site's photographs and scores lie from the training data's."""
    training = info.training_features
    if training:
        far = distances(features[0], training)
        yield (
            f"Photographs: their median distance from the training data is {np.median(far):.2f}, where the "
            f"training photographs' own is about 1. {np.mean(far > FARTHEST):.0%} of {len(far):,} lie beyond "
            f"{FARTHEST:g}, and would get a caution."
        )
    else:
        yield "This model does not record its training data's features, so no distance from them is known."
    if info.positive:
        score, threshold = scores(probabilities_of(logits_of(heads, features)), info), threshold_of(info)
        yield (
            f"Scores: the median is {np.median(score):.3f}, and {np.mean(score >= threshold):.0%} reach the "
            f"threshold of {threshold:.3g}."
        )
    if info.positive and training:
        here, there = (
            mean_log_odds(heads, f, info.positive) for f in (features, np.array([[training.mean]]))
        )
        yield (
            f"Their mean log odds are {here:.2f} here, and {there:.2f} in the training data. A camera and "
            "the rate of disease both move them, and only labels tell which did."
        )
