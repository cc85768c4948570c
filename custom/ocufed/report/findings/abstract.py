"""The abstract's results and limits, for several findings."""

from collections.abc import Iterator

from ocufed.evaluation.estimates import Estimate
from ocufed.evaluation.final import SiteEstimate
from ocufed.report.answers import Verdict
from ocufed.report.findings.cards import model_cards
from ocufed.report.findings.gains import site_gains
from ocufed.report.findings.matrix import Matrix
from ocufed.report.findings.referrals import decision_sentences
from ocufed.report.recommendation import missed_targets
from ocufed.report.run import FinishedRun, RunOfFindings
from ocufed.report.wording import (
    counted,
    finding_title,
    findings_listed,
    in_words,
    listed,
    model_title,
    quoted,
)
from ocufed.study.classes import referring

_JOINING: dict[Verdict, str] = {
    "better": "clearly beat training alone",
    "worse": "did clearly worse than training alone",
    "mixed": "had both gains and losses",
    "unsettled": "made no clear difference",
}


def abstract_results(run: RunOfFindings) -> Iterator[str]:
    """Yield each model's AUCs and combined decision, and where joining helped."""
    for card in model_cards(run):
        yield from _of_model(card.matrix)
    gains = site_gains(run)
    if compared := [row.answer.verdict for each in gains for row in each.compared]:
        counts = [
            f"{words} in {compared.count(verdict)}"
            for verdict, words in _JOINING.items()
            if verdict in compared
        ]
        yield f"Of {counted(len(compared), 'comparison')} of a finding at a site, joining {listed(counts)}."
    if gainers := [each.site for each in gains if each.new]:
        yield f"The model gave {listed(gainers)} findings that were never labelled or tested there."


def _of_model(matrix: Matrix) -> Iterator[str]:
    run, name = matrix.run, quoted(model_title(matrix.model))
    sites = "training sites" if run.study.trained_arms else "sites"
    home = f"At {matrix.model.owner}" if matrix.model.owner else f"Over the {sites} that label each finding"
    places = {home: {finding: row for finding in matrix.shipped if (row := matrix.at_home(finding))}}
    for finding, shipped in matrix.shipped.items():
        for row in (row for row in shipped.sites if row.external):
            where = f"At {row.site}{' (external)' if run.study.trained_arms else ''}"
            places.setdefault(where, {})[finding] = row
    yield from (_aucs(where, name, rows) for where, rows in places.items() if rows)

    def missed(part: FinishedRun) -> Iterator[str]:
        if shipped := matrix.shipped.get(part.study.task.name):
            yield from (text.partition(". ")[0] + "." for text in missed_targets(part, shipped))

    yield from run.of_each(missed, "For every finding,")
    yield from decision_sentences(run, matrix.model)


def _aucs(where: str, name: str, rows: dict[str, SiteEstimate]) -> str:
    texts = {finding: in_words(row.metrics.get("auc", Estimate()), "auc") for finding, row in rows.items()}
    aucs = [f"{text} for {finding_title(finding)}" for finding, text in texts.items() if text]
    if not aucs:
        return f"{where}, the AUCs of {name} are withheld or undefined."
    aucs[1:] = [text.replace("95% interval ", "") for text in aucs[1:]]
    verb = "had" if all(row.how == "tested" for row in rows.values()) else "is estimated to have"
    empty = [finding for finding, text in texts.items() if not text]
    rest = f"; that for {findings_listed(empty)} is withheld or undefined" if empty else ""
    return f"{where}, {name} {verb} an AUC of {listed(aucs)}{rest}."


def abstract_limits(run: RunOfFindings) -> Iterator[str]:
    """Yield what the sites' missing labels leave unknown."""
    if any(part.study.all_sites != run.study.all_sites for part in run.findings.values()):
        yield "Each finding was tested only at the sites that label it."
    alone = [name for name, part in run.findings.items() if len(part.study.sites) == 1]
    if alone and run.study.trained_arms and len(run.study.sites) > 1:
        yield f"A single site's labels taught {findings_listed(alone)}."
    if referring(run.study.task) and not any(
        decision_sentences(run, card.model) for card in model_cards(run)
    ):
        yield "The sensitivity and specificity of the decision to refer are not known."
