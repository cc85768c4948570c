"""Adapting a finished model to one site, on its frozen features. The site records the new model's file."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from pydantic_core import to_json
from scipy.special import logsumexp

from ocufed.checks.data import image_problems, label_problems, preparation_problems, site_and_finding
from ocufed.data.images import read_image
from ocufed.data.site import SiteData
from ocufed.data.targets import NO_CLASS
from ocufed.data.usage import model_identity, record_adaptation
from ocufed.errors import OcufedError
from ocufed.evaluation.estimates import (
    Estimate,
    Floats,
    Note,
    count_patients,
    on_own_scale,
    proportion,
)
from ocufed.folders import require_new_file
from ocufed.inference.cautions import FARTHEST, distances
from ocufed.inference.decision import has_chosen_threshold, headed, threshold_of
from ocufed.inference.refitting import (
    FEWEST_PATIENTS,
    HALF_WIDTH,
    Adapted,
    Labels,
    Refitter,
    logits_of,
    patients_needed,
    probabilities_of,
)
from ocufed.methods.head import BIAS, WEIGHT
from ocufed.models.ensemble import Ensemble, load_ensemble
from ocufed.models.lineage import lineage_of, mark_of
from ocufed.models.model_file import FeatureSpread, FindingInfo, ModelInfo, save_model
from ocufed.seen.old_runs import runs_beside
from ocufed.seen.recall import recall
from ocufed.seen.records import Memory, Taught
from ocufed.seen.study import unwritten
from ocufed.study.classes import disease_score
from ocufed.study.privacy import guarantee_after_adapting
from ocufed.study.problems import Problem, refuse
from ocufed.study.records import Lesson, of_weights
from ocufed.study.schema import Arm, PreprocessingSettings, Study
from ocufed.training.features import FeatureExtractor
from site_data_prep.progress import Progress, Step, ignore
from site_data_prep.site import read_site

_NEEDS_LABELS = (
    "No model was written: without labels, no correction of the threshold has proved reliable. "
    "Label about 100 consecutive patients, and prepare the site with --labels."
)
_ALL_SEEN = (
    "the model has seen nearly all of these patients, or a site of this name trained it and no record says "
    "on whom. So no figure is given, and the threshold may find fewer cases than its target. Add patients "
    "who are new to the model, and adapt again."
)
# Among fewer diseased patients, one more who is found looks like a large gain in sensitivity.
_FEWEST_FOR_A_GAIN = 10


@dataclass(frozen=True)
class AdaptOptions:
    out: Path | None = None
    """The new model's file. Without it, the gain is only measured."""
    sensitivity: float = 0.9
    """The target of the new threshold."""
    name: str | None = None
    """The site's name in the new model. None is its folder's."""
    device: str = "auto"


@dataclass(frozen=True)
class Gain:
    """What adapting does for one finding, at a site that labels it."""

    images: int
    patients: int
    figures: dict[str, tuple[Estimate | None, Estimate]]
    """Each figure before and after, by its name. After is by cross-validation over patients.

    There are none if the model had seen nearly all the patients.
    """
    refitted: bool
    """False if the old head was kept, and only recalibrated."""
    threshold: float | None
    """None for a model that has no score of disease."""
    diseased: int
    """The patients that the threshold rests on."""
    set_aside: int = 0
    """Labelled patients who were not used, because the model had seen them."""
    unchanged: bool = False
    """True if adapting would have done harm, so that the old head and the old threshold were both kept."""


@dataclass(frozen=True)
class Adaptation:
    problems: list[Problem]
    gains: dict[str, Gain] = field(default_factory=dict)
    """By finding, whose name is "" in the short form. Empty if the site has no labels."""
    left_alone: dict[str, str] = field(default_factory=dict)
    """The other findings, whose heads and thresholds stay as they were, each with the reason."""
    shift: list[str] = field(default_factory=list)
    """Without labels: sentences on how far the site's photographs and scores lie from the training data's."""
    model: Path | None = None
    """The file that was written."""


@dataclass(frozen=True)
class _Sample:
    """The photographs on which one finding is adapted."""

    rows: pd.DataFrame
    set_aside: int
    is_measured: bool
    """False if they include patients whom the model has seen, for want of enough others."""


def adapt(model: Path, site: Path, options: AdaptOptions, progress: Progress = ignore) -> Adaptation:
    """Measure what adapting a model to a site gains, and write the adapted model if `options` name a file."""
    out, sensitivity = options.out, options.sensitivity
    if not 0 < sensitivity < 1:
        raise OcufedError(f"--sensitivity is a share between 0 and 1, such as 0.9, and {sensitivity} is not.")
    if out:
        require_new_file(out)
    ensemble, info = load_ensemble(model, options.device)
    name, (data, problems) = options.name or site.resolve().name, _read(site, info)
    labelled = {each.name: _labelled_rows(data, each.name) for each in info.findings}
    if all(rows.empty for rows in labelled.values()):
        columns = " or ".join(dict.fromkeys(f"'{each.definition.column}'" for each in info.findings))
        shift = [f"{site} has no labels for this model, in the column {columns}."]
        shift += _shift(_heads(ensemble), _features(ensemble, info, data.rows, progress), info)
        return Adaptation([*problems, Problem("--out", _NEEDS_LABELS)] if out else problems, shift=shift)

    left_alone = {
        each.name: _why_not_adapted(site, labelled[each.name], each)
        for each in info.findings
        if not _labels(labelled[each.name], each).suffice()
    }
    if len(left_alone) == len(info.findings):
        raise OcufedError("\n".join(headed(*each) for each in left_alone.items()))
    is_new = _is_new(model, info, data, name)
    samples = {
        each.name: _sample(labelled[each.name], is_new, each)
        for each in info.findings
        if each.name not in left_alone
    }
    used = data.rows[data.rows.index.isin(np.concatenate([each.rows.index for each in samples.values()]))]
    heads, features, gains = _heads(ensemble), _features(ensemble, info, used, progress), {}
    for finding, sample in samples.items():
        if not sample.is_measured:
            problems.append(Problem(site_and_finding(str(site), finding), _ALL_SEEN, warning=True))
        rows, own = info.rows[finding], features.take(used.index.get_indexer(sample.rows.index), axis=1)
        heads[:, rows], gains[finding] = _adapt_finding(
            info.by_name[finding], heads[:, rows], own, sample, sensitivity
        )
    if out:
        new = _adapted_info(info, name, sensitivity, gains, features[0])
        mark = mark_of(model_identity(model), to_json(new.header()).decode(), heads.tobytes().hex())
        if not Memory(site).write(mark, Taught.of(data, name)):
            problems.append(Problem(str(site), unwritten(site), warning=True))
        keeps_a_threshold = left_alone or any(gain.unchanged for gain in gains.values())
        before = lineage_of(info) if keeps_a_threshold else of_weights(lineage_of(info))
        # A model that says nothing of its patients leaves a gap, which the lineage must show.
        lineage = (*(before or [Lesson(sites=())]), Lesson(mark=mark, sites=(name,)))
        save_model(out, _with_heads(ensemble, heads), new.model_copy(update={"lineage": lineage}))
        if lost := lost_guarantee(info):
            problems.append(Problem(str(out), lost, warning=True))
        if warning := record_adaptation(out, data):
            problems.append(Problem(str(site), warning, warning=True))
    return Adaptation(problems, gains, left_alone, model=out)


def _adapt_finding(
    finding: FindingInfo, heads: Floats, features: Floats, sample: _Sample, sensitivity: float
) -> tuple[Floats, Gain]:
    """Return one finding's rows of the heads after adapting, and what that gained."""
    labels = _labels(sample.rows, finding)
    refitter = Refitter(heads, features, labels, sensitivity)
    adapted, figures = refitter.adapt(), _figures(refitter, labels, threshold_of(finding))
    diseased = count_patients(labels.patient[labels.truth])
    if unchanged := has_chosen_threshold(finding) and _does_harm(figures, diseased, sensitivity):
        adapted = Adapted(heads, False, threshold_of(finding))
        figures = {metric: (before, before) for metric, (before, _) in figures.items() if before}
    return adapted.heads, Gain(
        images=len(sample.rows),
        patients=count_patients(labels.patient),
        figures=figures if sample.is_measured else {},
        refitted=adapted.refitted,
        threshold=adapted.threshold if finding.positive else None,
        diseased=diseased,
        set_aside=sample.set_aside,
        unchanged=unchanged,
    )


def _labelled_rows(data: SiteData, finding: str) -> pd.DataFrame:
    rows = data.about(finding).rows
    return rows[rows["target"] != NO_CLASS]


def _labels(rows: pd.DataFrame, finding: FindingInfo) -> Labels:
    return Labels(rows["target"].to_numpy(), pd.factorize(rows["patient"], sort=True)[0], finding.positive)


def _sample(rows: pd.DataFrame, is_new: pd.Series, finding: FindingInfo) -> _Sample:
    """Return those of a finding's labelled rows whose patients are new to the model, if they are enough."""
    # A model scores the patients that it has seen too well, for figures and for a threshold alike.
    new = rows[is_new.loc[rows.index]]
    if not _labels(new, finding).suffice():
        return _Sample(rows, set_aside=0, is_measured=False)
    return _Sample(new, rows["patient"].nunique() - new["patient"].nunique(), is_measured=True)


def _is_new(model: Path, info: ModelInfo, data: SiteData, name: str) -> pd.Series:
    """Return whether each row's patient is one whom the model has not seen."""
    memory = Memory(data.folder, runs=tuple((run.name, run) for run in runs_beside([model])))
    seen = recall(data, name, of_weights(lineage_of(info)), memory)
    return ~data.rows["patient"].isin(seen.patients) & (not seen.unrecorded)


def _does_harm(figures: Mapping[str, tuple[Estimate | None, Estimate]], diseased: int, target: float) -> bool:
    """Return whether adapting clearly loses specificity, and the patients do not show the need for that.

    They show it if the old threshold clearly misses the target, or if enough of them have the disease and
    more sensitivity is gained than specificity is lost.
    """
    if "Specificity" not in figures:
        return False
    (found, now_found), (cleared, now_cleared) = figures["Sensitivity"], figures["Specificity"]
    assert found and cleared
    if (found.high or 0) < target or (now_cleared.high or 0) >= (cleared.value or 0):
        return False
    gained = (now_found.value or 0) - (found.value or 0) if diseased >= _FEWEST_FOR_A_GAIN else 0
    return gained < (cleared.value or 0) - (now_cleared.value or 0)


def _why_not_adapted(site: Path, rows: pd.DataFrame, finding: FindingInfo) -> str:
    if rows.empty:
        return f"{site} has no labels in a column '{finding.definition.column}'."
    found = rows.groupby("target")["patient"].nunique()
    counts = ", ".join(f"{found.get(i, 0)} {each}" for i, each in enumerate(finding.classes))
    return (
        f"{site} has too few labelled patients ({counts}). Adapting needs at least {FEWEST_PATIENTS} "
        f"{'with the disease and as many without' if finding.positive else 'in each of two classes'}. "
        "Label more."
    )


def _adapted_info(
    info: ModelInfo, site: str, sensitivity: float, gains: Mapping[str, Gain], features: Floats
) -> ModelInfo:
    """Return the adapted model's record. A finding without a gain keeps its own."""
    findings = info.by_name | {
        name: _adapted_finding(info.by_name[name], site, sensitivity, gain, lost_guarantee(info))
        for name, gain in gains.items()
    }
    changes = {
        "findings": tuple(findings.values()),
        "privacy": info.privacy.model_copy(update={"epsilon": None}),
        "trained_at": tuple(dict.fromkeys((*info.trained_at, site))),
        "training_features": info.training_features and _widened(info.training_features, features),
    }
    return info.model_copy(update=changes)


def _adapted_finding(
    finding: FindingInfo, site: str, sensitivity: float, gain: Gain, lost: str
) -> FindingInfo:
    """Return an adapted finding's record. `lost` says what became of the model's differential privacy."""
    record: dict[str, str | int | float] = {
        "site": site,
        "patients": gain.patients,
        "images": gain.images,
        "head": "refitted" if gain.refitted else "kept",
        "target": sensitivity,
    }
    if gain.unchanged:
        record["threshold"] = "kept"
    if lost:
        record["privacy"] = lost
    changes = {
        "adapted": record | {metric: figure_text(after) for metric, (_, after) in gain.figures.items()},
        "threshold": gain.threshold,
        "operating_point": "sensitivity" if finding.positive else "default",
        "target": sensitivity if finding.positive else None,
        "threshold_problem": None,
        "threshold_by_patient": False,
        "threshold_chosen_on": None,
        "labelled_at": tuple(dict.fromkeys((*finding.labelled_at, site))),
        "estimates": (),
    }
    return finding.model_copy(update=changes)


def lost_guarantee(info: ModelInfo) -> str:
    """Return what adapting does to the model's differential privacy, or '' if it never had any."""
    if info.privacy.epsilon:
        return guarantee_after_adapting(info.privacy.epsilon, info.privacy.delta)
    told = (each.adapted["privacy"] for each in info.findings if each.adapted and "privacy" in each.adapted)
    return str(next(told, ""))


def _read(site: Path, info: ModelInfo) -> tuple[SiteData, list[Problem]]:
    """Return the site as the model's study would see it, and its warnings. Raise if it does not fit."""
    prepared, (site_info, _) = info.preprocessing, read_site(site)
    study = Study(
        name="adapt",
        task=info.task(site_info.grading_scale),
        sites=("site",),
        preprocessing=PreprocessingSettings(method=prepared.method, clahe=prepared.clahe),
        arms={"model": Arm(strategy="local", model=info.model)},
    )
    data, where = SiteData(site, study, external=True), str(site)
    problems = [each for each in preparation_problems(where, data) if not each.warning]
    problems += [*_size_problems(where, site_info.preprocessing.size, info), *image_problems(where, data)]
    if any(each.column for each in data.by_finding.values()) or site_info.unlabelled < site_info.kept:
        problems += label_problems(where, data)
    try:
        refuse(problems)
    except OcufedError as error:
        classes = "; ".join(headed(each.name, ", ".join(each.classes)) for each in info.findings)
        raise OcufedError(
            f"The site does not fit the study that made this model, whose classes are {classes}.\n{error}"
        ) from None
    return data, problems


def _size_problems(site: str, size: int, info: ModelInfo) -> Iterator[Problem]:
    """Refuse images with more or less detail than those that `predict` will give the model."""
    if min(size, info.model.size) != min(info.preprocessing.size, info.model.size):
        yield Problem(
            site,
            f"was prepared at {size} px, and this model screens photographs prepared at "
            f"{info.preprocessing.size} px, so a threshold that is set here would not hold in use. Prepare "
            f"it again with --size {info.preprocessing.size}.",
        )


def _heads(ensemble: Ensemble) -> Floats:
    heads = [torch.column_stack([member.head.weight, member.head.bias]) for member in ensemble.members]
    return torch.stack(heads).double().cpu().numpy()


def _with_heads(ensemble: Ensemble, heads: Floats) -> list[dict[str, torch.Tensor]]:
    """Return the members' state dicts, on the CPU, with these heads."""
    states = (
        member.state_dict() | {WEIGHT: head[:, :-1], BIAS: head[:, -1]}
        for member, head in zip(ensemble.members, torch.tensor(heads).float(), strict=True)
    )
    return [{key: tensor.cpu() for key, tensor in state.items()} for state in states]


def _features(ensemble: Ensemble, info: ModelInfo, rows: pd.DataFrame, progress: Progress) -> Floats:
    extractor, paths = FeatureExtractor(ensemble.encoders, info.model.size), list(rows["path"])
    return extractor.of(
        paths, read_image, lambda done: progress(Step("Computing features", done, len(paths)))
    )


def _figures(
    refitter: Refitter, labels: Labels, threshold: float
) -> dict[str, tuple[Estimate | None, Estimate]]:
    """Return each figure before and after adapting, by its name."""
    before, (after, called) = probabilities_of(refitter.given), refitter.cross_validate()
    # Each fold has its own adaptation, so only its own scores are ranked against each other.
    fold = np.argmax(list(labels.folds()), axis=0)
    old, new = labels.area(before, fold), labels.area(after, fold)
    variance = float(np.square(new.influence - old.influence).sum())
    figures: dict[str, tuple[Estimate | None, Estimate]] = {
        "AUC": (labels.area(before).estimate(), new.estimate()),
        "Gain in AUC": (None, on_own_scale(new.value - old.value, variance)),
    }
    if labels.positive:
        for metric, side in (("Sensitivity", labels.truth), ("Specificity", ~labels.truth)):
            first, second = (
                proportion((answers == labels.truth)[side], labels.patient[side], Note.MISSING_CLASS)
                for answers in (labels.score(before) >= threshold, called)
            )
            figures[metric] = first, second
    return figures


def figure_text(estimate: Estimate | None) -> str:
    """Return a figure with its interval, such as "0.912 (0.870 to 0.941)"."""
    if estimate is None:
        return ""
    ends = "" if estimate.low is None else f" ({estimate.low:.3f} to {estimate.high:.3f})"
    return f"{estimate.value:.3f}{ends}"


def about_trust(diseased: int, sensitivity: float) -> str:
    """Return a sentence on whether a threshold rests on enough diseased patients."""
    needed = patients_needed(sensitivity)
    rests = f"It rests on {diseased:,} diseased patients"
    aim = f"a trustworthy threshold, whose sensitivity is known to within {HALF_WIDTH:g}"
    if diseased >= needed:
        return f"{rests}: enough for {aim}."
    return f"{rests}. {needed - diseased:,} more diseased patients are needed for {aim}."


def _widened(training: FeatureSpread, features: Floats) -> FeatureSpread:
    """Return the spread of an equal mixture of both, so that `predict` does not call the site's own far."""
    mean, sd, here = np.array(training.mean), np.array(training.sd), features.astype(float)
    square = (mean**2 + sd**2 + np.square(here).mean(axis=0)) / 2
    return FeatureSpread.of_moments({"mean": (mean + here.mean(axis=0)) / 2, "square": square})


def mean_log_odds(heads: Floats, features: Floats, positive: tuple[int, ...]) -> float:
    """Return the score's log odds at the mean of `features`. With two classes, that is the images' mean."""
    logits = logits_of(heads, features.mean(axis=1, keepdims=True))[0, 0]
    counted = np.isin(np.arange(len(logits)), positive)
    return float(logsumexp(logits[counted]) - logsumexp(logits[~counted]))


def _shift(heads: Floats, features: Floats, info: ModelInfo) -> Iterator[str]:
    """Yield sentences on how far the site's photographs and scores lie from the training data's."""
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
    for finding in (each for each in info.findings if each.positive):
        for sentence in _score_shift(heads[:, info.rows[finding.name]], features, finding, training):
            yield headed(finding.name, sentence)


def _score_shift(
    heads: Floats, features: Floats, finding: FindingInfo, training: FeatureSpread | None
) -> Iterator[str]:
    """Yield sentences on one finding's scores. `heads` are its rows."""
    score = disease_score(probabilities_of(logits_of(heads, features)), finding.positive)
    threshold = threshold_of(finding)
    yield (
        f"Scores: the median is {np.median(score):.3f}, and {np.mean(score >= threshold):.0%} reach the "
        f"threshold of {threshold:.3g}."
    )
    if training:
        here, there = (
            mean_log_odds(heads, f, finding.positive) for f in (features, np.array([[training.mean]]))
        )
        yield (
            f"Their mean log odds are {here:.2f} here, and {there:.2f} in the training data. A camera and "
            "the rate of disease both move them, and only labels tell which did."
        )
