"""How the report writes numbers, models, sites and reasons."""

import re
from collections.abc import Callable, Iterable
from itertools import groupby
from math import floor

from ocufed.evaluation.columns import SEVERITY, value_order
from ocufed.evaluation.compared import RELIABLE_DISAGREEMENTS
from ocufed.evaluation.delong import RELIABLE_PATIENTS
from ocufed.evaluation.estimates import Estimate, Note
from ocufed.evaluation.messages import Cell, ComparedFigures
from ocufed.evaluation.metrics import RELIABLE_POSITIVES_A_FOLD
from ocufed.evaluation.models import Model
from ocufed.study.classes import class_title, classes_of
from ocufed.study.schema import Study

DISCLAIMER = "Ocufed is research software, not a medical device."
EMPTY = "\N{EN DASH}"
_NOT_IN_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")

NOTES = {
    Note.SMALL_GROUP: "withheld: this group, or one that subtraction would reveal, has too few patients",
    Note.SMALL_CLASS: "withheld: a class, or one that subtraction would reveal, has too few patients",
    Note.TOO_TELLING: "withheld: with so few patients, this figure could reveal their scores",
    Note.MISSING_CLASS: "undefined: a class has no images",
    Note.NO_POSITIVES: "undefined: no positive images",
    Note.NO_NEGATIVES: "undefined: no negative images",
    Note.NONE_CALLED_POSITIVE: "undefined: the model calls no image positive",
    Note.NONE_CALLED_NEGATIVE: "undefined: the model calls no image negative",
    Note.NO_FIT: "undefined: the classes' scores do not overlap, so the regression has no solution",
    Note.NO_SPREAD: "no interval: the figure does not vary between these patients",
    Note.FEW_PATIENTS: f"unreliable interval: fewer than {RELIABLE_PATIENTS} patients in a class",
    Note.SEPARATED: "unreliable interval: the scores separate the classes completely",
    Note.COARSE_BINS: "withheld: the sites' summaries are too coarse to give this AUC to within 0.02",
    Note.TOO_FEW_SITES: "withheld: fewer than two sites had enough patients to send score bins",
    Note.FEW_WITH_SEVERAL: (
        "withheld: comparing the figures by patient with those by image would describe a few patients, such "
        "as those with a second image, or with one diseased eye"
    ),
    Note.FEW_MISTAKES: (
        "withheld: it would describe the few patients whom this model gets wrong, or on whom it differs from "
        "another"
    ),
    Note.FEW_DISAGREE: f"unreliable test: the two differ on fewer than {RELIABLE_DISAGREEMENTS} patients",
    Note.NO_THRESHOLD: "undefined: the column's scores have no threshold",
    Note.SMALL_FOLDS: (
        f"unreliable interval: folds of under {RELIABLE_POSITIVES_A_FOLD} positive images raise this figure"
    ),
    Note.OWN_MODELS: "undefined: each site has a model of its own, and their scores cannot be compared",
    Note.PRIVATE: "not released under differential privacy",
    Note.NOISE: "withheld: a class has too few patients to show through the noise of differential privacy",
}
"""What the page and its tables say of a figure that is empty or unreliable."""


# What a model's decisions achieve: each figure's title, and the errors that lower it.
DECISIONS = {
    "sensitivity": ("Cases found (sensitivity)", "missed cases"),
    "specificity": ("Others cleared (specificity)", "false alarms"),
    "accuracy": ("Right answers (accuracy)", "wrong answers"),
}


def decisions(study: Study) -> list[str]:
    """Return the figures that say what a model's decisions achieve in the study's task."""
    return ["sensitivity", "specificity"] if classes_of(study.task).positive else ["accuracy"]


def model_title(model: Model) -> str:
    """Return a model's name in the report, such as "fedavg, personalized" or "local (north)"."""
    if model.kind == "global":
        return f"{model.arm}, without {model.without}" if model.without else model.arm
    return f"{model.arm}, personalized" if model.kind == "personalized" else f"{model.arm} ({model.owner})"


def series_title(model: Model) -> str:
    """Return a model's name in a key or a row that all sites' local models of one arm share."""
    return model.arm if model.kind == "local" else model_title(model)


def title_at(model: Model, site: str) -> str:
    """Return a model's name among one site's results, where its own local model needs no site name."""
    return series_title(model) if model.owner == site else model_title(model)


def class_titles(study: Study) -> list[str]:
    """Return each class's name for a reader. A study's own labels stay as written."""
    names = classes_of(study.task).names
    return list(map(class_title, names) if has_grades(study) or study.task.finding.positive else names)


def finding_title(name: str) -> str:
    return name.replace("_", " ")


def findings_listed(names: Iterable[str], last: str = "and") -> str:
    """Return findings' names as in a sentence."""
    return listed(map(finding_title, names), last)


def outcome_titles(study: Study) -> list[str]:
    """Return the names of the negative and the positive outcome, or else of every class."""
    titles = class_titles(study)
    return ["non-referable", "referable"] if has_grades(study) and len(titles) > 2 else titles


def has_grades(study: Study) -> bool:
    """Return whether the study's labels are retinopathy grades, and not names of its own."""
    return study.task.finding.scheme is not None


def labels_of(study: Study) -> str:
    """Return the words for where the labels of the study's one finding stand, and what they tell apart."""
    finding = study.task.finding
    column = f"the column {listed(map(quoted, finding.columns), 'or')}"
    if finding.positive:
        return f"{column}, positive where it says {listed(map(quoted, finding.positive), 'or')}"
    return f"{column}, as {listed(map(quoted, class_titles(study)), 'or')}"


def read_as(found: ComparedFigures) -> str:
    """Return the words for how a compared column's values were understood."""
    if found.kind == "grades":
        return "read as labels"
    cut = "without a threshold" if found.threshold is None else f"positive from {found.threshold:g}"
    return f"read as scores ({cut})"


def quoted(text: str) -> str:
    return f"\N{LEFT DOUBLE QUOTATION MARK}{text}\N{RIGHT DOUBLE QUOTATION MARK}"


def for_xml(text: str) -> str:
    """Return the text without the control characters that a cell of a site's sheet can hold."""
    return _NOT_IN_XML.sub("", text)


def site_title(study: Study, site: str) -> str:
    return f"{site} (external)" if site in study.external else site


def number(value: float) -> str:
    """Return the value with three decimals. Adding 0.0 turns a negative zero into zero."""
    return f"{round(value, 3) + 0.0:.3f}".replace("-", "\N{MINUS SIGN}")


def percent(share: float) -> str:
    """Return a share as a percentage, without rounding one below 1 up to 100%."""
    return f"{share:.0%}" if share < 0.995 or share == 1 else f"{floor(1000 * share) / 1000:.1%}"


def signed(value: float) -> str:
    return ("+" if round(value, 3) > 0 else "") + number(value)


def interval(low: float, high: float, write: Callable[[float], str] = number) -> str:
    """Return an interval's ends joined by a dash, or by "to" if either has a sign."""
    dash = "\N{EN DASH}" if write(low)[0].isdigit() and write(high)[0].isdigit() else " to "
    return f"{write(low)}{dash}{write(high)}"


def in_words(found: Estimate, metric: str) -> str:
    """Return an AUC or a share with its interval, for a sentence, or "" if it is empty."""
    write = number if metric == "auc" else percent
    if found.value is None:
        return ""
    if found.low is None or found.high is None:
        return write(found.value)
    label = "95% interval " if metric == "auc" else ""
    return f"{write(found.value)} ({label}{interval(found.low, found.high, write)})"


def p_value(p: float, equals: str = "") -> str:
    """Return p with three decimals after `equals`, or "< 0.001"."""
    return "< 0.001" if p < 0.001 else f"{equals}{p:.3f}"


def counted(count: int, noun: str) -> str:
    """Return a count with its noun, such as "1 site" or "3 sites"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def named(noun: str, names: Iterable[str]) -> str:
    """Return a noun with its names, such as "arm a" or "arms a and b"."""
    names = list(names)
    return f"{noun}{'' if len(names) == 1 else 's'} {listed(names)}"


def spans(numbers: Iterable[int]) -> list[str]:
    """Return the numbers as text, with three or more in a row as one range: "1", "4 to 6"."""
    texts = []
    # Within a run, a number and its position rise together, so their difference is constant.
    for _, pairs in groupby(enumerate(sorted(numbers)), lambda pair: pair[1] - pair[0]):
        run = [str(number) for _, number in pairs]
        texts += [f"{run[0]} to {run[-1]}"] if len(run) > 2 else run
    return texts


def listed(items: Iterable[str], last: str = "and") -> str:
    """Return the items as in a sentence: "a, b and c"."""
    *most, final = list(items) or [""]
    return f"{', '.join(most)} {last} {final}" if most else final


def capital(text: str) -> str:
    return text[:1].upper() + text[1:]


def continued(sentence: str) -> str:
    """Return a sentence without its capital, to follow other words. One that opens with "AUC" stays."""
    return sentence if sentence[1:2].isupper() else sentence[:1].lower() + sentence[1:]


def column_title(study: Study, column: str) -> str:
    return "Grade" if column == SEVERITY and has_grades(study) else capital(column)


def cell_title(study: Study, cell: Cell) -> str:
    """Return the name of a cohort's row or a subgroup, from the values that were merged in it."""
    values = [value or "not recorded" for value in sorted(cell.values, key=value_order)]
    if cell.unnamed:
        rare = "a value too rare to name"
        if cell.classes and not values:
            rare += f" ({listed((class_titles(study)[k] for k in cell.classes), 'or')})"
        values.append(rare)
    return listed(values, "or")
