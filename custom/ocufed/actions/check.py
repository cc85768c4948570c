"""The task `check`: every problem of a study and its sites, and what to expect of it."""

from dataclasses import dataclass, field
from pathlib import Path

from ocufed.actions.estimate import Estimate, estimate
from ocufed.actions.options import SiteFolders, StudyOptions
from ocufed.checks.data import site_and_finding
from ocufed.checks.precision import expected_intervals
from ocufed.checks.seen import unseen_sites
from ocufed.checks.shortcuts import baselines_sentence, shortcut_problems, simulated_baselines
from ocufed.checks.study import simulation_problems, study_problems
from ocufed.folders import require_new_file
from ocufed.study.policy import Policy
from ocufed.study.problems import Problem
from ocufed.study.proposal import Proposal, sha256_of
from ocufed.study.schema import Study
from site_data_prep.progress import Progress, Step, ignore


@dataclass(frozen=True)
class StudyCheck:
    problems: list[Problem]
    study: Study | None = None
    """None if any problem is more than a warning. Nothing else was done then."""
    ethics_page: Path | None = None
    intervals: dict[str, str] = field(default_factory=dict)
    """For each site and finding, a sentence on the confidence intervals to expect."""
    cost: Estimate | None = None
    baselines: dict[str, str] = field(default_factory=dict)
    """For each site and finding, how well its labels follow from the photography, and from age and sex."""


def check_study(
    options: StudyOptions,
    folders: SiteFolders,
    *,
    ethics_page: Path | None = None,
    estimate_cost: bool = True,
    progress: Progress = ignore,
) -> StudyCheck:
    """Check a study, and write its page for an ethics board if asked. That page needs no folders."""
    file, sites = options.read(), folders.sites
    progress(Step("Checking the study"))
    if ethics_page and not sites:
        problems = study_problems(file, options.init)
    else:
        problems = simulation_problems(file, sites, folders.public, options.init)
    if not all(problem.warning for problem in problems):
        return StudyCheck(problems)

    study = file.study
    if ethics_page:
        _write_ethics_page(Proposal.of(study, sha256_of(options.init)), ethics_page)
    if not sites:
        return StudyCheck(problems, study, ethics_page)
    tested = unseen_sites(study, sites, folders.public, file.given, options.init).data
    intervals = {
        site_and_finding(site, name): expected_intervals(data, Policy().min_cell, name)
        for site, data in tested.items()
        for name in data.findings
        if data.tested_patients
    }
    progress(Step("Measuring the photographs"))
    baselines = simulated_baselines(study, sites)
    problems += shortcut_problems(baselines)
    cost = None
    if estimate_cost and study.trained_arms:
        progress(Step("Timing a few steps"))
        cost = estimate(study.model_copy(update={"arms": study.trained_arms}), sites, folders.public)
    sentences = {site: baselines_sentence(found) for site, found in baselines.items()}
    return StudyCheck(problems, study, ethics_page, intervals, cost, sentences)


def _write_ethics_page(proposal: Proposal, path: Path) -> None:
    # Matplotlib comes with these, and few checks need that.
    from ocufed.report.ethics.facts import facts_of
    from ocufed.report.ethics.pages import as_html

    require_new_file(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(as_html(facts_of(proposal)), encoding="utf-8")
