"""How the report writes numbers, models, sites and reasons."""

from collections.abc import Callable, Iterable
from itertools import groupby

from ocufed.evaluation.columns import SEVERITY, value_order
from ocufed.evaluation.compared import RELIABLE_DISAGREEMENTS
from ocufed.evaluation.delong import RELIABLE_PATIENTS
from ocufed.evaluation.estimates import Note
from ocufed.evaluation.messages import Cell, ComparedFigures
from ocufed.evaluation.models import Model
from ocufed.study.classes import classes_of
from ocufed.study.schema import Study

DISCLAIMER = "Ocufed is research software, not a medical device."
EMPTY = "\N{EN DASH}"

NOTES = {
    Note.SMALL_GROUP: "withheld: under the site's minimum cell size, or a total would reveal such a group",
    Note.SMALL_CLASS: "withheld: a class is under the site's minimum cell size, or a total would reveal one",
    Note.TOO_TELLING: "withheld: the fit needs twice the site's minimum cell size",
    Note.MISSING_CLASS: "undefined: a class has no images",
    Note.NO_POSITIVES: "undefined: no positive images",
    Note.NO_NEGATIVES: "undefined: no negative images",
    Note.NONE_CALLED_POSITIVE: "undefined: the model calls no image positive",
    Note.NONE_CALLED_NEGATIVE: "undefined: the model calls no image negative",
    Note.NO_FIT: "undefined: the classes' scores do not overlap, so the regression has no solution",
    Note.NO_SPREAD: "no interval: the figure does not vary between these patients",
    Note.FEW_PATIENTS: f"unreliable interval: fewer than {RELIABLE_PATIENTS} patients in a class",
    Note.SEPARATED: "unreliable interval: the scores separate the classes completely",
    Note.COARSE_BINS: "withheld: the sites' score bins are too coarse to fix it within 0.02",
    Note.TOO_FEW_SITES: "withheld: fewer than two sites had enough patients to send score bins",
    Note.FEW_WITH_SEVERAL: "withheld: beside the figures by image, it would describe a few patients' images",
    Note.FEW_DISAGREE: f"unreliable test: the two differ on fewer than {RELIABLE_DISAGREEMENTS} patients",
    Note.NO_THRESHOLD: "undefined: the column's scores have no threshold",
    Note.PRIVATE: "not released under differential privacy",
    Note.NOISE: "withheld: a class has too few patients to show through the noise of differential privacy",
}


def model_title(model: Model) -> str:
    if model.kind == "global":
        return model.arm + f", without {model.without}" * bool(model.without)
    return f"{model.arm}, personalized" if model.kind == "personalized" else f"{model.arm} ({model.owner})"


def series_title(model: Model) -> str:
    """The same for every site's local model of one arm."""
    return model.arm if model.kind == "local" else model_title(model)


def title_at(model: Model, site: str) -> str:
    return series_title(model) if model.owner == site else model_title(model)


def class_titles(study: Study) -> list[str]:
    """A study's own labels stay as written."""
    names = classes_of(study.task).names
    if not has_grades(study):
        return list(names)
    return [name.replace("non_referable", "non-referable").replace("_", " ") for name in names]


def outcome_titles(study: Study) -> list[str]:
    """Negative then positive, or every class where none is positive."""
    titles = class_titles(study)
    return ["non-referable", "referable"] if has_grades(study) and len(titles) > 2 else titles


def has_grades(study: Study) -> bool:
    return isinstance(study.task.labels, str)


def read_as(found: ComparedFigures) -> str:
    if found.kind == "grades":
        return "read as labels"
    cut = "without a threshold" if found.threshold is None else f"positive from {found.threshold:g}"
    return f"read as scores ({cut})"


def quoted(text: str) -> str:
    return f"\N{LEFT DOUBLE QUOTATION MARK}{text}\N{RIGHT DOUBLE QUOTATION MARK}"


def site_title(study: Study, site: str) -> str:
    return f"{site} (external)" if site in study.external else site


def number(value: float) -> str:
    """Three decimals. Adding 0.0 turns a negative zero into zero."""
    return f"{round(value, 3) + 0.0:.3f}".replace("-", "\N{MINUS SIGN}")


def signed(value: float) -> str:
    return ("+" if round(value, 3) > 0 else "") + number(value)


def interval(low: float, high: float, write: Callable[[float], str] = number) -> str:
    dash = "\N{EN DASH}" if write(low)[0].isdigit() and write(high)[0].isdigit() else " to "
    return f"{write(low)}{dash}{write(high)}"


def p_value(p: float, equals: str = "") -> str:
    return "< 0.001" if p < 0.001 else f"{equals}{p:.3f}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def named(noun: str, names: Iterable[str]) -> str:
    """As in "arms a and b"."""
    names = list(names)
    return f"{noun}{'' if len(names) == 1 else 's'} {listed(names)}"


def spans(numbers: Iterable[int]) -> list[str]:
    """Runs of whole numbers, as in "1", "4 to 6"."""
    runs = [[n for _, n in run] for _, run in groupby(enumerate(sorted(numbers)), lambda x: x[1] - x[0])]
    return [text for r in runs for text in ([f"{r[0]} to {r[-1]}"] if len(r) > 2 else map(str, r))]


def listed(items: Iterable[str], last: str = "and") -> str:
    *most, final = list(items) or [""]
    return f"{', '.join(most)} {last} {final}" if most else final


def capital(text: str) -> str:
    return text[:1].upper() + text[1:]


def column_title(study: Study, column: str) -> str:
    return "Grade" if column == SEVERITY and has_grades(study) else capital(column)


def cell_title(study: Study, cell: Cell) -> str:
    values = [value or "not recorded" for value in sorted(cell.values, key=value_order)]
    if cell.unnamed:
        within = [class_titles(study)[k] for k in cell.classes if not values]
        values.append(f"other ({listed(within, 'or')})" if within else "other")
    return listed(values, "or")


def out_of_fold(study: Study, external: bool = True) -> str:
    """For the end of a legend."""
    if study.evaluation.folds == 1:
        return ""
    together = " At an external site, the predictions of every fold's model are taken together."
    return " Out-of-fold predictions are pooled." + together * bool(external and study.external)
