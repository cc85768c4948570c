"""The task of summarising a public set for a private head. It reads none of the site's patients."""

from ocufed.data.site import SiteData
from ocufed.messages import Message, Refusal, TaskConfig
from ocufed.methods.head_method import PUBLIC_BASIS
from ocufed.methods.private_head import PrivateHead
from ocufed.recipe import TrainSettings
from ocufed.release.private import refuse_unfit_public_sets
from ocufed.site.context import Site
from ocufed.study.classes import head_sizes
from ocufed.training.head import HeadFitter
from ocufed.updates.weighting import Tensors


def summarise(site: Site, config: TaskConfig, tensors: Tensors) -> Message:
    """Answer the task `public_basis`, from the public set that the stage names."""
    stage = site.stage(config)
    wanted = stage.method.public if isinstance(stage.method, PrivateHead) else None
    if not wanted or wanted.name not in site.settings.public:
        raise Refusal("public", "The server asked for a public set that the study or the site does not have.")
    # The answer has no noise, and a server need not have begun with the enrolment, which checks this too.
    refuse_unfit_public_sets(site.study, site.in_run)

    data, cache = SiteData(site.settings.public[wanted.name], site.study), site.features(stage)
    rows = data.rows.assign(site=site.name)
    labelled = HeadFitter(TrainSettings(), head_sizes(site.study.task), rows[data.is_labelled], cache)
    return Message(tensors={PUBLIC_BASIS: wanted.summary(cache.of(rows), labelled)})
