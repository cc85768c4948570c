"""Evaluating every finding of a study. Each exchange with the sites carries a request for each finding."""

from collections.abc import Callable, Collection, Mapping
from functools import partial

import pandas as pd

from ocufed.evaluation import at_server
from ocufed.evaluation.at_site import Answers
from ocufed.evaluation.final import point_of
from ocufed.evaluation.messages import AskValidation, Replies, Reply, Request, Requests
from ocufed.evaluation.models import ModelKey, models_of
from ocufed.evaluation.record import StudyEvaluation
from ocufed.evaluation.referrals import Referrals
from ocufed.evaluation.scores import SiteScores
from ocufed.groups.register import Register
from ocufed.lockstep import in_lockstep
from ocufed.study.classes import referring
from ocufed.study.findings import about, studies_of
from ocufed.study.schema import Study

Ask = Callable[[dict[str, Requests]], dict[str, Replies]]
"""Sends each named site its requests, and returns the replies of those that have not dropped out."""


def has_combined_decision(study: Study) -> bool:
    return len(study.task.by_name) > 1 and bool(referring(study.task))


# At the server.


def evaluate(study: Study, labellers: Mapping[str, list[str]], ask: Ask) -> StudyEvaluation:
    """Return the figures of each finding, from the sites that label it, and those of the one decision."""

    def ask_all(requests: dict[str, dict[str, Request]]) -> dict[str, dict[str, Reply]]:
        """Both are by finding, and then by site."""
        bundles = {
            site: Requests(findings=own, labellers=labellers)
            for site in study.all_sites
            if (own := {name: each[site] for name, each in requests.items() if site in each})
        }
        replies = ask(bundles) if bundles else {}
        return {
            name: {
                site: replies[site].findings[name] if site in replies else at_server.empty_reply(request)
                for site, request in each.items()
                if site not in replies or name in replies[site].findings
            }
            for name, each in requests.items()
        }

    studies = studies_of(study, labellers)
    searches = {name: partial(at_server.evaluate, each) for name, each in studies.items()}
    found = StudyEvaluation(findings=in_lockstep(searches, ask_all))
    if not has_combined_decision(study):
        return found
    replies = ask(
        {site: Requests(referrals=_thresholds(study, studies, found, site)) for site in study.all_sites}
    )
    referrals = {site: reply.referrals for site, reply in replies.items() if reply.referrals}
    return found.model_copy(update={"referrals": referrals})


def _thresholds(
    study: Study, studies: Mapping[str, Study], found: StudyEvaluation, site: str
) -> dict[ModelKey, dict[str, float]]:
    """Return the referring findings' thresholds in each model that the site could screen with."""
    thresholds = {}
    for model in models_of(study):
        is_own = site in study.sites and model.belongs_to(site)
        if not (is_own or (model.kind == "global" and not model.without)):
            continue
        points = {
            name: point
            for name in referring(study.task)
            if (point := point_of(studies[name], found.findings[name], model, site))
        }
        # With a threshold that only stands in for one, a model makes no decisions.
        if points and not any(point.problem for point in points.values()):
            thresholds[model.key] = {name: point.threshold for name, point in points.items()}
    return thresholds


# At a site.


def answer(
    asked: Requests,
    study: Study,
    site: str,
    scores: SiteScores,
    labelled: list[str],
    *,
    register: Register,
    columns: Collection[str],
    keep_changes: Callable[[pd.DataFrame], object] | None = None,
) -> Replies:
    """Return the site's replies. `labelled` are the findings that it takes part in.

    One register admits the groups of all findings, so that no two of them differ by a few patients. Its
    minimum, and `columns`, come from the site's policy, and no request can loosen them.
    """
    answers: dict[str, Answers] = {}
    for name in labelled:
        own, excerpt = scores.about(study.task, name), register.among(scores.target_of(study.task, name) >= 0)
        answers[name] = Answers(
            about(study, name, {site, *asked.labellers.get(name, ())}), site, own, excerpt
        )
    referrals = None
    is_past_thresholds = not all(isinstance(each.body, AskValidation) for each in asked.findings.values())
    if has_combined_decision(study) and (is_past_thresholds or asked.referrals is not None):
        referrals = Referrals(study, scores, labelled, register)
    if len(answers) > 1 and is_past_thresholds:
        # Every finding's patients come before the first one's folds, and its folds before the first tables.
        for each in answers.values():
            each.disclosure.decide_on_patients()
        for each in answers.values():
            each.disclosure.decide_on_folds()

    replies, read = {}, set()
    for name, each in answers.items():
        # Two findings of one column make nearly the same mistakes, so only the first is divided further.
        column = study.task.by_name[name].column
        if name in asked.findings:
            replies[name] = each.reply(asked.findings[name], () if column in read else columns, keep_changes)
        read.add(column)
    figures = referrals.figures(asked.referrals) if referrals and asked.referrals is not None else None
    return Replies(findings=replies, referrals=figures)
