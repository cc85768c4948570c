"""The tasks that train: a round of a federation, and a round of a model that stays at the site."""

import numpy as np

from ocufed.inference.site_page import draw_reconstructions
from ocufed.messages import Curves, Message, TaskConfig
from ocufed.site.context import Site
from ocufed.study.plan import Phase
from ocufed.study.records import Training, Validation
from ocufed.study.schema import PretrainSettings
from ocufed.training.selection import kept_round, out_of_patience
from ocufed.training.start import continued
from ocufed.updates.weighting import Arrays

RECONSTRUCTIONS = "reconstructions"
_IMAGES_REBUILT = 4


def receive(site: Site, config: TaskConfig, tensors: dict[str, Arrays]) -> Message:
    """Keep the part of a model that is frozen, so that it need not travel again."""
    key = site.phase(config).frozen_key
    assert key
    site.checkpoints.save_result(key, tensors["weights"])
    return Message()


def moments(site: Site, config: TaskConfig, tensors: dict[str, Arrays]) -> Message:
    """The mean and mean square of each feature over the training images."""
    fitter = site.head_fitter(site.phase(config))
    curves = Curves(training=Training(loss=0.0, images=fitter.images))
    return Message({"curves": curves}, {"moments": fitter.moments()})


def gradient(site: Site, config: TaskConfig, tensors: dict[str, Arrays]) -> Message:
    """A round of a linear probe."""
    phase, head = site.phase(config), tensors["weights"]
    fitter = site.head_fitter(phase)
    fitter.weigh_classes_by(tensors["classes"]["counts"])
    loss, of_head = fitter.gradient(head)
    validation = _if_enough_patients(site, phase, _validation(site, phase, head))
    curves = Curves(training=Training(loss=loss, images=fitter.images), validation=validation)
    return Message({"curves": curves}, {"gradient": of_head})


def train(site: Site, config: TaskConfig, tensors: dict[str, Arrays]) -> Message:
    """Validates the model that ended the round before, since it is here anyway, and trains on from it."""
    phase, weights = site.phase(config), tensors["weights"]
    validation = _validation(site, phase, weights) if config.round > 1 else None
    accepted = config.accepted.get(site.name, 0)
    result = site.trainer(phase).train_round(
        config.round,
        tensors,
        site.checkpoints.load_round(phase.key, accepted) if accepted else {},
        config.mu,
        site.stop_if_aborted,
    )
    # The server may never hear of this round, and may step back from the accepted one if that is damaged.
    site.checkpoints.save_round(phase.key, config.round, result.state, keep=[accepted, accepted - 1])
    curves = Curves(training=result.training, validation=_if_enough_patients(site, phase, validation))
    return Message({"curves": curves}, result.update)


def validate(site: Site, config: TaskConfig, tensors: dict[str, Arrays]) -> Message:
    """The model that ended a phase's last round."""
    phase = site.phase(config)
    validation = _validation(site, phase, tensors["weights"])
    _illustrate(site, phase)
    return Message({"curves": Curves(validation=_if_enough_patients(site, phase, validation))})


def train_alone(site: Site, config: TaskConfig, tensors: dict[str, Arrays]) -> Message:
    """A round of a local or personalized model. The site chooses the round to keep, and when to stop."""
    phase, checkpoints = site.phase(config), site.checkpoints
    if phase.strategy.reads_features:
        return _solve_alone(site, phase, tensors["weights"])
    if config.round > 1:
        state = checkpoints.load_round(phase.key, config.round - 1)
    elif phase.start and phase.start.at_sites:
        state = {"weights": continued(phase, tensors["weights"], checkpoints.load_result(phase.start.key))}
    else:
        state = {"weights": tensors["weights"]}
    start = {"weights": state["weights"]}
    result = site.trainer(phase).train_round(config.round, start, state, check_abort=site.stop_if_aborted)
    validation = _validation(site, phase, result.update["weights"])

    history = np.append(state.get("history", {}).get("loss", []), validation.loss if validation else np.nan)
    losses = [{} if np.isnan(loss) else {site.name: Training(loss=loss, images=1)} for loss in history]
    # As in `train`, the two rounds before stay, each with its own best.
    keep = [each for back in (1, 2) for each in (config.round - back, kept_round(phase.fit, losses[:-back]))]
    state = result.state | result.update | {"history": {"loss": history}}
    checkpoints.save_round(phase.key, config.round, state, keep)

    kept = None
    if config.round in (phase.fit.rounds, config.last_rounds.get(site.name)) or out_of_patience(
        phase.fit, losses
    ):
        kept = kept_round(phase.fit, losses)
        checkpoints.save_result(phase.key, checkpoints.load_round(phase.key, kept)["weights"])
        _illustrate(site, phase)
    told = _if_enough_patients(site, phase, validation)
    return Message({"curves": Curves(training=result.training, validation=told, kept=kept)})


def _solve_alone(site: Site, phase: Phase, origin: Arrays) -> Message:
    head, training, converged = site.head_fitter(phase).solve_alone(origin)
    site.checkpoints.save_result(phase.key, head)
    validation = _if_enough_patients(site, phase, _validation(site, phase, head))
    return Message({"curves": Curves(training=training, validation=validation, kept=1, converged=converged)})


def _validation(site: Site, phase: Phase, weights: Arrays) -> Validation | None:
    return site.scorer(phase).validate(weights, site.rows(phase, "validation"))


def _if_enough_patients(site: Site, phase: Phase, validation: Validation | None) -> Validation | None:
    """The loss of a few patients is nearly one patient's score."""
    patients = site.rows(phase, "validation")["patient"].nunique()
    return validation if patients >= site.settings.policy.min_cell else None


def _illustrate(site: Site, phase: Phase) -> None:
    """What the MAE that was last validated makes of a few validation images, for the site's own page."""
    rows = site.rows(phase, "validation").head(_IMAGES_REBUILT)
    if isinstance(phase.fit, PretrainSettings) and phase.method == "mae" and phase.fold == 0 and len(rows):
        out = site.folder / RECONSTRUCTIONS / f"{site.plan.arm_of(phase)}.png"
        out.parent.mkdir(parents=True, exist_ok=True)
        images = np.stack(site.images.load(rows["path"], phase.model.size))
        draw_reconstructions(site.trainer(phase).network, images, phase.fit.mask_ratio, out)
