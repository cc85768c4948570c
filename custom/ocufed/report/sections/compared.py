"""Other graders and vendors' scores, beside the models."""

from collections.abc import Iterator

from ocufed.evaluation.messages import ComparedFigures
from ocufed.evaluation.metrics import METRICS
from ocufed.report.run import FinishedRun
from ocufed.report.sections import Block, Paragraph, Section
from ocufed.report.table import Entry, Row, Table, difference, estimated, whole
from ocufed.report.wording import listed, quoted, read_as, site_title


def compared_section(run: FinishedRun) -> Section:
    """Return the tables that compare each column with the labels and with the models."""
    found = {site: run.compared_at(site) for site in run.study.all_sites}
    pairings = [p for columns in found.values() for each in columns.values() for p in each.models.values()]
    metrics = [name for name in METRICS if any(name in pairing.metrics for pairing in pairings)]
    titles = [METRICS[name].title for name in metrics]
    figures, tests = [], []
    for site, columns in found.items():
        for column, compared in columns.items():
            group, own = f"{site_title(run.study, site)}: {column}", compared.figures
            entries = [estimated(own.metrics[name]) if name in own.metrics else Entry() for name in metrics]
            size = [whole(count) for _, count in own.size or ()]
            figures.append(
                Row(column, [*entries, estimated(own.metrics["kappa"]), *size], group, strong=True)
            )
            for title, model, _ in run.titled_at(site):
                pairing, paired = compared.models[model.key], run.tests_against(site, column, model)
                entries = [estimated(pairing.metrics[m]) if m in paired else Entry() for m in metrics]
                figures.append(Row(title, [*entries, Entry(), *size], group))
                entries = [difference(*paired[m]) if m in paired else Entry() for m in metrics]
                tests.append(Row(title, [*entries, estimated(pairing.kappa)], group))
    kappa = "Kappa is Cohen's"
    if len(run.classes.names) > 2 and run.classes.positive:
        kappa += ", with quadratic weights between grades"
    blocks: list[Block] = [Paragraph(text) for text in _about(found, run)]
    blocks += [
        Table(
            "compared",
            "Each column and each model, against the labels",
            ("Site and column", "Column or model"),
            [*titles, "Kappa with the labels", "Images", "Patients"],
            figures,
            f"On the test images for which the column has a value, with 95% intervals."
            f"{run.about_folds()} If only a few patients lack a value, the site leaves out "
            f"some others too, so that subtraction cannot reveal those few. {kappa}.",
        ),
        Table(
            "compared-tests",
            "Each model's figure minus the column's",
            ("Site and column", "Model"),
            [*titles, "Kappa with the column"],
            tests,
            "Above 0, the model did better. The tests are paired, with patients as clusters: DeLong's for "
            "the AUC, and McNemar's for the others. Their intervals and p are corrected, by Bonferroni's "
            "method, for the number of this table's tests at the site.",
        ),
    ]
    return Section("compared", "Graders and vendors", blocks)


def _about(found: dict[str, dict[str, ComparedFigures]], run: FinishedRun) -> Iterator[str]:
    """Yield the paragraphs that say how each column was read, and which sites lack it."""
    for column in (each.column for each in run.study.evaluation.compared):
        ways: dict[str, list[str]] = {}
        for site in (site for site in found if column in found[site]):
            ways.setdefault(read_as(found[site][column]), []).append(site)
        sentences = [f"{quoted(column)} was {way} at {listed(sites)}." for way, sites in ways.items()]
        if lacking := [site for site in found if column not in found[site]]:
            sentences.append(
                f"There are no figures for {quoted(column)} at {listed(lacking)}. A site sends none for a "
                "column that it lacks, that its policy does not list under label_columns, or that covers "
                "too few test patients."
            )
        yield " ".join(sentences)
    if any(each.kind == "grades" for columns in found.values() for each in columns.values()):
        yield (
            "Grades rank images more coarsely than scores do, which lowers their AUC. A grader who "
            "helped to make the labels is flattered by them."
        )
