"""The weights that a stage starts from."""

import numpy as np

from ocufed.models.model_file import ModelInfo, names_agree
from ocufed.models.weights import starting_weights
from ocufed.recipe import ModelSettings
from ocufed.study.classes import classes_by_finding, head_sizes
from ocufed.study.plan import Stage
from ocufed.study.schema import Study
from ocufed.study.seeds import seed_for
from ocufed.training.shapes import shapes_of
from ocufed.updates.weighting import Arrays


def fresh_weights(study: Study, stage: Stage, pretrained: bool) -> Arrays:
    """Return seeded weights, the same for every arm and fold with this model, but not for each member."""
    model = stage.model if pretrained else stage.model.model_copy(update={"pretrained": False})
    classes = sum(head_sizes(study.task))
    weights = starting_weights(model, stage.objective, classes, seed_for(study.seed, "start", stage.member))
    # What a network has only while it is fine-tuned starts at zero.
    whole = shapes_of(study, stage).whole
    return {name: weights[name].numpy() if name in weights else np.zeros(*whole[name]) for name in whole}


def head_fits(given: ModelInfo, study: Study, model: ModelSettings) -> bool:
    """Return whether the given model's head has the study's findings and classes, on the same layers."""
    classes = classes_by_finding(study.task)
    same_classes = [each.classes for each in given.findings] == [each.names for each in classes.values()]
    return same_classes and names_agree(given.by_name, classes) and given.model.layers == model.layers


def with_encoder(weights: Arrays, source: Arrays) -> Arrays:
    return weights | {name: array for name, array in source.items() if name.startswith("encoder.")}


def continued(stage: Stage, fresh: Arrays, earlier: Arrays) -> Arrays:
    """Return `fresh` with `earlier`, the result of the stage before, or after pretraining its encoder."""
    assert stage.start
    return fresh | earlier if stage.start.objective == stage.objective else with_encoder(fresh, earlier)
