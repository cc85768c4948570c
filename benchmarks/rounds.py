"""A stage's result by the product's own solver, trainer and methods, with no server between them."""

from ocufed.data.images import ImageCache
from ocufed.methods.exact_head import ExactHead
from ocufed.methods.head import WEIGHT, blank_head
from ocufed.study.classes import classes_of, disease_score
from ocufed.training.device import choose_device
from ocufed.training.features import FeatureCache
from ocufed.training.head import HeadFitter
from ocufed.training.shapes import shapes_of
from ocufed.training.trainer import Trainer
from ocufed.updates.compression import tagged, with_tag
from ocufed.updates.weighting import weighted_sum

_IMAGES = ImageCache(4096)


def solved_head(study, model, fit, weights, rows, folders):
    """Return the exact head on the backbone in `weights`, and its fitter. `folders` cache the features."""
    features = FeatureCache(model, weights, folders, choose_device(study.compute), lambda: None)
    fitter = HeadFitter(fit, [len(weights[WEIGHT])], rows, features)
    return ExactHead().solve_alone(fitter, blank_head(*weights[WEIGHT].shape), fit).weights, fitter


def after_rounds(study, stage, weights, rows, checkpoints=None, rounds=None):
    """Return the weights after the last round, or after `rounds`. It goes on from any `checkpoints`."""
    sites = {"all": rows} if stage.scope == "pooled" else dict(list(rows.groupby("site")))
    device, parameters = choose_device(study.compute), shapes_of(study, stage).parameters
    trainers = {site: Trainer(study, stage, own, _IMAGES, device) for site, own in sites.items()}
    state, kept = stage.method.first_state({name: weights[name] for name in parameters}), {}
    numbers = range(1, stage.fit.rounds + 1)[:rounds]
    if done := max((n for n in numbers if checkpoints and checkpoints.has_round(stage.key, n)), default=0):
        stored = checkpoints.load_round(stage.key, done)
        weights, state = stored["weights"], with_tag("server", stored)
        kept = {site: with_tag(site, stored) for site in sites}
    for number in numbers[done:]:
        updates = {}
        for site, trainer in trainers.items():
            result = trainer.train_round(number, {"weights": weights}, kept.pop(site, {}))
            updates[site], kept[site] = result.update["weights"], result.state
        mean = weighted_sum(updates, {site: len(own) for site, own in sites.items()})
        weights, state = stage.method.step(weights, {"weights": mean}, state, parameters)
        if checkpoints:
            stored = {"weights": weights}
            for holder, own in (kept | {"server": state}).items():
                stored |= tagged(holder, own)
            checkpoints.save_round(stage.key, number, stored, keep=[])
    return weights


def scores_of(study, stage, weights, rows):
    """Return each image's score of disease."""
    trainer = Trainer(study, stage, rows, _IMAGES, choose_device(study.compute))
    return disease_score(trainer.probabilities(weights, rows), classes_of(study.task).positive)
