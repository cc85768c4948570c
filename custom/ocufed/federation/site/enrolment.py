"""The first task: the site checks itself against the study, and describes itself in counts."""

from ocufed.data.site import NO_CLASS
from ocufed.federation.failures import Refusal
from ocufed.federation.messages import Message, Order
from ocufed.federation.site.context import Site
from ocufed.federation.site.fingerprint import what_changed
from ocufed.federation.site.readiness import site_problems
from ocufed.study.records import SiteDescription
from ocufed.training.averaging import Arrays


def describe(site: Site, order: Order, tensors: dict[str, Arrays]) -> Message:
    study, settings = site.study, site.settings
    # `ocufed simulate` has just run the same checks.
    if not settings.simulation:
        found = site_problems(study, site.name, settings.folder, settings.public)
        if problems := [(cause, problem) for cause, problem in found if not problem.warning]:
            raise Refusal(problems[0][0], "\n".join(str(problem) for _, problem in problems))
    if changed := what_changed(study, site.name, settings.folder, settings.public, site.folder):
        raise Refusal(f"changed_{changed}")

    data = site.data
    unlabelled = int((data.labels == "").sum())
    description = SiteDescription.model_validate(
        {
            "preprocessing": data.info.preprocessing,
            "grading_scale": data.info.grading_scale,
            "has_patient_ids": data.info.has_patient_ids,
            "kept": len(data.rows),
            "excluded": data.info.excluded,
            "unlabelled": unlabelled,
            "outside_scheme": int((data.rows["target"] == NO_CLASS).sum()) - unlabelled,
            "folds": data.sizes(),
            "min_cell": settings.policy.min_cell,
            "releases_models": site.releases_models,
            "machine": site.device.describe(),
        }
    )
    return Message({"description": description})
