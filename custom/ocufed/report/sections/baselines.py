"""What the labels owe to the way of taking the photographs, and to age and sex."""

from collections.abc import Iterator

from ocufed.evaluation.baselines import FOLDS, SHORTCUT_AUC
from ocufed.evaluation.estimates import Note
from ocufed.evaluation.messages import Baseline
from ocufed.report.run import FinishedRun
from ocufed.report.sections import Block, Paragraph, Section
from ocufed.report.shortcuts import shortcut_warnings
from ocufed.report.table import Entry, Row, Table, estimated, missing
from ocufed.report.wording import NOTES, capital, listed, site_title

_TITLE = "Baselines that see no disease"
_ABOUT = (
    "A model can score well without seeing the disease, if cases and controls were photographed differently "
    "or differ in age and sex. So each site tried to tell its labels from those facts alone. An AUC near 0.5 "
    "means that they tell nothing. A model that does no better than a baseline may have learnt nothing more."
)
_LEGEND = (
    f"Ridge regressions on all of a site's labelled images, in {FOLDS}-fold cross-validation over patients, "
    "with images compared within each fold. The 95% intervals are approximate, and rounded outwards. "
    "The report opens with a warning where the way of taking the photographs gives an AUC "
    f"of {SHORTCUT_AUC:g} or more, beyond chance. A disease that clouds or colours the whole picture raises "
    "that baseline too."
)
_PRIVATE = (
    "Under differential privacy, no site sent its baselines, so this report cannot say whether the labels "
    "follow from the camera, or from age and sex. Ask each site what `ocufed site check` says of that."
)


def baselines_section(run: FinishedRun) -> Section:
    """Return the table of each site's two baselines. A run in which no site sent any has none."""
    if run.evaluation.private:
        return Section("baselines", _TITLE, [Paragraph(_PRIVATE)])
    blocks: list[Block] = []
    if any(figures.baselines for figures in run.evaluation.sites.values()):
        rows = [row for site in run.record.remaining(run.study.all_sites) for row in _rows(run, site)]
        title = "The AUC of each site's baselines"
        blocks = [
            Paragraph(_ABOUT),
            *map(Paragraph, shortcut_warnings(run)),
            Table("baselines", title, ("Site", "Baseline"), ["AUC", "Made from"], rows, _LEGEND, "open"),
        ]
    return Section("baselines", _TITLE, blocks)


def _rows(run: FinishedRun, site: str) -> Iterator[Row]:
    found, group = run.evaluation.sites[site].baselines, site_title(run.study, site)
    photography = age_and_sex = [missing(NOTES[Note.SMALL_CLASS]), Entry()]
    if found:
        photography = _entries(found.photography, "undefined: the photographs do not differ in these ways")
        age_and_sex = _entries(
            found.age_and_sex,
            "age and sex are not recorded, do not vary, or are kept back by the site's policy",
        )
    yield Row("How the photograph was taken", photography, group)
    yield Row("Age and sex", age_and_sex, group)


def _entries(baseline: Baseline | None, why_none: str) -> list[Entry]:
    if not baseline:
        return [missing(why_none), Entry()]
    return [estimated(baseline.auc, "{:.2f}".format), Entry(capital(listed(baseline.traits)))]
