"""The tasks that train: a round of a federation, and a round of a model that stays at the site."""

import numpy as np

from ocufed.federation.messages import SERVER_VARIATE, WEIGHTS, Curves, Message, Order
from ocufed.federation.site.context import Site
from ocufed.inference.site_page import draw_reconstructions
from ocufed.study.plan import Phase
from ocufed.study.records import Training, Validation
from ocufed.study.schema import PretrainSettings
from ocufed.training.averaging import Arrays
from ocufed.training.selection import kept_round, out_of_patience
from ocufed.training.start import continued

RECONSTRUCTIONS = "reconstructions"
_IMAGES_REBUILT = 4


def receive(site: Site, order: Order, tensors: dict[str, Arrays]) -> Message:
    """Keep the part of a model that is frozen, so that it need not travel again."""
    key = site.phase(order).frozen_key
    assert key
    site.checkpoints.save_result(key, tensors[WEIGHTS])
    return Message()


def moments(site: Site, order: Order, tensors: dict[str, Arrays]) -> Message:
    """The mean and mean square of each feature over the training images."""
    fitter = site.head_fitter(site.phase(order))
    curves = Curves(training=Training(loss=0.0, images=fitter.images))
    return Message({"curves": curves}, {"moments": fitter.moments()})


def gradient(site: Site, order: Order, tensors: dict[str, Arrays]) -> Message:
    """A round of a convex phase."""
    phase, head = site.phase(order), tensors[WEIGHTS]
    fitter = site.head_fitter(phase)
    loss, slope = fitter.slope(head)
    validation = _if_enough_patients(site, phase, _validation(site, phase, head))
    curves = Curves(training=Training(loss=loss, images=fitter.images), validation=validation)
    return Message({"curves": curves}, {"gradient": slope})


def train(site: Site, order: Order, tensors: dict[str, Arrays]) -> Message:
    """Validates the model that ended the round before, since it is here anyway, and trains on from it."""
    phase, weights = site.phase(order), tensors[WEIGHTS]
    validation = _validation(site, phase, weights) if order.round > 1 else None
    accepted = order.accepted.get(site.name, 0)
    result = site.trainer(phase).train_round(
        order.round,
        weights,
        site.checkpoints.load_round(phase.key, accepted) if accepted else {},
        mu=order.mu,
        server_variate=tensors.get(SERVER_VARIATE),
        checkpoint=site.stop_if_aborted,
    )
    # The server may never hear of this round, and may step back from the accepted one if that is damaged.
    site.checkpoints.save_round(phase.key, order.round, result.state, keep=[accepted, accepted - 1])
    curves = Curves(training=result.training, validation=_if_enough_patients(site, phase, validation))
    update = {"weights": result.weights} | (
        {"variates": result.variate_change} if result.variate_change else {}
    )
    return Message({"curves": curves}, update)


def validate(site: Site, order: Order, tensors: dict[str, Arrays]) -> Message:
    """The model that ended a phase's last round."""
    phase = site.phase(order)
    validation = _validation(site, phase, tensors[WEIGHTS])
    _illustrate(site, phase)
    return Message({"curves": Curves(validation=_if_enough_patients(site, phase, validation))})


def train_alone(site: Site, order: Order, tensors: dict[str, Arrays]) -> Message:
    """A round of a local or personalized model. The site chooses the round to keep, and when to stop."""
    phase, checkpoints = site.phase(order), site.checkpoints
    if phase.is_convex:
        return _solve_alone(site, phase, tensors[WEIGHTS])
    if order.round > 1:
        state = checkpoints.load_round(phase.key, order.round - 1)
    elif phase.start and phase.start.at_sites:
        state = {"weights": continued(phase, tensors[WEIGHTS], checkpoints.load_result(phase.start.key))}
    else:
        state = {"weights": tensors[WEIGHTS]}
    result = site.trainer(phase).train_round(
        order.round, state["weights"], state, checkpoint=site.stop_if_aborted
    )
    validation = _validation(site, phase, result.weights)

    history = np.append(state.get("history", {}).get("loss", []), validation.loss if validation else np.nan)
    losses = [{} if np.isnan(loss) else {site.name: Training(loss=loss, images=1)} for loss in history]
    # As in `train`, the two rounds before stay, each with its own best.
    keep = [each for back in (1, 2) for each in (order.round - back, kept_round(phase.fit, losses[:-back]))]
    state = result.state | {"weights": result.weights, "history": {"loss": history}}
    checkpoints.save_round(phase.key, order.round, state, keep)

    kept = None
    if order.round == phase.fit.rounds or out_of_patience(phase.fit, losses):
        kept = kept_round(phase.fit, losses)
        checkpoints.save_result(phase.key, checkpoints.load_round(phase.key, kept)["weights"])
        _illustrate(site, phase)
    told = _if_enough_patients(site, phase, validation)
    return Message({"curves": Curves(training=result.training, validation=told, kept=kept)})


def _solve_alone(site: Site, phase: Phase, origin: Arrays) -> Message:
    head, training = site.head_fitter(phase).solve_alone(origin)
    site.checkpoints.save_result(phase.key, head)
    validation = _if_enough_patients(site, phase, _validation(site, phase, head))
    return Message({"curves": Curves(training=training, validation=validation, kept=1)})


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
