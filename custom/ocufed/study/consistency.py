"""Problems between settings that are each valid alone."""

from collections import Counter
from collections.abc import Iterable, Iterator

from ocufed.methods import STRATEGIES
from ocufed.methods.private_head import PrivateHead
from ocufed.study.classes import classes_by_finding
from ocufed.study.effects import effect_problems
from ocufed.study.findings import COMBINED
from ocufed.study.planner import sites_left_out
from ocufed.study.privacy import has_federated_arm, unmasked_by_leaving_out
from ocufed.study.problems import Problem
from ocufed.study.schema import Arm, Finding, SplitColumn, Study, Task

_CROPS = {"fundus": (None, "field_of_view", "otsu", "none"), "face": (None, "periocular", "none")}
# FLARE's simulator keeps these folders beside those of the sites.
_RESERVED_NAMES = {"server", "local", "startup", "all", "global"}
_GO_WITHOUT_MASKS = "set privacy.secure_aggregation to false, which each site's policy must allow."


def consistency_problems(study: Study) -> list[Problem]:
    problems = [*_study_problems(study), *_task_problems(study.task)]
    for name, arm in study.arms.items():
        problems += [Problem(f"arms.{name}", text) for text in _arm_problems(study, arm)]
        problems += [Problem(f"arms.{name}", *each) for each in arm.method.problems(arm)]
    problems += _update_problems(study)
    return [*problems, *_evaluation_problems(study), *_privacy_problems(study), *effect_problems(study)]


def _repeated(names: Iterable[str]) -> list[str]:
    return [name for name, count in Counter(name.casefold() for name in names).items() if count > 1]


def _study_problems(study: Study) -> Iterator[Problem]:
    if not study.sites and study.trained_arms:
        yield Problem("sites", f"arm {next(iter(study.trained_arms))} has no site to train at. List one.")
    elif not study.all_sites:
        yield Problem("external", "there is no site to test at. List one.")
    elif not study.sites and study.evaluation.folds > 1:
        yield Problem("evaluation.folds", "external sites test on all their images. Remove it.")
    elif study.sites and not study.trained_arms:
        text = "nothing trains, and yet only their held-out patients are tested. List them under external."
        yield Problem("sites", text, warning=True)
    for name in _repeated(study.all_sites):
        yield Problem("sites", f"'{name}' stands twice in sites and external. List each site once.")
    for name in study.all_sites:
        if name.casefold() in _RESERVED_NAMES:
            yield Problem("sites", f"the name '{name}' is reserved. Give the site another.")
    for name in _repeated(study.arms):
        yield Problem("arms", f"two arms are named '{name}' but for letter case. Rename one.")
    task = study.task
    if study.preprocessing.method not in _CROPS[task.images]:
        yield Problem(
            "preprocessing.method",
            f"'{study.preprocessing.method}' does not crop {task.images} photographs. Remove the setting.",
        )
    if (study.federation.min_sites or 0) > len(study.sites):
        yield Problem("federation.min_sites", f"only {len(study.sites)} sites train. Lower it.")


def _task_problems(task: Task) -> Iterator[Problem]:
    for name in _repeated(task.findings):
        yield Problem("task.findings", f"two are named '{name}' but for letter case. Rename one.")
    if COMBINED in map(str.casefold, task.findings):
        yield Problem("task.findings", f"the name '{COMBINED}' is reserved. Give the finding another.")
    for key in ("labels", "scale", "column") if task.findings else ():
        if getattr(task, key) != getattr(Finding(), key):
            yield Problem(f"task.{key}", "is the short form for one finding. Move it under task.findings.")
    for name, finding in task.by_name.items():
        for key, text in _finding_problems(finding, task.images):
            yield Problem(f"{task.place_of(name)}.{key}", text)


def _finding_problems(finding: Finding, images: str) -> Iterator[tuple[str, str]]:
    if finding.positive and finding.labels != Finding().labels:
        yield "positive", "stands in place of labels. Remove one of the two."
    if finding.negative and not finding.positive:
        yield "negative", "goes with positive. List the values that mean disease there."
    for label in _repeated(finding.positive + finding.negative):
        yield "positive", f"'{label}' stands twice in positive and negative. List each value once."
    for label in _repeated(finding.labels) if isinstance(finding.labels, tuple) else ():
        yield "labels", f"'{label}' stands twice. List each label once."
    if finding.scheme and images == "face":
        remedy = "List the labels of the sheets, the positive one last: [control, ted]."
        yield "labels", f"'{finding.scheme}' is a scheme for retinopathy grades. {remedy}"


def _arm_problems(study: Study, arm: Arm) -> Iterator[str]:
    named = STRATEGIES[arm.strategy].method
    for name, other in STRATEGIES.items():
        for setting in other.method.model_fields.keys() - named.model_fields.keys():
            if setting in arm.model_fields_set:
                yield f"{setting} has no effect under {arm.strategy}. Remove it, or use strategy {name}."
    if named.reads_features and not arm.method.reads_features:
        yield f"{arm.strategy} is not trained by {arm.train.optimizer}. Remove train.optimizer."
    if arm.scope == "local" and arm.personalize:
        yield "a local model is the site's own already. Remove personalize."
    for section, fit in (("train", arm.train), ("pretrain", arm.pretrain), ("finetune", arm.finetune)):
        if fit and fit.schedule == "cosine" and fit.min_lr > fit.lr:
            yield f"{section}.min_lr is above {section}.lr, so the rate would rise. Lower min_lr."
    if arm.pretrain and arm.pretrain.public and arm.pretrain.public.site not in study.sites:
        yield f"pretrain.public.site '{arm.pretrain.public.site}' does not train. Name one of sites."


def _evaluation_problems(study: Study) -> Iterator[Problem]:
    evaluation, private = study.evaluation, study.privacy.epsilon
    if isinstance(evaluation.split, SplitColumn) and evaluation.folds > 1:
        yield Problem("evaluation.folds", "a column of splits names one test set. Remove one of the two.")
    if isinstance(evaluation.split, SplitColumn) and private:
        text = "under differential privacy, one patient's cell must not decide whether a site takes part."
        yield Problem("evaluation.split", f"{text} Use stable.")
    columns, where = [each.column for each in evaluation.compared], "evaluation.compare"
    for name in _repeated(columns):
        yield Problem(where, f"'{name}' stands twice. List each column once.")
    task = study.task
    first, classes = task.by_name[task.first_name], classes_by_finding(task)[task.first_name]
    for name in columns:
        if name.casefold() in ("label", *map(str.casefold, first.columns)):
            yield Problem(where, f"'{name}' holds the labels that it would be tested against. Remove it.")
        elif name in study.arms:
            yield Problem(
                where, f"'{name}' is also an arm, which metrics.csv could not tell apart. Rename it."
            )
    if columns and private:
        yield Problem(where, "differential privacy pays for no counts of other columns. Remove it.")
    if not classes.positive and any(c.threshold is not None for c in evaluation.compared):
        yield Problem(where, "among more than two labels there is no score of disease. Remove the threshold.")
    if study.primary_arm and study.primary_arm not in study.arms:
        yield Problem(
            "primary_arm", f"there is no arm '{study.primary_arm}'. Name one of: {', '.join(study.arms)}."
        )
    if any(sites_left_out(study, arm) for arm in study.arms.values()):
        where = "evaluation.leave_site_out"
        if len(study.sites) == 1:
            yield Problem(where, "without the only site, nobody would train. Add sites, or remove it.")
        elif private:
            yield Problem(where, "each further model would spend the patients' epsilon again. Remove it.")
        elif unmasked_by_leaving_out(study):
            text = "under masks, the sum of all sites minus the sum without one would be that site's update."
            yield Problem(where, f"{text} Remove it, or {_GO_WITHOUT_MASKS}")


def _update_problems(study: Study) -> Iterator[Problem]:
    if not (update := study.update):
        return
    if len(study.task.by_name) > 1:
        text = "gives a verdict on one finding. Remove it, and compare the arms in each finding's figures."
        yield Problem("update", text)
    if update.old not in study.given_arms:
        text = f"the model in use must be given, and there is no arm '{update.old}' with strategy: given."
        yield Problem("update.old", f"{text} Add one.")
    others = [name for name, arm in study.arms.items() if name != update.old and arm.scope != "local"]
    if update.new not in others:
        remedy = f"Name one of: {', '.join(others)}." if others else "Add a given or a federated arm."
        yield Problem("update.new", f"'{update.new}' is no other arm with one model for all sites. {remedy}")
    elif study.evaluation.folds > 1 and update.new in study.given_arms:
        text = "two given models are compared on all new patients at once. Remove evaluation.folds."
        yield Problem("update", text)
    elif study.evaluation.folds > 1 and not study.final:
        yield Problem("update", "the folds give several models, and none to use. Set final to true.")


def _mask_problems(study: Study) -> Iterator[Problem]:
    where, sites = "privacy.secure_aggregation", len(study.sites)
    stated = "secure_aggregation" in study.privacy.model_fields_set
    if not has_federated_arm(study):
        return
    if not study.privacy.secure_aggregation:
        if sites == 1 and not stated:
            text = "one site has no other to share masks with, so the server reads its own update."
            yield Problem(where, f"{text} A site that requires masks will refuse.", warning=True)
        return
    if (study.federation.min_sites or sites) < sites:
        text = "masks need every site in every round: two sums that differ by one site would reveal it."
        yield Problem("federation.min_sites", f"{text} Remove it, or {_GO_WITHOUT_MASKS}")
    if sites == 1:
        yield Problem(where, "the sum of one site's update is that update. Add sites, or turn it off.")
    # Whoever asks for masks by name is told their limits. The ethics page tells them of every study.
    if stated and sites == 2:
        yield Problem(where, "with two sites, each can work out the other's update from the sum.", True)
    if stated and study.share_local_models:
        yield Problem(where, "it does not hide the models that share_local_models sends.", warning=True)


def _privacy_problems(study: Study) -> Iterator[Problem]:
    privacy = study.privacy
    yield from _mask_problems(study)
    for name, arm in study.arms.items():
        if privacy.epsilon is None and isinstance(arm.method, PrivateHead):
            yield Problem(f"arms.{name}", f"{arm.strategy} needs privacy.epsilon. Set it.")
        elif privacy.epsilon and (arm.finetune or not isinstance(arm.method, PrivateHead)):
            yield Problem(f"arms.{name}", _why_not_private(arm))
    if privacy.epsilon and study.evaluation.folds > 1:
        text = "every fold would spend the patients' epsilon again. Under differential privacy, set it to 1."
        yield Problem("evaluation.folds", text)
    if privacy.epsilon and study.final:
        text = (
            "training on all patients would spend their epsilon again. Remove it, and use the fold's model."
        )
        yield Problem("final", text)
    for name, classes in classes_by_finding(study.task).items():
        if privacy.epsilon and not classes.positive:
            text = "differential privacy needs a score of disease. Give two labels."
            yield Problem(f"{study.task.place_of(name)}.labels", text)


def _why_not_private(arm: Arm) -> str:
    if arm.last_model.trainable != "head" and arm.scope != "none":
        remedy = "Remove finetune." if arm.finetune else "Set model.trainable to head."
        return (
            "differential privacy is for heads on frozen features: in a whole network, enough noise drowns "
            f"what a few thousand patients can teach, and BatchNorm mixes patients. {remedy}"
        )
    return (
        f"differential privacy does not cover {arm.strategy} arms. Remove it, or use strategy linear_probe."
    )
