"""Whether a site can take part in a study. `ocufed check` and the site itself ask the same questions."""

from collections.abc import Iterator, Mapping
from pathlib import Path

from ocufed.data.checks import class_problems, image_problems, label_problems, preparation_problems
from ocufed.data.site import SiteData
from ocufed.study.problems import Problem
from ocufed.study.schema import Study
from site_data_prep.errors import PrepError

_CHECKS = {
    "preparation": preparation_problems,
    "labels": label_problems,
    "classes": class_problems,
    "image": image_problems,
}


def public_sets(study: Study, site: str) -> list[str]:
    """The public pretraining sets that the study expects at this site."""
    sets = [arm.pretrain.public for arm in study.arms.values() if arm.pretrain and arm.pretrain.public]
    return sorted({public.name for public in sets if public.site == site})


def site_problems(
    study: Study, site: str, folder: Path, public: Mapping[str, Path]
) -> Iterator[tuple[str, Problem]]:
    """Each problem, after the cause by which the server may hear of it."""
    where = f"site {site}"
    try:
        data = SiteData(folder, study, external=site not in study.sites)
    except PrepError as error:
        yield "folder", Problem(where, str(error))
    else:
        for cause, check in _CHECKS.items():
            yield from ((cause, problem) for problem in check(where, data))

    for name in public_sets(study, site):
        where = f"public set {name}"
        if name not in public:
            remedy = (
                f"Add --public {name}=FOLDER, or at a hospital `public: {{{name}: FOLDER}}` to its settings."
            )
            yield "public", Problem(where, f"has no folder. {remedy}")
            continue
        try:
            data = SiteData(public[name], study)
        except PrepError as error:
            yield "public", Problem(where, str(error))
            continue
        if len(data.rows) < 2:
            yield "public", Problem(where, "holds fewer than two images. Prepare it from more.")
        for check in (preparation_problems, image_problems):
            yield from (("public", problem) for problem in check(where, data))
