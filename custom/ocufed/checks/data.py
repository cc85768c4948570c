"""Whether a site's data fit a study. The texts may name files and labels, so they stay at the site."""

from collections import Counter
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from itertools import combinations
from pathlib import Path

from PIL import Image

from ocufed.data.compared import read_compared
from ocufed.data.folds import HELD_OUT_PARTS, SPLIT_WORDS
from ocufed.data.labels import sheet_columns
from ocufed.data.overlap import count_shared
from ocufed.data.site import SiteData
from ocufed.study.classes import ON_ANY_SCALE
from ocufed.study.positives import unexplained_words
from ocufed.study.problems import Problem
from ocufed.study.schema import SplitColumn, Study
from site_data_prep.errors import PrepError
from site_data_prep.labels.grading import yes_or_no_advice
from site_data_prep.labels.meaning import (
    NotGrades,
    is_negated,
    names_another_finding,
    names_retinopathy,
    only_0_and_1,
)
from site_data_prep.site import DEFAULT_METHOD, read_site

_EXAMPLES = 3
_UNCLEAR = {
    NotGrades.NO_ZERO: "that have no grade 0, and may count from 1, so it is not compared. Write the grades "
    "from 0 to 4, or give the column a threshold: the lowest number that means disease.",
    NotGrades.OFF_THE_SCALE: "that are not grades from 0 to 4, so it is not compared. Empty the cells that "
    "mean ungradable or missing, and prepare the site again.",
    NotGrades.HEADING: "that are about another finding than the study's, so it is not compared.",
}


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
            f"{len(broken)} of its images cannot be read ({some_of(broken)}). "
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
    lacking = [name for name, each in data.by_finding.items() if not each.column]
    if data.study.task.findings and len(lacking) == len(data.by_finding):
        wanted = ", ".join(dict.fromkeys(each.column for each in data.study.task.findings.values()))
        others = ", ".join(["label", *sheet_columns(data.manifest)])
        yield Problem(site, f"has no column of any finding ({wanted}) that it may learn. It has: {others}.")
    for name in data.by_finding:
        if not (data.study.task.findings and name in lacking):
            yield from _finding_problems(site_and_finding(site, name), data.about(name))
    if not data.info.has_patient_ids:
        text = "has no patient ids, so two eyes of a patient may fall in different splits. Add them."
        yield Problem(site, text, warning=True)


def site_and_finding(site: str, finding: str) -> str:
    """Return the words that head a problem, or a line, about one finding at a site."""
    return ", ".join(filter(None, (site, finding)))


def _finding_problems(site: str, data: SiteData) -> Iterator[Problem]:
    task, scale = data.study.task, data.info.grading_scale
    finding, place, unread = task.finding, task.place_of(task.name), data.by_finding[task.name].unread
    if finding.scheme not in (None, *ON_ANY_SCALE) and scale not in (None, finding.scale):
        yield Problem(
            site,
            f"is graded on the {scale} scale, and the study's {place}.scale is {finding.scale}. "
            f"Sites on different scales can be joined only under labels: {' or '.join(ON_ANY_SCALE)}.",
        )
    if unclear := _unclear_meaning(data):
        yield Problem(site, unclear)
    elif finding.positive:
        yield from _positive_list_problems(site, data, unread)
    elif unread:
        yield Problem(
            site,
            f"has labels that {place}.labels does not know ({some_of(unread)}); it knows "
            f"{', '.join(data.classes.known)}. Say what they mean with `ocufed prepare --map WORD=LABEL`, "
            f"or list the labels in {place}.labels.",
        )


def _positive_list_problems(site: str, data: SiteData, unread: list[str]) -> Iterator[Problem]:
    task = data.study.task
    finding, place = task.finding, task.place_of(task.name)
    remedy = f"List each under {place}.positive or {place}.negative, or mend the sheet and prepare it again."
    if unread:
        text = f"has values ({some_of(unread)}) that may mean disease, though the study lists only"
        yield Problem(site, f"{text} {', '.join(finding.positive)}. {remedy}")
    elif len(assumed := unexplained_words(set(data.labels), finding.positive, finding.negative)) > 1:
        if (data.rows["target"] == 1).any():
            yield Problem(site, f"counts these values as negative: {some_of(assumed, 6)}.", warning=True)
        else:
            text = f"has the values {some_of(assumed, 6)}, and none of {', '.join(finding.positive)}."
            yield Problem(site, f"{text} {remedy}")


def patient_id_problems(site: str, data: SiteData) -> Iterator[Problem]:
    """Refuse a private study at a site that has patient ids, but not for every labelled photograph.

    Two photographs of one person would then count as two patients, with twice the epsilon.
    """
    if not (data.study.privacy.epsilon and data.info.has_patient_ids):
        return
    # Where no id was read, the name of a photograph stands in for it.
    unknown = data.manifest["patient"].isin(data.manifest["source"]) & data.is_labelled
    if sources := list(data.manifest["source"][unknown]):
        yield Problem(
            site,
            f"has no patient id for {len(sources):,} of its labelled photographs ({some_of(sources)}), so "
            "differential privacy would not cover those patients. Give each an id or empty its label, and "
            "prepare the site again.",
        )


def _unclear_meaning(data: SiteData) -> str | None:
    """Return why the study cannot take these labels for what it is about, and the remedy."""
    scheme, column = data.study.task.finding.scheme, data.column
    if column is None:
        others = ", ".join(["label", *sheet_columns(data.manifest)])
        return f"has no column '{data.study.task.column}'. Set task.column to one of: {others}."
    if not scheme or column.scale:
        return None
    labels = sorted(set(data.labels) - {""})
    source = f" from the column '{column.heading}'" if column.heading else ""
    listing = f"list the labels in the study, the positive one last: labels: [{some_of(labels, 6)}]."
    again = "prepare the site again with " + f'--label-column "{column.heading}" ' * (column.name != "label")
    other_finding = names_another_finding(column.heading)
    if not any(label.isdecimal() for label in labels):
        if labels and other_finding and not names_retinopathy(column.heading):
            return f"has its labels{source}, and labels: {scheme} is about retinopathy. Instead, {listing}"
        return None
    problem = f"has numbers{source} ({some_of(labels, 6)}) that it does not record as retinopathy grades."
    if only_0_and_1(labels) and is_negated(column.heading):
        return f"{problem} {yes_or_no_advice([column.heading])}. Otherwise, {listing}"
    if only_0_and_1(labels) and not other_finding:
        return (
            f"{problem} If 1 means referable, {again}--map 0=non_referable --map 1=referable; if they are "
            f"the two lowest grades, with --grading-scale icdr. If they mean something else, {listing}"
        )
    return (
        f"{problem} If they are such grades, {again}--grading-scale icdr or messidor, and with "
        f"--map NUMBER=GRADE where the sheet counts otherwise. If they are not, {listing}"
    )


def shared_photographs(folders: Mapping[str, Path], study: Study) -> Iterator[Problem]:
    """Warnings for a simulation. Sites that cannot be read are left to the other checks."""
    readable = {
        site: folders[site] for site in study.all_sites if site in folders and _is_site(folders[site])
    }
    shared = count_shared(readable, study.task.images == "fundus") if len(readable) > 1 else Counter()
    for other, site in combinations(readable, 2):
        if count := shared[site, other]:
            harm = (
                "Figures over both sites count them twice."
                if other in study.external or not study.trained_arms
                else "Those patients cannot be tested, since a model trains on them."
            )
            yield Problem(
                f"site {site}",
                f"shares {count:,} photograph{'s' * (count > 1)} with site {other}. {harm} "
                "Take them out of one site.",
                warning=True,
            )


def _is_site(folder: Path) -> bool:
    try:
        read_site(folder)
    except PrepError:
        return False
    return True


def split_column_problems(site: str, data: SiteData) -> Iterator[Problem]:
    way, words = data.study.evaluation.split, data.split_words
    if data.external or not isinstance(way, SplitColumn):
        return
    column, remedy = f"column '{way.column}'", "Mend the sheet, and prepare the site again."
    if words is None:
        others = ", ".join(sheet_columns(data.manifest)) or "none"
        yield Problem(site, f"has no {column} for evaluation.split. Its sheet's other columns: {others}.")
        return
    if odd := sorted({word for written in words.values() for word in written} - set(SPLIT_WORDS)):
        text = f"has values in the {column} ({some_of(odd)}) other than train, validation and test."
        yield Problem(site, f"{text} {remedy}")
    if torn := [p for p in words if len({SPLIT_WORDS[w] for w in words[p] if w in SPLIT_WORDS}) > 1]:
        text = f"has {_patients(torn)} in two splits of the {column}, and all images of a patient must be"
        yield Problem(site, f"{text} in one. Identical photographs count as one patient's. {remedy}")
    labelled = data.rows["patient"][data.is_labelled].unique()
    if blank := [patient for patient in labelled if not words[patient]]:
        yield Problem(site, f"has {_patients(blank)} with a label, and no split in the {column}. {remedy}")


def compared_problems(site: str, data: SiteData) -> Iterator[Problem]:
    """Yield warnings alone: a site's refusal would tell of a column that its policy may keep back."""
    data = data.about(data.study.task.first_name)
    for wanted in data.study.evaluation.compared:
        column, reading = f"column '{wanted.column}'", read_compared(data, wanted)
        if reading is None:
            others = ", ".join(sheet_columns(data.manifest)) or "none"
            yield Problem(site, f"has no {column} to compare. Its sheet's other columns: {others}.", True)
            continue
        if reading.unclear:
            yield Problem(site, f"has numbers in the {column} {_UNCLEAR[reading.unclear]}", warning=True)
            continue
        if reading.odd:
            text = f"has values in the {column} ({some_of(reading.odd)}) that are no {reading.kind}"
            yield Problem(site, f"{text}. They count as missing.", warning=True)
        elif reading.table.empty:
            yield Problem(site, f"has no value in the {column}.", warning=True)
        if reading.kind == "scores" and reading.threshold is None:
            text = (
                f"has numbers in the {column} that are neither the study's labels nor from 0 to 1, so it "
                f"gets an AUC alone. For more, write {{column: {wanted.column}, threshold: NUMBER}}. If they "
                "are retinopathy grades, head the column 'second grader' or the like."
            )
            yield Problem(site, text, warning=True)


def _patients(ids: list[str]) -> str:
    return f"{len(ids):,} patient{'s' * (len(ids) > 1)} ({some_of(ids)})"


def class_problems(site: str, data: SiteData) -> Iterator[Problem]:
    """Yield what the site's classes lack. Among several findings, other sites make up for a rare one."""
    narrowed = {name: data.about(name) for name, each in data.by_finding.items() if each.column}
    if (
        not narrowed
        or any(map(_unclear_meaning, narrowed.values()))
        or any(split_column_problems(site, data))
    ):
        return
    if not data.is_labelled.any():
        yield Problem(site, "has no image with a label of this study. Prepare it with --labels.")
    elif len(data.by_finding) == 1:
        yield from _class_problems(site, *narrowed.values())
    else:
        for name in data.findings:
            yield from _rare_classes(site_and_finding(site, name), narrowed[name])
        yield from _empty_splits(site, data)


def patients_by_class(data: SiteData) -> dict[str, int]:
    """Return the number of patients in each class of one finding, where there are any."""
    counts = data.rows[data.is_labelled].groupby("target")["patient"].nunique()
    return {data.classes.names[target]: count for target, count in counts.items()}


def _class_problems(site: str, data: SiteData) -> Iterator[Problem]:
    patients = patients_by_class(data)
    if len(patients) == 1:
        text = f"has one class only ({next(iter(patients))}). "
        if data.external:
            yield Problem(site, text + "Its AUC will be empty.", warning=True)
        else:
            yield Problem(site, text + "Add patients of another class, or list the site under external.")
    elif not data.external:
        yield from _split_problems(site, data, patients)


def _rare_classes(site: str, data: SiteData) -> Iterator[Problem]:
    patients = patients_by_class(data)
    if len(patients) == 1:
        yield Problem(site, f"has one class only ({next(iter(patients))}). Its AUC will be empty.", True)
    for name, count in patients.items():
        if count < max(data.study.evaluation.folds, HELD_OUT_PARTS):
            text = (
                f"has only {count} patient{'s' * (count > 1)} of class {name}, so its figures may be empty."
            )
            yield Problem(site, text, warning=True)


def _empty_splits(site: str, data: SiteData) -> Iterator[Problem]:
    sizes = [] if data.external else data.sizes()[: data.study.evaluation.folds]
    if any(fold.train < 2 or not fold.test for fold in sizes):
        yield Problem(
            site, "has too few patients both to train and to test. Lower evaluation.folds, or add some."
        )
    else:
        yield from _arrival_problems(site, data, [fold.train for fold in sizes])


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
    if (way := data.study.evaluation.split) != "stratified":
        tested = [data.split(fold, "test")["target"].nunique() for fold in range(folds)]
        where = " in some fold" if folds > 1 else ""
        remedy = "Add patients, or remove evaluation.split." if way == "stable" else "Name some in the sheet."
        if not all(tested):
            yield Problem(site, f"has no test patient{where}. {remedy}")
        elif min(tested) < len(patients):
            text = f"has no test patient of some class{where}, so figures will be empty. {remedy}"
            yield Problem(site, text, warning=True)
    training = [data.split(fold, "train") for fold in range(folds)]
    if any(rows["target"].nunique() < 2 for rows in training):
        yield Problem(site, "keeps one class only for training, once patients are held out. Add patients.")
    yield from _arrival_problems(site, data, [len(rows) for rows in training])


def _arrival_problems(site: str, data: SiteData, training_images: list[int]) -> Iterator[Problem]:
    subsets = max((arm.train.rounds for arm in data.study.arms.values() if arm.train.arriving), default=1)
    if subsets > 1 and any(count < 2 * subsets for count in training_images):
        yield Problem(site, f"has too few images for {subsets} arriving subsets. Lower train.rounds.")


def some_of(items: list[str], most: int = _EXAMPLES) -> str:
    """Return the first few items as text, with dots for any others."""
    return ", ".join(items[:most]) + (", ..." if len(items) > most else "")
