"""The methods' sentences on how one model learned several findings, and how those were tested."""

from collections.abc import Iterator

from ocufed.evaluation.findings import has_combined_decision
from ocufed.methods.private_head import PrivateHead
from ocufed.report.run import Run, RunOfFindings
from ocufed.report.wording import finding_title, findings_listed, labels_of, listed
from ocufed.study.classes import referring

BALANCED = "balanced over all findings' classes with the rarest first (iterative stratification)"


def labels(run: RunOfFindings) -> Iterator[str]:
    """Yield how each finding was read, and where."""
    for name, part in run.findings.items():
        where = listed(part.study.all_sites) or "no site"
        yield f"The finding {finding_title(name)} ({labels_of(part.study)}) was labelled at {where}."
    yield "An empty cell or an absent column counted as unknown, and never as healthy."


def gaps(run: Run) -> str:
    """Return the sentence on the few patients at a site who lack one of its findings' labels."""
    place = "all tested in one fold" if run.study.evaluation.folds > 1 else "all used for training"
    return (
        f"Where only a few of a site's patients lacked one finding's label, they were {place} if two "
        "findings' counts would otherwise have described them."
    )


def training(run: RunOfFindings) -> Iterator[str]:
    """Yield what each kind of training did about the labels that a site lacks."""
    stages = [stage for stage, _ in run.stages if stage.objective == "classify"]
    if not stages:
        return
    yield (
        "One network had a head for each finding, with a softmax of its own. Each finding's loss was taken "
        "over the known labels only."
    )
    stepped = [stage for stage in stages if not stage.method.reads_features]
    if any(stage.method.reads_features and not isinstance(stage.method, PrivateHead) for stage in stages):
        yield "The findings' exact heads were solved side by side, each on the images that had its label."
    if stepped:
        yield "Training in steps lowered the sum of the findings' losses, and was validated by that sum."
    if all(part.study.sites == run.study.sites for part in run.parts):
        return
    if any(stage.scope == "federated" for stage in stepped):
        yield "In federated rounds, each finding's head was averaged only over the sites that label it."
    if any(stage.at_sites and stage.kind == "train" for stage in stages):
        yield "A model that a site trained alone lacks the findings that the site does not label."
    if any(stage.kind == "personalize" for stage in stages):
        yield "A personalized model kept the global head and threshold of each finding that its site lacks."
    if any(stage.kind == "personalize" for stage in stepped):
        yield "Such a site tuned only its other heads, and left the backbone as it was."


def statistics(run: RunOfFindings) -> Iterator[str]:
    """Yield how the findings' figures relate to each other, and how their one decision was tested."""
    yield (
        "Each finding was evaluated on its own, at the sites that label it. No interval or test was "
        "corrected for the number of findings."
    )
    if run.private:
        yield "All findings shared one privacy budget, so each has more noise than it would alone."
    if not has_combined_decision(run.study):
        return
    names = findings_listed(referring(run.study.task), "or")
    yield f"A patient was referred if any of their images reached the threshold of {names}."
    if run.evaluation.referrals:
        yield (
            "Each site tested that decision against the referring findings that it labels: a case had any of "
            "them, and the others were known to have none. A site that lacks some tested it twice, with its "
            "own findings alone and with all of the model's."
        )
