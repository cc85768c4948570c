"""How the report writes numbers, models, sites and reasons."""

from collections.abc import Iterable

from ocufed.evaluation.delong import RELIABLE_PATIENTS
from ocufed.evaluation.estimates import Note
from ocufed.evaluation.models import Model
from ocufed.study.schema import Study

DISCLAIMER = "Ocufed is research software, not a medical device."

NOTES = {
    Note.SMALL_GROUP: "withheld: under the site's minimum cell size, or a total would reveal such a group",
    Note.SMALL_CLASS: "withheld: a class is under the site's minimum cell size, or a total would reveal one",
    Note.MISSING_CLASS: "undefined: a class has no images",
    Note.NO_POSITIVES: "undefined: no positive images",
    Note.NO_NEGATIVES: "undefined: no negative images",
    Note.NONE_CALLED_POSITIVE: "undefined: the model calls no image positive",
    Note.NONE_CALLED_NEGATIVE: "undefined: the model calls no image negative",
    Note.NO_FIT: "undefined: the classes' scores do not overlap, so the regression has no solution",
    Note.NO_SPREAD: "no interval: the figure does not vary between these patients",
    Note.FEW_PATIENTS: f"unreliable interval: fewer than {RELIABLE_PATIENTS} patients in a class",
    Note.SEPARATED: "unreliable interval: the scores separate the classes completely",
}

STRATEGIES = {
    "local": "each site alone",
    "pooled": "all data in one place",
    "fedavg": "FedAvg",
    "fedprox": "FedProx",
    "scaffold": "SCAFFOLD",
}


def model_title(model: Model) -> str:
    if model.kind == "global":
        return model.arm
    return f"{model.arm}, personalized" if model.kind == "personalized" else f"{model.arm} ({model.owner})"


def site_title(study: Study, site: str) -> str:
    return f"{site} (external)" if site in study.external else site


def number(value: float) -> str:
    """Three decimals. Adding 0.0 turns a negative zero into zero."""
    return f"{round(value, 3) + 0.0:.3f}"


def signed(value: float) -> str:
    return f"{round(value, 3) + 0.0:+.3f}"


def p_value(p: float) -> str:
    return "< 0.001" if p < 0.001 else f"{p:.3f}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def listed(items: Iterable[str], last: str = "and") -> str:
    *most, final = list(items) or [""]
    return f"{', '.join(most)} {last} {final}" if most else final


def capital(text: str) -> str:
    return text[:1].upper() + text[1:]
