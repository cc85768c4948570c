"""Whether a site's data fit a study. The texts may name files and labels, so they stay at the site."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

from PIL import Image

from ocufed.data.folds import HELD_OUT_PARTS
from ocufed.data.site import NO_CLASS, SiteData
from ocufed.study.problems import Problem
from site_data_prep.site import DEFAULT_METHOD

_EXAMPLES = 3


def preparation_problems(site: str, data: SiteData) -> Iterator[Problem]:
    study, prepared = data.study, data.info.preprocessing
    method = study.preprocessing.method or DEFAULT_METHOD[study.task.images]
    if prepared.images != study.task.images:
        yield Problem(
            site,
            f"holds {prepared.images} photographs, and the study is about {study.task.images} photographs. "
            "Give another folder.",
        )
    elif (prepared.method, prepared.clahe) != (method, study.preprocessing.clahe):
        yield Problem(
            site,
            f"was prepared with method {prepared.method} and clahe {str(prepared.clahe).lower()}; "
            f"the study's preprocessing is {method} and clahe {str(study.preprocessing.clahe).lower()}. "
            "Prepare the site again, or change the study's preprocessing.",
        )
    largest = max(arm.model.size for arm in study.arms.values())
    if prepared.size < largest:
        yield Problem(
            site,
            f"images were prepared at {prepared.size} px, smaller than the model's {largest}. "
            f"Prepare them with --size {largest} to keep their detail.",
            warning=True,
        )


def image_problems(site: str, data: SiteData) -> Iterator[Problem]:
    return unreadable_images(site, list(data.rows["path"]))


def unreadable_images(site: str, paths: list[str]) -> Iterator[Problem]:
    with ThreadPoolExecutor(4) as pool:
        broken = [path for path, fine in zip(paths, pool.map(_is_readable, paths), strict=True) if not fine]
    if broken:
        yield Problem(
            site,
            f"{len(broken)} of its images cannot be read ({_some(broken)}). "
            "Delete any that are damaged, and run the same `ocufed prepare` command again.",
        )


def _is_readable(path: str) -> bool:
    try:
        with Image.open(path) as image:
            image.draft("L", (1, 1))
            image.load()
    except (OSError, SyntaxError, ValueError):
        return False
    return True


def label_problems(site: str, data: SiteData) -> Iterator[Problem]:
    task, scale = data.study.task, data.info.grading_scale
    if isinstance(task.labels, str) and task.labels != "referable" and scale not in (None, task.scale):
        yield Problem(
            site,
            f"is graded on the {scale} scale, and the study's task.scale is {task.scale}. "
            "Sites on different scales can be joined only under labels: referable.",
        )
    unknown = sorted(set(data.labels) - set(data.classes.of_label) - {""})
    if unknown:
        yield Problem(
            site,
            f"has labels that task.labels does not know ({_some(unknown)}); it knows "
            f"{', '.join(data.classes.of_label)}. Correct the sheet, or list the labels in task.labels.",
        )
    if not data.info.has_patient_ids:
        text = "has no patient ids, so two eyes of a patient may fall in different splits. Add them."
        yield Problem(site, text, warning=True)


def class_problems(site: str, data: SiteData) -> Iterator[Problem]:
    labelled = data.rows[data.rows["target"] != NO_CLASS]
    patients = {data.classes.names[t]: n for t, n in labelled.groupby("target")["patient"].nunique().items()}
    if not patients:
        yield Problem(site, "has no image with a label of this study. Prepare it with --labels.")
    elif len(patients) == 1:
        text = f"has one class only ({next(iter(patients))}). "
        if data.external:
            yield Problem(site, text + "Its AUC will be empty.", warning=True)
        else:
            yield Problem(site, text + "Add patients of another class, or list the site under external.")
    elif not data.external:
        yield from _split_problems(site, data, patients)


def _split_problems(site: str, data: SiteData, patients: dict[str, int]) -> Iterator[Problem]:
    folds = data.study.evaluation.folds
    for name, count in patients.items():
        if count < folds:
            yield Problem(
                site,
                f"has {count} patients of class {name}, fewer than the {folds} folds. "
                "Lower evaluation.folds, or choose a label scheme with fewer classes.",
            )
        elif folds == 1 and count < HELD_OUT_PARTS:
            text = f"has only {count} patients of class {name}, so figures for that class may be empty."
            yield Problem(site, text, warning=True)
    training = [data.split(fold, "train") for fold in range(folds)]
    if any(rows["target"].nunique() < 2 for rows in training):
        yield Problem(site, "keeps one class only for training, once patients are held out. Add patients.")
    subsets = max((arm.train.rounds for arm in data.study.arms.values() if arm.train.arriving), default=1)
    if subsets > 1 and min(map(len, training)) < 2 * subsets:
        yield Problem(site, f"has too few images for {subsets} arriving subsets. Lower train.rounds.")


def _some(items: list[str]) -> str:
    return ", ".join(items[:_EXAMPLES]) + (", ..." if len(items) > _EXAMPLES else "")
