"""Problems between settings that are each valid alone."""

from collections import Counter
from collections.abc import Iterable, Iterator

from ocufed.study.effects import effect_problems
from ocufed.study.problems import Problem
from ocufed.study.schema import Arm, Study

_CROPS = {"fundus": (None, "field_of_view", "otsu", "none"), "face": (None, "periocular", "none")}
# FLARE's simulator keeps these folders beside those of the sites.
_RESERVED_NAMES = {"server", "local", "startup", "all", "global"}
_USUAL_LBFGS_ROUNDS = 100


def consistency_problems(study: Study) -> list[Problem]:
    problems = list(_study_problems(study))
    for name, arm in study.arms.items():
        problems += [Problem(f"arms.{name}", text) for text in _arm_problems(study, arm)]
        if arm.train.optimizer == "lbfgs":
            problems += _convex_problems(f"arms.{name}", arm)
    return [*problems, *effect_problems(study)]


def _repeated(names: Iterable[str]) -> list[str]:
    return [name for name, count in Counter(name.casefold() for name in names).items() if count > 1]


def _study_problems(study: Study) -> Iterator[Problem]:
    for name in _repeated(study.all_sites):
        yield Problem("sites", f"'{name}' stands twice in sites and external. List each site once.")
    for name in study.all_sites:
        if name.casefold() in _RESERVED_NAMES:
            yield Problem("sites", f"the name '{name}' is reserved. Give the site another.")
    for name in _repeated(study.arms):
        yield Problem("arms", f"two arms are named '{name}' but for letter case. Rename one.")
    task = study.task
    if isinstance(task.labels, tuple):
        for label in _repeated(task.labels):
            yield Problem("task.labels", f"'{label}' stands twice. List each label once.")
    elif task.images == "face":
        yield Problem(
            "task.labels",
            f"'{task.labels}' is a scheme for retinopathy grades. "
            "List the labels of the sheets, the positive one last: [control, ted].",
        )
    if study.preprocessing.method not in _CROPS[task.images]:
        yield Problem(
            "preprocessing.method",
            f"'{study.preprocessing.method}' does not crop {task.images} photographs. Remove the setting.",
        )
    if (study.federation.min_sites or 0) > len(study.sites):
        yield Problem("federation.min_sites", f"only {len(study.sites)} sites train. Lower it.")


def _arm_problems(study: Study, arm: Arm) -> Iterator[str]:
    if arm.strategy != "fedprox" and "mu" in arm.model_fields_set:
        yield f"mu has no effect under {arm.strategy}. Remove it, or use strategy fedprox."
    if arm.model.layers and arm.model.trainable != "head":
        yield "model.layers reads a frozen backbone. Set model.trainable to head, or remove layers."
    if arm.strategy == "local" and arm.personalize:
        yield "a local model is the site's own already. Remove personalize."
    for section, fit in (("train", arm.train), ("pretrain", arm.pretrain)):
        if fit and fit.schedule == "cosine" and fit.min_lr > fit.lr:
            yield f"{section}.min_lr is above {section}.lr, so the rate would rise. Lower min_lr."
    if arm.pretrain and arm.pretrain.public and arm.pretrain.public.site not in study.sites:
        yield f"pretrain.public.site '{arm.pretrain.public.site}' does not train. Name one of sites."


def _convex_problems(where: str, arm: Arm) -> Iterator[Problem]:
    train = arm.train
    for wrong, remedy in (
        (arm.model.trainable != "head", "trains a head alone. Set model.trainable to head."),
        (arm.strategy in ("fedprox", "scaffold"), "has no drift to correct. Use strategy fedavg."),
        (arm.strategy == "local" and arm.pretrain, "needs one encoder for all sites. Remove pretrain."),
        (arm.model.ensemble > 1, "would find the same head for each member. Remove model.ensemble."),
        (train.balance == "oversample", "draws no batches. Set train.balance to class_weights."),
        (train.loss == "ordinal", "needs a smooth loss. Set train.loss to cross_entropy or focal."),
        (train.arriving, "needs all images in every round. Remove train.arriving."),
    ):
        if wrong:
            yield Problem(where, f"the optimizer lbfgs {remedy}")
    if train.rounds < _USUAL_LBFGS_ROUNDS:
        text = f"lbfgs may not converge in {train.rounds} rounds. Allow {_USUAL_LBFGS_ROUNDS}."
        yield Problem(where, text, warning=True)
