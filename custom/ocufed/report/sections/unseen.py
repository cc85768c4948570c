"""How a model does at a hospital that it never saw: each arm trained without each site, and tested there."""

from ocufed.evaluation.comparisons import compare_left_out
from ocufed.report.run import FinishedRun
from ocufed.report.sections import Section
from ocufed.report.table import Row, Table, difference, estimated
from ocufed.report.wording import listed


def unseen_section(run: FinishedRun) -> Section:
    """Return the table of each model's figures at the site that it was trained without."""
    metrics = {"auc": "AUC"} | (
        {"sensitivity": "Sensitivity", "specificity": "Specificity"}
        if run.classes.positive
        else {"accuracy": "Accuracy"}
    )
    rows = []
    for site in run.study.sites:
        figures = run.evaluation.sites[site]
        for pair in compare_left_out(run.study, site, figures):
            without, whole = (
                figures.models[model.key].pooled.metrics for model in (pair.model, pair.baseline)
            )
            entries = [estimated(without[metric]) for metric in metrics]
            entries += [estimated(whole["auc"]), difference(pair.difference, pair.test, pair.note)]
            rows.append(Row(pair.model.arm, entries, f"Without {site}, tested at {site}"))
    legend = (
        "Each model was trained, and its round and threshold chosen, on the other sites' patients alone. "
        f"With 95% intervals.{run.about_folds(external=False)} The last two columns compare it with "
        "the model that the site helped to train, on the same test images: DeLong's paired test, corrected "
        "for the number of the site's rows."
    )
    if seen := [site for site in run.study.sites if site in run.record.init_trained_at]:
        legend += f" But all models started from one trained at {listed(seen)}."
    columns = [*metrics.values(), "AUC with the site", "Difference in AUC"]
    table = Table("unseen", "Each site left out in turn", ("Site", "Arm"), columns, rows, legend, "open")
    return Section("unseen", "At a site that it never saw", [table])
