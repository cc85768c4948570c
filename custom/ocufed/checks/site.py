"""Whether one site's folders fit a study. A simulation and a hospital's kit make the same checks."""

from collections.abc import Iterator, Mapping
from pathlib import Path

from ocufed.checks.data import (
    class_problems,
    compared_problems,
    image_problems,
    label_problems,
    patient_id_problems,
    preparation_problems,
    some_of,
    split_column_problems,
)
from ocufed.data.labels import find_labels
from ocufed.data.overlap import copies_among
from ocufed.data.site import SiteData
from ocufed.study.classes import ON_ANY_SCALE
from ocufed.study.policy import Policy
from ocufed.study.privacy import public_sets_of_heads
from ocufed.study.problems import Problem
from ocufed.study.schema import Study
from site_data_prep.errors import PrepError
from site_data_prep.site import read_site

_CHECKS = {
    "preparation": preparation_problems,
    "labels": label_problems,
    "patient_ids": patient_id_problems,
    "split": split_column_problems,
    "classes": class_problems,
    "image": image_problems,
}


def public_sets(study: Study, site: str) -> list[str]:
    """Return the public pretraining sets that the study expects at this site."""
    sets = [arm.pretrain.public for arm in study.arms.values() if arm.pretrain and arm.pretrain.public]
    return sorted({public.name for public in sets if public.site == site})


def public_sets_read(study: Study, site: str, public: Mapping[str, Path]) -> list[str]:
    """Return the pretraining sets expected at this site, and the private heads' sets that it has."""
    return sorted({*public_sets(study, site), *public_sets_of_heads(study, public)})


def site_problems(
    study: Study, site: str, folder: Path, public: Mapping[str, Path], policy: Policy | None = None
) -> Iterator[tuple[str, Problem]]:
    """Yield each problem, after its key in `messages.CAUSES`, which is all that the server may hear of it."""
    where = f"site {site}"
    try:
        data = SiteData(folder, study, site not in study.sites, policy)
    except PrepError as error:
        yield "folder", Problem(where, str(error))
    else:
        for cause, check in _CHECKS.items():
            yield from ((cause, problem) for problem in check(where, data))
        yield from (("labels", problem) for problem in compared_problems(where, data))
        yield from (("labels", problem) for problem in _idle_scales(where, data))
        yield from (("labels", problem) for problem in _columns_kept_back(data, policy))

    yield from public_set_problems(study, site, folder, public)


def _idle_scales(site: str, data: SiteData) -> Iterator[Problem]:
    for name, finding in data.study.task.by_name.items():
        column, place = data.by_finding[name].column, data.study.task.place_of(name)
        is_idle = "scale" in finding.model_fields_set and finding.scheme in ON_ANY_SCALE
        if is_idle and not data.external and column and column.scale not in (None, finding.scale):
            text = f"is graded on {column.scale}. Under {finding.scheme}, {place}.scale has no effect."
            yield Problem(site, f"{text} Remove it.", warning=True)


def _columns_kept_back(data: SiteData, policy: Policy | None) -> Iterator[Problem]:
    """Warn of each finding that the site has a column for, and that its policy keeps it out of."""
    if not (policy and data.study.task.findings):
        return
    for name, at_hand in SiteData(data.folder, data.study).by_finding.items():
        if at_hand.column and not data.by_finding[name].column:
            column = next(
                c for c in data.study.task.findings[name].columns if find_labels(data.info, data.manifest, c)
            )
            text = f"lacks '{column}', so this site takes no part in the finding {name}. Add it to take part."
            yield Problem("policy.label_columns", text, warning=True)


def public_set_problems(
    study: Study, site: str, folder: Path, public: Mapping[str, Path]
) -> Iterator[tuple[str, Problem]]:
    """Yield each problem of the public sets that the site reads, after its key in `messages.CAUSES`."""
    for name in public_sets_read(study, site, public):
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
        # A head starts from the set's labels, if it has any. Pretraining reads none.
        if name in public_sets_of_heads(study) and any(
            each.labels.ne("").any() for each in data.by_finding.values()
        ):
            yield from (("public", each) for each in label_problems(where, data) if not each.warning)
        if sources := _own_photographs(study, folder, public[name]):
            text = (
                f"holds {len(sources):,} of the photographs of site {site} ({some_of(sources)}). What is "
                "learnt from a public set leaves without masks or noise. Take those patients out of it."
            )
            yield "public_overlap", Problem(where, text)


def _own_photographs(study: Study, folder: Path, public: Path) -> list[str]:
    """Return the public set's names of the site's photographs. Another check names an unreadable site."""
    try:
        found = copies_among({"site": folder, "public": public}, study.task.images == "fundus")
    except PrepError:
        return []
    shared = [copies for copies in found if any(holder == "site" for holder, _ in copies)]
    sources = read_site(public)[1]["source"]
    return [sources[row] for copies in shared for holder, row in copies if holder == "public"]
