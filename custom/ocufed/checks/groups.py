"""Whether a study keeps to the rule against small groups at a site, and whom the site holds back for it.

The texts hold exact counts, so they stay at the site.
"""

from collections.abc import Iterator, Mapping
from pathlib import Path

from ocufed.checks.data import class_problems
from ocufed.data.site import SiteData
from ocufed.groups.cohort import Cohort, SmallGroup
from ocufed.groups.head_sums import Covers, has_sums
from ocufed.groups.history import Archive
from ocufed.groups.run import cohort_in
from ocufed.stored.runs import RUN_FILE, read_run
from ocufed.study.classes import classes_by_finding
from ocufed.study.policy import SiteSettings
from ocufed.study.problems import Problem
from ocufed.study.schema import Study

_SMALLER = "Lower evaluation.folds, leave out final, or choose a label scheme with fewer classes"


def _class_names(study: Study) -> list[str]:
    """Return a name for each row of the head, with its finding's where the class's own does not say it."""
    return [
        name if finding in name else f"{name} of {finding}"
        for finding, classes in classes_by_finding(study.task).items()
        for name in classes.names
    ]


def settled_cohort(
    where: str, data: SiteData, min_cell: int, archive: Archive, run: Path | None = None
) -> Cohort | Problem:
    """Return who would take part, or why the site cannot. `run` is the run's folder at the site."""
    try:
        cohort = cohort_in(run, data, min_cell, archive) if run else Cohort(data, min_cell, archive)
    except SmallGroup as error:
        earlier = error.earlier
    else:
        problems = class_problems(where, cohort.data.setting_aside(()))
        if not cohort.data.held_back or all(each.warning for each in problems):
            return cohort
        earlier = cohort.earlier_studies
    few = f"fewer than {min_cell} patients, and holding a few back does not help"
    if earlier:
        unshared = (
            "" if archive.runs else f" If no earlier result was shared, you can delete {archive.folder}."
        )
        remedy = "Choose another seed, or wait until more patients have joined or left."
        if has_sums(data.study) and not data.external:
            remedy = (
                "Keep the earlier seed, folds and labels, wait until more patients have joined or left, or "
                "train a network in place of an exact head."
            )
        text = f"this study and the earlier {', '.join(earlier)} would together describe {few}."
        return Problem(where, f"{text} {remedy}{unshared}")
    masks = (
        "" if data.study.privacy.secure_aggregation else " With masks, several sites cover for each other."
    )
    return Problem(
        where,
        f"has a class so small that two of the sums that it sends would differ by {few}. {_SMALLER}.{masks}",
    )


def held_back_warnings(where: str, cohort: Cohort) -> Iterator[Problem]:
    if count := cohort.more_validating:
        text = (
            f"moves {count} patient{'s' * (count > 1)} of a small class from training to validation, since "
            f"the head's sums could otherwise give away fewer than {cohort.min_cell}."
        )
        yield Problem(where, text, warning=True)
    if count := cohort.more_set_aside:
        text = (
            f"sets aside {count} more patient{'s' * (count > 1)}, since fewer than {cohort.min_cell} would "
            "otherwise stand out."
        )
        yield Problem(where, text, warning=True)
    if count := len(cohort.data.held_back):
        cause = "a sum or difference of what it sends"
        if cohort.earlier_studies:
            cause = f"the difference between this study and the earlier {', '.join(cohort.earlier_studies)}"
        yield Problem(
            where,
            f"holds back {count:,} patient{'s' * (count > 1)}, since {cause} would otherwise describe fewer "
            f"than {cohort.min_cell}.",
            warning=True,
        )


def cover_problems(site: str, cohort: Cohort, covers: Covers) -> Iterator[tuple[str, Problem]]:
    """Yield why the other sites do not cover for this one's sums, after the key in `messages.CAUSES`."""
    if not cohort.sums:
        return
    where, names = f"site {site}", _class_names(cohort.data.study)
    if cohort.sums.small_group() is not None:
        text = "has sent other sums since this run began, and a few patients would follow from both."
        yield "small_group", Problem(where, text)
    if rare := [names[target] for target in cohort.sums.uncovered_classes(site, covers)]:
        text = (
            f"has few patients of class {', '.join(rare)}, and the other sites have too few to cover for "
            f"them: the head's sums could give away fewer than {cohort.min_cell} patients. {_SMALLER}; or "
            "add sites."
        )
        yield "rare_class", Problem(where, text)
    for record, sites in cohort.sums.exposed_sites(site, covers):
        text = (
            f"sent the same sums in {record.study}. Only one of the two studies has {', '.join(sites)}, so "
            "their difference would give away a few patients there. Choose another seed, and if that is not "
            "enough leave out final."
        )
        yield "other_sites", Problem(where, text)


def hospital_group_problems(site: str, data: SiteData, settings: SiteSettings) -> Iterator[Problem]:
    """Yield what a hospital would refuse or hold back, and where it would depend on the other sites."""
    if data.study.privacy.epsilon:
        return
    where = f"site {site}"
    cohort = settled_cohort(where, data, settings.policy.min_cell, Archive.of(settings))
    if isinstance(cohort, Problem):
        yield cohort
        return
    yield from held_back_warnings(where, cohort)
    covers = cohort.sums.covers if cohort.sums else []
    if rare := [
        name for name, own in zip(_class_names(data.study), covers, strict=False) if own.needs != "nothing"
    ]:
        text = (
            f"has so few patients of class {', '.join(rare)} that it takes part only if the other sites have "
            "enough to cover for them. It can then join no exact head with another seed, folds or labels."
        )
        yield Problem(where, text, warning=True)


def simulated_group_problems(
    study: Study, sites: Mapping[str, SiteData], min_cell: int, run: Path | None
) -> Iterator[Problem]:
    """Yield what each site of a simulation would refuse or hold back. `run` is its folder, if it has one."""
    if study.privacy.epsilon or (run and (run / RUN_FILE).exists() and read_run(run).finished):
        return
    cohorts = {}
    for site, data in sites.items():
        archive = Archive.of_simulations(data.folder)
        found = settled_cohort(f"site {site}", data, min_cell, archive, run and run / "sites" / site)
        if isinstance(found, Problem):
            yield found
            return
        cohorts[site] = found
        yield from held_back_warnings(f"site {site}", found)
    covers = {site: cohort.sums.covers for site, cohort in cohorts.items() if cohort.sums}
    for site, cohort in cohorts.items():
        yield from (problem for _, problem in cover_problems(site, cohort, covers))
