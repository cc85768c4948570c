"""The weights that a phase starts from."""

from ocufed.models.model_file import ModelInfo
from ocufed.models.weights import starting_weights
from ocufed.study.classes import classes_of
from ocufed.study.plan import Phase
from ocufed.study.schema import ModelSettings, Study
from ocufed.study.seeds import seed_for
from ocufed.updates.weighting import Arrays


def fresh_weights(study: Study, phase: Phase, pretrained: bool) -> Arrays:
    """The same for every arm and fold with this model. Members of an ensemble differ."""
    model = phase.model if pretrained else phase.model.model_copy(update={"pretrained": False})
    classes = len(classes_of(study.task).names)
    weights = starting_weights(model, phase.method, classes, seed_for(study.seed, "start", phase.member))
    return {name: tensor.numpy() for name, tensor in weights.items()}


def head_fits(given: ModelInfo, study: Study, model: ModelSettings) -> bool:
    return (given.classes, given.model.layers) == (classes_of(study.task).names, model.layers)


def with_encoder(weights: Arrays, source: Arrays) -> Arrays:
    return weights | {name: array for name, array in source.items() if name.startswith("encoder.")}


def continued(phase: Phase, fresh: Arrays, earlier: Arrays) -> Arrays:
    """What `phase` takes from the phase before it: everything, or after pretraining the encoder alone."""
    assert phase.start
    return earlier if phase.start.method == phase.method else with_encoder(fresh, earlier)
