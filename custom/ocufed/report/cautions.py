"""What a reader must know of this run before trusting its figures."""

from collections.abc import Iterable, Iterator
from itertools import combinations

from ocufed.evaluation.comparisons import start_groups
from ocufed.evaluation.scores import DEFAULT_THRESHOLD
from ocufed.report.run import FinishedRun, Run
from ocufed.report.set_aside import set_aside_cautions
from ocufed.report.shortcuts import shortcut_warnings
from ocufed.report.wording import counted, listed, model_title, named, spans
from ocufed.study.plan import FINAL, Stage
from ocufed.study.records import GLOBAL

_STAGES = {"public": "pretraining of ", "pretrain": "pretraining of ", "personalize": "personalization of "}


def cautions(run: Run) -> list[str]:
    """Return every caution that applies to this run, each as a short paragraph."""
    shared = (_data, set_aside_cautions, _starts, _absences, _no_validation, _unconverged, _clipped)
    return [
        *run.of_each(shortcut_warnings),
        *run.of_each(_ungraded),
        *(text for find in shared for text in find(run)),
        *run.of_each(threshold_problems),
        *(_noise(run) if run.private else run.of_each(_withheld)),
    ]


def _ungraded(run: FinishedRun) -> Iterator[str]:
    if run.ungraded:
        yield (
            f"The labels at {listed(run.ungraded)} were read as grades of retinopathy, but no grading scale "
            "is recorded there. If they mean something else, the classes' names and all figures mislead."
        )


def _data(run: Run) -> Iterator[str]:
    if sites := run.without_ids(run.study.all_sites):
        text = (
            f"There are no patient ids at {listed(sites)}, so each photograph counts as a patient there, "
            "and the intervals may be too narrow."
        )
        if any(site in run.study.sites for site in sites):
            text += " Two eyes of one person may lie in different splits, which flatters the figures."
        yield text
    for site, told in run.record.sites.items():
        if told.held_back:
            yield (
                f"Site {site} held back {counted(told.held_back, 'labelled image')}. Otherwise a few "
                "patients could have been worked out, for example from the difference between this study and "
                "an earlier one."
            )
    if run.record.left_out:
        yield (
            f"Left out: the pooled {named('arm', run.record.left_out)} of the study file. "
            "Pooling needs all images in one place, which only a simulation has."
        )


def _starts(run: Run) -> Iterator[str]:
    groups = [arms for arms in start_groups(run.study) if arms[0] in run.study.trained_arms]
    pairs = combinations((arms[0] for arms in groups), 2)
    if ways := dict.fromkeys(way for pair in pairs for way in run.start_differences(*pair)):
        yield (
            f"The arms did not all start alike: they differ in {listed(ways)}. A difference "
            "shows the effect of federation only within one of these groups: "
            + "; ".join(f"({', '.join(arms)})" for arms in groups)
            + "."
        )


def _absences(run: Run) -> Iterator[str]:
    for site in run.study.all_sites:
        if site in run.record.missing:
            yield (
                f"Site {site} stopped answering, and the study went on without it. No figure or threshold "
                "covers its patients, and it has no finished model of its own."
            )
        elif site not in run.record.traffic:
            yield f"Site {site} sent its figures, but never confirmed that it had saved its models and page."
    for site in run.study.sites:
        missed = []
        for stage, record in run.stages:
            if numbers := [each.number for each in record.rounds if site in each.absent]:
                rounds = f"{'rounds' if len(numbers) > 1 else 'round'} {listed(spans(numbers))}"
                missed.append(f"{rounds} of {listed(run.plan.arms[stage.key])} ({stage.title})")
        if missed:
            yield f"Site {site} was absent in {'; '.join(missed)}. The others went on without it."


def _which(run: Run, found: Iterable[tuple[Stage, str]]) -> str:
    """Return the names of these stages in one phrase. Each comes with the site that keeps it, or `global`."""
    names = (_stage_name(stage, arm, keeper) for stage, keeper in found for arm in run.plan.arms[stage.key])
    return _in_folds(run, dict.fromkeys(names))


def _stage_name(stage: Stage, arm: str, keeper: str) -> str:
    name = f"the final model of {arm}" if stage.fold == FINAL else arm
    if stage.without:
        name += f" without {stage.without}"
    if keeper != GLOBAL:
        name += f" at {keeper}"
    return _STAGES.get(stage.kind, "") + name


def _in_folds(run: Run, names: Iterable[str]) -> str:
    text = "; ".join(names)
    if text and run.study.evaluation.folds > 1:
        text += " (in one fold or more)"
    return text


def _no_validation(run: Run) -> Iterator[str]:
    lacking = (
        (stage, keeper)
        for stage, record in run.stages_of_folds
        if stage.fit.keep == "best" and not stage.method.reads_features and len(record.rounds) > 1
        for keeper in record.kept
        if not run.validated(stage, keeper)
    )
    if which := _which(run, lacking):
        yield f"Validation patients were too few to choose a round for {which}, so the last was kept."


def _unconverged(run: Run) -> Iterator[str]:
    found = [(stage, keeper) for stage, record in run.stages for keeper in record.unconverged]
    if which := _which(run, found):
        yield f"The search for the best head used all its rounds, and may not have converged, for {which}."


def _clipped(run: Run) -> Iterator[str]:
    if count := sum(record.clipped for _, record in run.stages):
        which = _which(run, ((stage, GLOBAL) for stage, record in run.stages if record.clipped))
        yield (
            f"Secure aggregation cut {count:,} values that were too large for its range. The sites' updates "
            f"were therefore not averaged exactly for {which}."
        )


def threshold_problems(run: FinishedRun) -> Iterator[str]:
    """Yield a sentence for each reason why some model's threshold could not be chosen."""
    found: dict[str, dict[str, None]] = {}
    for model in run.models:
        for chooser, points in run.evaluation.operating_points.get(model.key, {}).items():
            for point in (point for point in points if point.problem and chooser not in run.record.missing):
                text = "The validation data were too few to choose a threshold for {}, so 0.5 stands in."
                if point.threshold != DEFAULT_THRESHOLD:
                    text = "The threshold of {} gives every image the same answer: no other met the target."
                elif point.problem == "unreachable":
                    text = "No useful threshold met the study's rule for {}, so 0.5 stands in."
                name = model_title(model)
                if model.kind == "personalized":
                    name += f" at {chooser}"
                found.setdefault(text, {})[name] = None
    if run.evaluation.within_folds:
        return (text.format("; ".join(names)) for text, names in found.items())
    return (text.format(_in_folds(run, names)) for text, names in found.items())


def _noise(run: Run) -> Iterator[str]:
    yield (
        "The sites added noise to their counts (differential privacy), which widens the intervals. They "
        "released no description of their patients, subgroups, ROC curves or tests between models."
    )
    if lacking := run.without_ids(run.record.sites):
        yield (
            f"At {listed(lacking)}, that privacy covers single photographs and not patients, because "
            "there are no patient ids."
        )


def _withheld(run: FinishedRun) -> Iterator[str]:
    sites = [site for site in run.record.remaining(run.study.sites) if not run.evaluation.has_bins(site)]
    if sites and run.classes.positive and len(run.study.sites) > 1:
        outcome = "covers the other sites only" if run.has_overall else "cannot be given"
        yield f"Patients at {listed(sites)} were too few to summarise, so the AUC over all sites {outcome}."
