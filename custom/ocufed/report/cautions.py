"""What a reader must know of this run before trusting its figures."""

from collections.abc import Iterator
from itertools import combinations

from ocufed.evaluation.comparisons import start_differences, start_groups
from ocufed.report.run import FinishedRun
from ocufed.report.wording import capital, listed, model_title, named, spans

_THRESHOLD_PROBLEMS = {
    "no_validation": "The validation data were too few to choose a threshold for {}, so 0.5 stands in.",
    "unreachable": "For {}, the required {} could be assured on validation data only by giving every image "
    "the same answer.",
}


def cautions(run: FinishedRun) -> list[str]:
    finders = (
        _starts,
        _patient_ids,
        _absences,
        _left_out,
        _no_validation,
        _unconverged,
        _thresholds,
        _incomplete_totals,
    )
    return [text for find in finders for text in find(run)]


def _starts(run: FinishedRun) -> Iterator[str]:
    groups = start_groups(run.study)
    if len(groups) > 1:
        pairs = combinations((arms[0] for arms in groups), 2)
        ways = dict.fromkeys(way for pair in pairs for way in start_differences(run.study, *pair))
        yield (
            f"The arms did not all start from the same weights: they differ in {listed(ways)}. A difference "
            "shows the effect of federation only within one of these groups: "
            + "; ".join(f"({', '.join(arms)})" for arms in groups)
            + "."
        )
    if run.record.init:
        yield (
            "Training started from another study's model. The gains are on top of what that model had "
            "learned, and a site whose images it had seen is not an independent test."
        )


def _patient_ids(run: FinishedRun) -> Iterator[str]:
    if sites := [site for site in run.study.all_sites if not run.record.sites[site].has_patient_ids]:
        yield (
            f"There are no patient ids at {listed(sites)}, so each photograph counts as a patient there. "
            "Two eyes of one person may lie in different splits, which flatters a training site's figures, "
            "and the intervals may be too narrow."
        )


def _absences(run: FinishedRun) -> Iterator[str]:
    for site in run.study.sites:
        missed = []
        for key, phase in run.plan.phases.items():
            if numbers := [each.number for each in run.record.phases[key].rounds if site in each.absent]:
                rounds = f"round{'s' * (len(numbers) > 1)} {listed(spans(numbers))}"
                missed.append(f"{rounds} of {listed(run.plan.arms[key])} ({phase.title})")
        if missed:
            yield f"Site {site} was absent in {'; '.join(missed)}. The others went on without it."


def _left_out(run: FinishedRun) -> Iterator[str]:
    if run.record.left_out:
        yield (
            f"Left out: the pooled {named('arm', run.record.left_out)} of the study file. "
            "Pooling needs all images in one place, which only a simulation has."
        )


def _no_validation(run: FinishedRun) -> Iterator[str]:
    arms = [
        arm
        for key, phase in run.plan.phases.items()
        if not phase.at_sites and phase.fit.keep == "best" and not phase.is_convex
        if not any(each.validation for each in run.record.phases[key].rounds)
        for arm in run.plan.arms[key]
    ]
    if arms:
        yield (
            "No site had enough validation patients to report a loss for "
            f"{named('arm', dict.fromkeys(arms))}, so the last round was kept, and not the best."
        )


def _unconverged(run: FinishedRun) -> Iterator[str]:
    arms = [
        arm
        for key, phase in run.plan.phases.items()
        if phase.is_convex and not phase.at_sites and len(run.record.phases[key].rounds) >= phase.fit.rounds
        for arm in run.plan.arms[key]
    ]
    if arms:
        yield f"L-BFGS ran out of rounds in {named('arm', dict.fromkeys(arms))}, and may not have converged."


def _thresholds(run: FinishedRun) -> Iterator[str]:
    for problem, text in _THRESHOLD_PROBLEMS.items():
        models = [
            model_title(model) + (f" at {chooser}" if model.kind == "personalized" else "")
            for model in run.models
            for chooser, points in run.evaluation.operating_points.get(model.key, {}).items()
            if any(point.problem == problem for point in points)
        ]
        if models:
            which = "; ".join(models) + " (in one fold or more)" * (run.study.evaluation.folds > 1)
            yield text.format(which, run.study.evaluation.operating_point)


def _incomplete_totals(run: FinishedRun) -> Iterator[str]:
    sites = [site for site in run.study.sites if not run.evaluation.bins[site]]
    if sites and run.classes.positive and len(run.study.sites) > 1:
        outcome = "covers the other sites only" if run.evaluation.overall else "cannot be given"
        yield capital(
            f"{named('site', sites)} had too few patients to send score bins, so the AUC over all sites "
            f"{outcome}."
        )
