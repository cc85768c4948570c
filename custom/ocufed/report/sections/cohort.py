"""Who is in the study: each site's patients and images, by class and by the manifest's columns."""

from collections.abc import Callable, Iterator

from ocufed.evaluation.columns import SEVERITY, cohort_columns, value_order
from ocufed.evaluation.estimates import Note
from ocufed.evaluation.messages import Cell, Cohort, Size
from ocufed.report.run import FinishedRun
from ocufed.report.section import Section
from ocufed.report.table import Entry, Row, Table, missing, whole
from ocufed.report.wording import (
    NOTES,
    capital,
    cell_title,
    class_title,
    column_title,
    listed,
    outcome_titles,
    site_title,
)

_WITHHELD = missing(NOTES[Note.SMALL_GROUP])


def section(run: FinishedRun) -> Section:
    cohorts = {site: run.evaluation.sites[site].cohort for site in run.study.all_sites}
    sites = [site_title(run.study, site) for site in cohorts]
    found = list(cohorts.values())
    rows = [
        Row("Patients", [whole(c.size.patients) if c else _WITHHELD for c in found], strong=True),
        Row("Images", [whole(c.size.images) if c else _WITHHELD for c in found], strong=True),
        *_class_rows(run, found),
        *_column_rows(run, found, lambda cell, cohort: _share(cell.size, cohort.size)),
    ]
    legend = (
        "Labelled images, with their share of the site's. Values that fall under a site's minimum cell size "
        "are merged with others. A blank means that the site has no such row."
    )
    tables = [Table("cohort", "The cohort at each site", ("Column", "Group"), sites, rows, legend, "open")]
    if any(cohort.cells for cohort in found if cohort):
        tables.append(_by_outcome(run, sites, found))
    return Section("cohort", "Cohort", tables)


def _share(part: Size, of: Size) -> Entry:
    data = {"": part.images, "patients": part.patients}
    return Entry(f"{part.images:,} ({part.images / of.images:.0%})" if of.images else "0", data=data)


def _class_rows(run: FinishedRun, cohorts: list[Cohort | None]) -> Iterator[Row]:
    sizes = [{tuple(cell.classes): cell.size for cell in c.classes} if c else {} for c in cohorts]
    for classes in sorted({classes for of_site in sizes for classes in of_site}):
        entries = [
            _share(of_site[classes], cohort.size) if cohort and classes in of_site else Entry()
            for cohort, of_site in zip(cohorts, sizes, strict=True)
        ]
        yield Row(listed((class_title(run.classes.names[k]) for k in classes), "or"), entries, "Class")


def _column_rows(
    run: FinishedRun, cohorts: list[Cohort | None], entry: Callable[[Cell, Cohort], Entry]
) -> Iterator[Row]:
    for column in cohort_columns(run.study):
        cells = [[cell for cell in c.cells if cell.column == column] if c else [] for c in cohorts]
        # Where every class is one label, the labels would repeat the classes.
        if column == SEVERITY and len(run.classes.names) == sum(
            k is not None for k in run.classes.of_label.values()
        ):
            continue
        ordered = sorted(
            (cell for of_site in cells for cell in of_site),
            key=lambda cell: (not cell.values, [value_order(value) for value in cell.values], cell.unnamed),
        )
        # Sites spell a value differently, such as "male" and "Male".
        titles = {cell_title(cell, run.classes).casefold(): cell_title(cell, run.classes) for cell in ordered}
        by_title = [{cell_title(cell, run.classes).casefold(): cell for cell in each} for each in cells]
        for key, title in titles.items():
            entries = [
                entry(of_site[key], cohort) if cohort and key in of_site else Entry()
                for cohort, of_site in zip(cohorts, by_title, strict=True)
            ]
            yield Row(title, entries, column_title(run.study, column))


def _by_outcome(run: FinishedRun, sites: list[str], cohorts: list[Cohort | None]) -> Table:
    outcomes = outcome_titles(run.classes)

    def entry(cell: Cell, cohort: Cohort) -> Entry:
        if cell.by_outcome is None:
            return missing(NOTES[Note.SMALL_CLASS])
        counts = [size.patients for size in cell.by_outcome]
        return Entry(" / ".join(f"{n:,}" for n in counts), data=dict(zip(outcomes, counts, strict=True)))

    severity = column_title(run.study, SEVERITY)
    rows = [row for row in _column_rows(run, cohorts, entry) if row.group != severity]
    legend = f"{capital(' / '.join(outcomes))}. A patient whose images differ in class counts in each."
    return Table("cohort-by-class", "Patients by class", ("Column", "Group"), sites, rows, legend, "folded")
