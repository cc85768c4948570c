"""The cards that open a report of several findings: which one file to use, and how good it is at each."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from ocufed.evaluation.models import Model
from ocufed.report.answers import Verdict, validations
from ocufed.report.choice import choose
from ocufed.report.findings.matrix import Matrix
from ocufed.report.findings.referrals import about_referrals, decision_in_brief, referral_tables
from ocufed.report.model_files import ModelFile, model_file
from ocufed.report.recommendation import about_file, beats_guessing, failings, threshold_warnings
from ocufed.report.run import FinishedRun, RunOfFindings
from ocufed.report.shortcuts import shortcut_warnings
from ocufed.report.table import Table
from ocufed.report.wording import continued, findings_listed, listed, model_title, quoted


@dataclass(frozen=True)
class Card:
    """A model to use, or one that the study was given."""

    matrix: Matrix
    verdict: Verdict
    heading: str
    file: ModelFile | None
    sentences: list[str]
    warnings: list[str]
    """In both, what a user would type stands between backticks."""
    ending: str
    """What sets its tables' names apart from those of the report's other cards."""

    @property
    def model(self) -> Model:
        return self.matrix.model

    @property
    def is_given(self) -> bool:
        return self.model.arm in self.matrix.run.study.given_arms

    @cached_property
    def findings(self) -> list[Table]:
        return self.matrix.tables(self.ending)

    @cached_property
    def referrals(self) -> list[Table]:
        return referral_tables(self.matrix.run, self.model, self.ending, self.matrix.how)

    @property
    def about_referrals(self) -> list[str]:
        return list(about_referrals(self.matrix.run, self.model, self.matrix.refers))

    @property
    def decision(self) -> list[str]:
        return list(decision_in_brief(self.matrix.run, self.model, self.matrix.refers))

    @property
    def tables(self) -> list[Table]:
        return [*self.findings, *self.referrals]


def model_cards(run: RunOfFindings) -> list[Card]:
    """Return a card for the model to use, or for each site's own, and then one for each given model."""
    choice = choose(run)
    cards = [_recommended(Matrix(run, model), choice.reason) for model in choice.models] if choice else []
    given = [model for model in run.models if model.arm in run.study.given_arms]
    is_only = len(cards) + len(given) == 1
    return cards + [_given(Matrix(run, model), "" if is_only else f"-given-{model.arm}") for model in given]


def _recommended(matrix: Matrix, reason: str) -> Card:
    run, model = matrix.run, matrix.model
    file = model_file(run, model, model.owner or run.study.sites[0])
    holds = f"One file holds all {len(run.findings)} findings."
    if lacking := [name for name in run.findings if name not in matrix.learned]:
        holds = f"It knows nothing of {findings_listed(lacking, 'or')}, which {model.owner} does not label."

    def failing(part: FinishedRun) -> Iterator[str]:
        if shipped := matrix.shipped.get(part.study.task.name):
            yield from failings(part, shipped)

    warnings = [*_unproven_warning(matrix), *run.of_each(failing, "For every finding,"), *_untried(matrix)]
    sentences = [text for text in (holds, reason, about_file(run, file)) if text]
    ending = f"-at-{model.owner}" if model.owner else ""
    return Card(matrix, *_verdict(matrix), file, sentences, warnings, ending)


def unproven(matrix: Matrix) -> list[str]:
    """Return the model's findings for which it is nowhere shown to be better than guessing."""
    return [name for name, shipped in matrix.shipped.items() if not any(map(beats_guessing, shipped.sites))]


def _verdict(matrix: Matrix) -> tuple[Verdict, str]:
    run, model, weak = matrix.run, matrix.model, unproven(matrix)
    name = quoted(model_title(model))
    if all(beats_guessing(row) is None for shipped in matrix.shipped.values() for row in shipped.sites):
        return "unknown", f"None yet: these data cannot say how good {name} is"
    if len(weak) == len(matrix.shipped):
        return "worse", f"None yet: {name} is not shown to be better than guessing"
    use = f"At {model.owner}, use its own model, {name}" if model.owner else f"Use {name}"
    parts = {finding: run.findings[finding] for finding in matrix.shipped}
    if misled := [finding for finding, part in parts.items() if shortcut_warnings(part)]:
        return "mixed", f"{name} comes first, but {findings_listed(misled)} may rest on a shortcut"
    if weak:
        return "mixed", f"{use}, but not yet for {findings_listed(weak, 'or')}"
    if homebound := [finding for finding in parts if _fails_elsewhere(matrix, finding)]:
        return "mixed", f"{use}, but for {findings_listed(homebound)} only where it was trained"
    if any(any(threshold_warnings(part, matrix.shipped[finding])) for finding, part in parts.items()):
        return "mixed", f"{use}, but set its thresholds first"
    return "better", use


def _fails_elsewhere(matrix: Matrix, finding: str) -> bool:
    known = {beats_guessing(row) for row in matrix.shipped[finding].sites if row.external} - {None}
    return known == {False}


def _unproven_warning(matrix: Matrix) -> Iterator[str]:
    if weak := unproven(matrix):
        text = f"For {findings_listed(weak)}, no hospital's figures show that it is better than guessing."
        if refer := [name for name in weak if name in matrix.refers]:
            text += (
                f" Yet {findings_listed(refer)} can refer a patient, unless the study says `refer: false`."
            )
        yield text


def _untried(matrix: Matrix) -> Iterator[str]:
    """Yield the findings that one site taught alone, and those that no other hospital has tested."""
    run, study = matrix.run, matrix.run.study
    tried = [
        name
        for name, shipped in matrix.shipped.items()
        if any(row.external and beats_guessing(row) is not None for row in shipped.sites)
    ]
    alone: dict[str, list[str]] = {}
    for name in matrix.shipped if len(study.sites) > 1 and not matrix.model.owner else ():
        if len(sites := run.findings[name].study.sites) == 1:
            alone.setdefault(sites[0], []).append(name)
    is_masked = study.privacy.secure_aggregation and study.arms[matrix.model.arm].scope == "federated"
    for site, names in alone.items():
        text = f"It learned {findings_listed(names)} at {site} only."
        if is_masked:
            text += " Masks hide nothing of a head that one site trains."
        if untested := [name for name in names if name not in tried]:
            which = "" if untested == names else f" for {findings_listed(untested)}"
            text += f" It is untested{which} on other hospitals' cameras."
        yield text
    if untested := [name for name in matrix.shipped if name not in tried]:
        which = f" for {findings_listed(untested, 'or')}" if tried else ""
        remedy = "Before using it at one, run `ocufed validate` there."
        yield f"No external hospital has tested it{which}. {remedy}"


def _given(matrix: Matrix, ending: str) -> Card:
    """Return the card of a given model, with each site's answer for each finding."""
    run, model = matrix.run, matrix.model
    answers = {
        part: [
            answer
            for site in part.study.all_sites
            for answer in validations(part, site)
            if answer.model in (model, None)
        ]
        for part in run.parts
    }

    def headings(part: FinishedRun) -> Iterator[str]:
        for heading in dict.fromkeys(answer.heading for answer in answers[part]):
            sites = listed(answer.site for answer in answers[part] if answer.heading == heading)
            yield f"At {sites}: {continued(heading)}."

    warnings = []
    if untested := [name for name in run.findings if name not in matrix.shipped]:
        warnings.append(
            f"No site labels {findings_listed(untested, 'or')}, so the model is untested for that."
        )
    verdict = _given_verdict(matrix, [{answer.verdict for answer in found} for found in answers.values()])
    return Card(matrix, *verdict, None, list(run.of_each(headings, "For every finding,")), warnings, ending)


def _given_verdict(matrix: Matrix, verdicts: list[set[Verdict]]) -> tuple[Verdict, str]:
    """Return a given model's verdict and heading, from the sites' verdicts on each finding."""
    name, findings = quoted(matrix.model.arm), len(matrix.run.findings)
    met, failed = verdicts.count({"better"}), sum("worse" in each for each in verdicts)
    heading = f"{name} meets its target for {met} of {findings} findings"
    if not met:
        heading = f"{name} is not shown to meet a target for any finding"
    if failed:
        return "mixed" if met else "worse", f"{heading}, and clearly fails for {failed}"
    return "better" if met == findings else "unsettled", heading
