"""The tasks that train a network: a round of a federation, and a round of a model that stays at the site."""

import numpy as np

from ocufed.inference.site_page import draw_reconstructions
from ocufed.messages import Curves, Message, Refusal, TaskConfig
from ocufed.methods.head import moments
from ocufed.methods.head_method import MOMENTS
from ocufed.recipe import PretrainSettings
from ocufed.release.release import layout_in
from ocufed.site.context import Site
from ocufed.study.plan import Stage
from ocufed.study.records import Training, Validation
from ocufed.training.head import silence_rare_features
from ocufed.training.selection import kept_round, out_of_patience
from ocufed.training.shapes import shapes_of
from ocufed.training.start import continued
from ocufed.updates.weighting import Arrays, Tensors

RECONSTRUCTIONS = "reconstructions"
_IMAGES_REBUILT = 4


def receive(site: Site, config: TaskConfig, tensors: Tensors) -> Message:
    """Keep the part of a model that is frozen, so that it need not travel again."""
    stage = site.stage(config)
    assert stage.frozen_key
    shapes = shapes_of(site.study, stage)
    # Cached features are named after the weights' bytes, which as another type would be another encoder.
    if layout_in(tensors["weights"]) != {name: shapes.whole[name] for name in shapes.frozen}:
        raise Refusal("policy", "The frozen weights have other names, shapes or types than the study's.")
    site.checkpoints.save_result(stage.frozen_key, tensors["weights"])
    return Message()


def train(site: Site, config: TaskConfig, tensors: Tensors) -> Message:
    """Train one round from the global model. That model ended the round before, and is validated first."""
    stage, weights = site.stage(config), tensors["weights"]
    validation = validation_of(site, stage, weights) if config.round > 1 else None
    accepted = config.accepted.get(site.name, 0)
    result = site.trainer(stage).train_round(
        config.round,
        tensors,
        site.checkpoints.load_state(stage.key, accepted) if accepted else {},
        config.settings,
        site.stop_if_aborted,
    )
    # The server may never hear of this round, and may step back from the accepted one if that is damaged.
    site.checkpoints.save_state(stage.key, config.round, result.state, keep=[accepted, accepted - 1])
    curves = Curves(training=result.training, validation=if_enough_patients(site, stage, validation))
    return Message({"curves": curves}, result.update)


def validate(site: Site, config: TaskConfig, tensors: Tensors) -> Message:
    """Validate the model that ended a stage's last round."""
    stage = site.stage(config)
    validation = validation_of(site, stage, tensors["weights"])
    _illustrate(site, stage)
    return Message({"curves": Curves(validation=if_enough_patients(site, stage, validation))})


def tuned_moments(site: Site, config: TaskConfig, tensors: Tensors) -> Message:
    """Describe a tuned network's features, over the very images that an exact head's sums would cover."""
    stage = site.stage(config)
    rows = site.rows(stage, "train")
    features = site.trainer(stage).features(tensors["weights"], rows, site.stop_if_aborted)
    silence_rare_features(features, rows, site.settings.policy.min_cell)
    curves = Curves(training=Training(loss=0, images=len(rows)))
    return Message({"curves": curves}, {MOMENTS: moments(features)})


def train_alone(site: Site, config: TaskConfig, tensors: Tensors) -> Message:
    """Train one round of a local or personalized model. The site chooses when to stop, and what to keep."""
    stage, checkpoints = site.stage(config), site.checkpoints
    if config.round > 1:
        state = checkpoints.load_round(stage.key, config.round - 1)
    elif stage.start and stage.start.at_sites:
        state = {"weights": continued(stage, tensors["weights"], checkpoints.whole_result(stage.start))}
    else:
        state = {"weights": tensors["weights"]}
    start = {"weights": state["weights"]}
    result = site.trainer(stage).train_round(config.round, start, state, check_abort=site.stop_if_aborted)
    validation = validation_of(site, stage, result.update["weights"])

    history = np.append(state.get("history", {}).get("loss", []), validation.loss if validation else np.nan)
    losses = [{} if np.isnan(loss) else {site.name: Training(loss=loss, images=1)} for loss in history]
    # As in `train`, the two rounds before stay, each with its own best.
    keep = [each for back in (1, 2) for each in (config.round - back, kept_round(stage.fit, losses[:-back]))]
    state = result.state | result.update | {"history": {"loss": history}}
    checkpoints.save_round(stage.key, config.round, state, keep)

    kept = None
    if config.round in (stage.fit.rounds, config.last_rounds.get(site.name)) or out_of_patience(
        stage.fit, losses
    ):
        kept = kept_round(stage.fit, losses)
        checkpoints.save_result(stage.key, checkpoints.load_round(stage.key, kept)["weights"])
        _illustrate(site, stage)
    if not site.tells_own_losses(stage):
        return Message({"curves": Curves(kept=kept)})
    told = if_enough_patients(site, stage, validation)
    return Message({"curves": Curves(training=result.training, validation=told, kept=kept)})


def validation_of(site: Site, stage: Stage, weights: Arrays) -> Validation | None:
    return site.scorer(stage).validate(weights, site.rows(stage, "validation"))


def if_enough_patients(site: Site, stage: Stage, validation: Validation | None) -> Validation | None:
    """Return the validation if it may leave. The loss of a few patients is nearly one patient's score."""
    patients = site.rows(stage, "validation")["patient"].nunique()
    return validation if patients >= site.settings.policy.min_cell else None


def _illustrate(site: Site, stage: Stage) -> None:
    """Draw how the MAE that was last validated rebuilds a few validation images, for the site's own page."""
    rows = site.rows(stage, "validation").head(_IMAGES_REBUILT)
    if isinstance(stage.fit, PretrainSettings) and stage.objective == "mae" and stage.fold == 0 and len(rows):
        out = site.folder / RECONSTRUCTIONS / f"{site.plan.arm_of(stage)}.png"
        out.parent.mkdir(parents=True, exist_ok=True)
        images = np.stack(site.images.load(rows["path"], stage.model.size))
        draw_reconstructions(site.trainer(stage).network, images, stage.fit.mask_ratio, out)
