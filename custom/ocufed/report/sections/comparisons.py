"""DeLong's paired tests between the models at each site."""

from ocufed.evaluation.comparisons import Comparison, start_differences
from ocufed.report.run import FinishedRun
from ocufed.report.section import Section
from ocufed.report.table import Entry, Row, Table
from ocufed.report.wording import EMPTY, NOTES, interval, listed, p_value, signed, site_title, title_at

_COLUMNS = ["Difference", "95% interval", "p", "Corrected interval", "Corrected p"]
_LEGEND = (
    "The first model's AUC less the second's, by DeLong's paired test with patients as clusters. The "
    "corrected columns allow, by Bonferroni's method, for the number of this table's rows at that site."
)


def section(run: FinishedRun) -> Section:
    def rows(joining: bool) -> list[Row]:
        return [
            _row(run, each) for found in run.comparisons.values() for each in found if each.joining == joining
        ]

    headings = ("Site", "Models")
    tables = [
        Table("joining", "Federated models against training alone", headings, _COLUMNS, rows(True), _LEGEND),
        Table(
            "comparisons", "Every other pair of models", headings, _COLUMNS, rows(False), _LEGEND, "folded"
        ),
    ]
    return Section("comparisons", "Tests between arms", tables)


def _row(run: FinishedRun, found: Comparison) -> Row:
    notes = [NOTES[found.note]] if found.note else []
    if differences := start_differences(run.study, found.model.arm, found.baseline.arm):
        notes.append(f"not the same start: the two differ in {listed(differences)}")
    difference = EMPTY if found.difference is None else signed(found.difference)
    entries = [Entry(difference, note="; ".join(notes), data={"": found.difference})]
    if test := found.test:
        entries += [
            _interval(test.interval),
            Entry(p_value(test.p), data={"": test.p, "from z": test.z}),
            _interval(test.corrected_interval),
            Entry(p_value(test.corrected_p), data={"": test.corrected_p, "for comparisons": test.family}),
        ]
    else:
        entries += [Entry(EMPTY, data={})] * (len(_COLUMNS) - 1)
    label = f"{title_at(found.model, found.site)} vs {title_at(found.baseline, found.site)}"
    return Row(label, entries, site_title(run.study, found.site))


def _interval(ends: tuple[float, float]) -> Entry:
    return Entry(interval(*ends, signed), data={"low": ends[0], "high": ends[1]})
