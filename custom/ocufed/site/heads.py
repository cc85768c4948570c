"""The tasks that fit a head on cached features. The method computes, and the release decides what leaves."""

from functools import cache

from ocufed.messages import Curves, Message, TaskConfig
from ocufed.methods.head_method import GRADIENT, Answer, HeadMethod
from ocufed.recipe import TrainSettings
from ocufed.site.context import Site
from ocufed.site.fitting import if_enough_patients, validation_of
from ocufed.study.records import Training
from ocufed.updates.weighting import Tensors


def answer_for_head(task: str, site: Site, config: TaskConfig, tensors: Tensors) -> Message:
    """Answer the task `moments` or `gradient`."""
    stage = site.stage(config)
    method, fitter = stage.method, site.head_fitter(stage)
    assert isinstance(method, HeadMethod)

    @cache
    def exact() -> Answer:
        return method.answer(task, tensors, fitter)

    def curves() -> Curves:
        training = Training(loss=exact().loss, images=len(fitter.targets))
        if task != GRADIENT or not site.tells_own_losses(stage):
            return Curves(training=training)
        validation = validation_of(site, stage, tensors["weights"])
        return Curves(training=training, validation=if_enough_patients(site, stage, validation))

    (kind,) = method.sends[task]
    update = site.release.head_update(site.in_run, stage, task, config, lambda: exact().update)
    return Message({"curves": site.release.curves(curves)}, {kind: update})


def solve_alone(site: Site, config: TaskConfig, tensors: Tensors) -> Message:
    """Solve a local or personalized head in one task, from the head that the server sent."""
    stage = site.stage(config)
    method, fitter = stage.method, site.head_fitter(stage)
    assert isinstance(method, HeadMethod) and isinstance(stage.fit, TrainSettings)
    head, _, converged = method.solve_alone(fitter, tensors["weights"], stage.fit)
    site.checkpoints.save_result(stage.key, head)
    if not site.tells_own_losses(stage):
        return Message({"curves": Curves(kept=1, converged=converged)})
    training = Training(
        loss=float(fitter.gradient(head, fitter.class_counts)[0].sum()), images=len(fitter.targets)
    )
    validation = if_enough_patients(site, stage, validation_of(site, stage, head))
    return Message({"curves": Curves(training=training, validation=validation, kept=1, converged=converged)})
