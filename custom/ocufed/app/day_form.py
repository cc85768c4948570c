"""The form of a day's settings: a control for each option of `predict` that decides for patients."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, TypeVar

from werkzeug.datastructures import MultiDict

from ocufed.app.chooser import chosen_file, chosen_folder, typed_path
from ocufed.app.mistakes import MENDABLE
from ocufed.errors import OcufedError
from ocufed.inference.screening.options import PatientOptions
from ocufed.screenings.records import Day, Settings
from site_data_prep.preview import Outline, outline_of
from site_data_prep.questions import Question, as_question

_COLUMNS = ("patient_column", "eye_column", "visit_column")
_LISTS = ("image_column", "worksheet")
# A column's control is empty for "automatic". This mark begins its other values, since "" means "none".
_NAMED = "="
_CONTROLS = {"model", "folder", "labels", "name_pattern", "folders", "most_photographs", "threshold"}

Value = TypeVar("Value")


@dataclass
class DayForm:
    """The controls' values as they were typed, and the question that they have raised."""

    values: MultiDict[str, str]
    problem: Question | None = None
    outline: Outline = field(init=False, default_factory=lambda: Outline([], []))

    def __post_init__(self) -> None:
        if sheet := typed_path(self.values.get("labels", "")):
            # Reading the settings names the cause.
            with suppress(*MENDABLE):
                self.outline = outline_of(sheet, self.values.get("worksheet") or None)

    @classmethod
    def of(cls, day: Day) -> "DayForm":
        """Return the form with a day's present settings."""
        settings, options = day.settings, day.settings.options
        values: dict[str, Any] = {"folder": settings.folder, "revision": day.revision}
        values |= {
            name: getattr(options, name) for name in ("labels", "name_pattern", "folders", "most_photographs")
        }
        values |= {name: _NAMED + each for name in _COLUMNS if (each := getattr(options, name)) is not None}
        values |= {f"threshold-{name}": value for name, value in settings.thresholds.items()}
        typed = [(name, str(value)) for name, value in values.items() if value is not None]
        return cls(MultiDict([*typed, *((name, each) for name in _LISTS for each in getattr(options, name))]))

    def ask(self, error: Exception) -> None:
        """Put an error beside the control that can mend it, or else above the form."""
        problem = as_question(error)
        shown = _CONTROLS | ({*_COLUMNS, *_LISTS} if self.outline.headings else set())
        self.problem = problem if problem.option in shown else Question(problem.in_a_form)

    def error(self, option: str) -> str:
        return self.problem.in_a_form if self.problem and self.problem.option == option else ""

    def column_choices(self, option: str) -> list[tuple[str, str]]:
        """Return the values and the words of a column's control."""
        headings = dict.fromkeys([*self.outline.headings, self.values.get(option, "").removeprefix(_NAMED)])
        named = ((_NAMED + each, each) for each in headings if each)
        return [("", "Find it for me"), *named, (_NAMED, "There is none")]

    def settings(self, findings: Iterable[str], only_eye: Mapping[str, str]) -> Settings:
        """Return the settings, with a threshold for those of the `findings` that have one typed.

        `only_eye` is kept as the command line gave it. Raises OcufedError, with a question.
        """
        typed = {name: value.strip() for name, value in self.values.items() if value.strip()}
        folder = _asked("folder", chosen_folder, typed.get("folder", ""))
        options: dict[str, Any] = {name: typed.get(name) for name in ("name_pattern", "folders")}
        if "most_photographs" in typed:
            options["most_photographs"] = _asked("most_photographs", _count, typed["most_photographs"])
        if "labels" in typed:
            options["labels"] = _asked("labels", chosen_file, typed["labels"])
            options |= {name: typed[name].removeprefix(_NAMED) for name in _COLUMNS if name in typed}
            options |= {name: tuple(filter(None, self.values.getlist(name))) for name in _LISTS}
        given = {name: typed.get(f"threshold-{name}") for name in findings}
        thresholds = {name: _asked("threshold", _score, text) for name, text in given.items() if text}
        return Settings(
            folder=folder, options=PatientOptions(**options, only_eye=only_eye), thresholds=thresholds
        )


def _asked(option: str, read: Callable[[str], Value], text: str) -> Value:
    try:
        return read(text)
    except OcufedError as error:
        raise OcufedError(Question(str(error), option)) from None


def _count(text: str) -> int:
    if not (text.isdecimal() and int(text)):
        raise OcufedError("Type a whole number, such as 8.")
    return int(text)


def _score(text: str) -> float:
    try:
        return float(text.replace(",", "."))
    except ValueError:
        raise OcufedError("A threshold is a number from 0 to 1, such as 0.3.") from None
