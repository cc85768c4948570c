"""An update's old and new model side by side, at each site and over all."""

from ocufed.report.run import FinishedRun
from ocufed.report.sections import Paragraph, Section
from ocufed.report.table import Entry, Row, Table, difference, missing, plain
from ocufed.report.update import TITLES, judgements, points
from ocufed.report.wording import counted, site_title
from ocufed.study.records import ALL_SITES


def update_section(run: FinishedRun) -> Section:
    """Return both models' figures at each site and over all, with each site's own verdict."""
    title = "The new model beside the old"
    if not (update := run.study.update):
        return Section("update", title, [])
    (overall, sites), rows = judgements(run), []
    for site, judgement in ({ALL_SITES: overall} | sites).items():
        group, told = f"{site_title(run.study, site)}: {judgement.verdict}", run.evaluation.sites.get(site)
        for name, shift in judgement.shifts.items():
            entries = [
                plain(shift.old),
                plain(shift.new),
                difference(shift.new - shift.old, shift.test, None),
            ]
            among = Entry()
            if told and told.update:
                unit = "patient" if told.update.by_patient and name != "auc" else "image"
                among = Entry(counted(told.update.changes[name].among, unit))
            rows.append(Row(TITLES[name], [*entries, among], group, strong=site == ALL_SITES))
    rows += [
        Row("Every figure", [missing("too few patients of a class were tested here, or none")] * 4, site)
        for site in run.study.all_sites
        if site not in sites
    ]
    legend = (
        "A patient is a case if any of their images is, and is referred if any is. Over all sites, a figure "
        "is the mean of the sites' own, weighted by their numbers. The tests are paired: DeLong's for the "
        "AUC, and McNemar's for decisions. The 95% intervals and p allow for the number of figures, and at a "
        "single site for the number of sites too."
    )
    rule = (
        "The answer is to replace the old model if the new one is clearly better in some figure, clearly "
        "worse in none, neither over all sites nor at any one, and if a loss of "
        f"{points(update.margin)} or more is ruled out for its decisions. It is to keep the old model if "
        "the new one is clearly worse and gains nothing, or has both a clearly lower AUC and clearly more "
        "errors of one kind. Otherwise it is not settled."
    )
    columns = [update.old, update.new, "Change", "Tested on"]
    table = Table(
        "update", "Both models on the same patients", ("Site", "Figure"), columns, rows, legend, "open"
    )
    return Section("update", title, [Paragraph(rule), table])
