"""The first task: the site checks itself against the study, and describes itself."""

from dataclasses import replace

from ocufed.messages import Message, TaskConfig
from ocufed.site.context import Site
from ocufed.site.masking import validating_folds
from ocufed.study.privacy import public_sets_of_heads
from ocufed.study.records import SiteDescription
from ocufed.updates.weighting import Tensors


def describe(site: Site, config: TaskConfig, tensors: Tensors) -> Message:
    """Return the site's description, and its public key if the study has masks."""
    if config.lineage:
        site.in_run = replace(site.in_run, lineage=tuple(config.lineage))
    site.release.check_site(site.in_run)
    info = site.data.info
    description = {
        "preprocessing": info.preprocessing,
        "grading_scale": info.grading_scale,
        "has_patient_ids": info.has_patient_ids,
        "findings": site.data.findings if site.study.task.findings else [],
        "min_cell": site.settings.policy.min_cell,
        "releases_models": site.releases_models,
        "machine": site.device.describe(),
        "validating_folds": validating_folds(site),
        "public_sets": public_sets_of_heads(site.study, site.settings.public),
        **site.release.counts(site.in_run, site.data),
    }
    key = {"key": site.keys.public} if site.keys else {}
    return Message({"description": SiteDescription.model_validate(description), **key})
