"""A study of several findings, seen as a study of each.

The findings share one split and one network. All that concerns a single finding, such as its checks, its
figures and its part of the report, is made from the study that `about` returns.
"""

from collections.abc import Collection, Mapping

from ocufed.study.records import SiteDescription
from ocufed.study.schema import UNNAMED, Arm, Study

COMBINED = "combined"
"""Stands for a finding's name beside the figures of the decision to refer for any finding."""


def about(study: Study, name: str, labellers: Collection[str] | None = None) -> Study:
    """Return the study of one finding, at the sites that label it. Without `labellers`, all sites stay."""
    if name == UNNAMED:
        return study
    finding, is_first = study.task.findings[name], name == study.task.first_name
    sites, external = (
        tuple(site for site in each if labellers is None or site in labellers)
        for each in (study.sites, study.external)
    )
    evaluation = {
        "target": finding.target or study.evaluation.target,
        "compare": study.evaluation.compare if is_first else (),
        "leave_site_out": study.evaluation.leave_site_out and len(sites) > 1,
    }
    narrowed = {
        "task": study.task.model_copy(update={"findings": {name: finding}}),
        "sites": sites,
        "external": external,
        "evaluation": study.evaluation.model_copy(update=evaluation),
        "arms": {key: _arm_about(arm, name) for key, arm in study.arms.items()},
    }
    return study.model_copy(update=narrowed)


def _arm_about(arm: Arm, name: str) -> Arm:
    return arm.model_copy(update={"source": arm.source.about(name)}) if arm.source else arm


def labellers_of(study: Study, described: Mapping[str, SiteDescription]) -> dict[str, list[str]]:
    """Return the sites that take part in each finding, as they said at enrolment."""
    return {
        name: [site for site in study.all_sites if name == UNNAMED or name in described[site].findings]
        for name in study.task.by_name
    }


def studies_of(study: Study, labellers: Mapping[str, Collection[str]] | None = None) -> dict[str, Study]:
    """Return the study of each finding, by its name. `labellers` are by finding too."""
    return {name: about(study, name, (labellers or {}).get(name)) for name in study.task.by_name}


def unlearnable(study: Study, labellers: Mapping[str, Collection[str]]) -> list[str]:
    """Return the findings that a model should learn, and that no training site labels."""
    lacking = [name for name, sites in labellers.items() if not set(sites) & set(study.sites)]
    return lacking if study.trained_arms else []
