"""The form on how a sheet is read: its controls for the options of `prepare`, and reading them back."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from werkzeug.datastructures import MultiDict

from ocufed.app.chooser import typed_path
from ocufed.app.mistakes import MENDABLE
from ocufed.app.preparing import Preparing
from site_data_prep.labels.meaning import spelling
from site_data_prep.options import Options
from site_data_prep.prepare import LabelCount
from site_data_prep.preview import Outline, Preview, outline_of, preview_site
from site_data_prep.questions import Question, as_question

_COLUMNS = ("label_column", "patient_column", "eye_column", "visit_column")
# A control's value is empty for "automatic". This mark begins the others, since "" is an option's own value.
_NAMED = "="
_MOST_LABELS = 40
_MEANINGS = {
    "0": "Grade 0: none",
    "1": "Grade 1: mild",
    "2": "Grade 2: moderate",
    "3": "Grade 3: severe",
    "4": "Grade 4: proliferative",
    "non_referable": "Not referable",
    "referable": "Referable",
    "ungradable": "Ungradable: leave out",
}


@dataclass
class SheetForm:
    """What the page shows for a draft."""

    draft: Preparing
    # None if the folder and the sheet cannot be read with these options.
    preview: Preview | None = None
    problem: Question | None = None
    outline: Outline = field(default_factory=lambda: Outline([], []))
    # By the option that they ask about; "" has the other notes.
    notes: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))

    @classmethod
    def of(cls, draft: Preparing) -> "SheetForm":
        """Read the draft's folder and sheet, and return the form with the result or the problem."""
        form, options = cls(draft), draft.options
        try:
            if options.labels:
                form.outline = outline_of(options.labels, options.worksheet)
        except MENDABLE as error:
            form.problem = Question(str(error), "labels")
            return form
        try:
            form.preview = preview_site(draft.photographs, draft.folder(), draft.site, options)
        except MENDABLE as error:
            form.problem = as_question(error)
            return form
        for note in map(as_question, [*form.preview.advice, *form.preview.notes]):
            form.notes[note.option].append(note.in_a_form)
        return form

    def error(self, option: str) -> str:
        """Return the problem, if this option's control can mend it. "" asks for one that none can."""
        return self.problem.in_a_form if self.problem and self.problem.option == option else ""

    def worksheet_choices(self) -> list[tuple[str, str]]:
        tabs = dict.fromkeys([*self.outline.worksheets, self.draft.options.worksheet])
        return [("", "Find it for me"), *((tab, tab) for tab in tabs if tab)]

    def column_value(self, heading: str | None) -> str:
        return "" if heading is None else _NAMED + heading

    def column_choices(self, option: str, chosen: str | None) -> list[tuple[str, str]]:
        """Return the values and the words of a column's control."""
        headings: Iterable[str] = self.outline.headings
        automatic = "Find it for me"
        if self.preview:
            headings = self.preview.headings
            if chosen is None:
                found = self.preview.columns.get(option)
                automatic = f"Found: {found}" if found else "None was found"
        elif self.problem and self.problem.option.endswith("_column") and self.problem.choices:
            headings = self.problem.choices
        choices = [(_NAMED + each, each) for each in dict.fromkeys([*headings, chosen]) if each]
        return [("", automatic), *choices, *([] if option == "image_column" else [(_NAMED, "There is none")])]

    def label_rows(self) -> list[LabelCount]:
        """Return the labels to show: those that were read, and every word that has a meaning set."""
        rows = self.preview.labels[:_MOST_LABELS] if self.preview else []
        asked = self.problem.choices if self.problem and self.problem.option == "label_map" else ()
        shown = {spelling(row.written) for row in rows}
        others = {spelling(word): word for word in [*asked[:_MOST_LABELS], *self.draft.options.label_map]}
        return rows + [LabelCount(word, "", True, 0, 0) for key, word in others.items() if key not in shown]

    def meaning(self, written: str) -> str:
        """Return what the user has said that a label means, or ""."""
        label_map = self.draft.options.label_map
        return next((label for word, label in label_map.items() if spelling(word) == spelling(written)), "")

    def meaning_choices(self, written: str) -> list[tuple[str, str]]:
        choices = {"": "As written"} | _MEANINGS
        choices.setdefault(self.meaning(written), self.meaning(written))
        return list(choices.items())


def amended(draft: Preparing, form: MultiDict[str, str]) -> Preparing:
    """Return the draft with the form's answers. Raises ValueError for a value that no control offers."""
    meanings = zip(form.getlist("written"), map(str.strip, form.getlist("meaning")), strict=True)
    answers: dict[str, Any] = {
        "labels": typed_path(form["labels"]),
        "label_map": {written: meaning for written, meaning in meanings if meaning},
        "clahe": "clahe" in form,
        "exclude_poor_quality": "exclude_poor_quality" in form,
    }
    for name in ("size", "method", "folders", "grading_scale", "name_pattern"):
        answers[name] = form.get(name, "").strip() or None
    if answers["labels"]:
        answers["worksheet"] = form.get("worksheet") or None
        answers["image_column"] = [each.removeprefix(_NAMED) for each in form.getlist("image_column") if each]
        answers |= {name: form[name].removeprefix(_NAMED) for name in _COLUMNS if form.get(name)}
    if answers.get("label_column") != draft.options.label_column:
        # What one column's labels meant says nothing about another's.
        answers |= {"label_map": {}, "grading_scale": None}
    options = Options(**answers)
    options.preprocessing(draft.photographs)
    return draft.model_copy(update={"images": typed_path(form["images"]), "options": options})
