"""Whom each site of a simulation will set aside, because a model of the study has seen them.

The texts hold exact counts, so they stay on this machine.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from ocufed.data.overlap import rows_that_train_elsewhere
from ocufed.data.site import SiteData
from ocufed.errors import OcufedError
from ocufed.models.lineage import lineages_in
from ocufed.seen.old_runs import runs_beside
from ocufed.seen.recall import Seen, recall
from ocufed.seen.records import Memory
from ocufed.seen.study import without_seen
from ocufed.study.problems import Problem
from ocufed.study.records import INIT, is_traceable
from ocufed.study.schema import Study
from site_data_prep.uses import USES_FOLDER


@dataclass
class UnseenSites:
    """The sites of a simulation, each with its seen patients set aside."""

    data: dict[str, SiteData] = field(default_factory=dict)
    problems: list[Problem] = field(default_factory=list)


def unseen_sites(
    study: Study,
    folders: Mapping[str, Path],
    public: Mapping[str, Path],
    given: Mapping[str, Path],
    init: Path | None,
) -> UnseenSites:
    """Return each site's data as the run will test them, and what the user should know of that."""
    lineages, found = lineages_in(study, given, init), UnseenSites()
    lessons = [lesson for lineage in lineages.values() for lesson in lineage]
    runs = tuple((run.name, run) for run in runs_beside(filter(None, [*given.values(), init])))
    copies = rows_that_train_elsewhere(study, folders, public)
    for name in (name for name, lineage in lineages.items() if not is_traceable(lineage)):
        text = (
            "the model does not record where all its patients came from, so it may have seen more of these "
            "than are set aside. Ask its author."
        )
        found.problems.append(Problem(name if name == INIT else f"arms.{name}", text, warning=True))
    for site in study.all_sites:
        data = SiteData(folders[site], study, site in study.external)
        try:
            seen = recall(data, site, lessons, Memory(folders[site], runs=runs))
        except OcufedError as error:
            seen = Seen()
            found.problems.append(Problem(f"site {site}", str(error)))
        found.data[site] = without_seen(data, seen, copies.get(site, ()))
        found.problems += _site_warnings(site, found.data[site], seen)
    if study.given_arms and not any(data.tested_patients for data in found.data.values()):
        text = (
            "no patient is left to test: a model of this study has seen them all. Add patients whom it has "
            "not seen, such as next month's, or test at another hospital."
        )
        found.problems.append(Problem("sites", text))
    return found


def _site_warnings(site: str, data: SiteData, seen: Seen) -> Iterator[Problem]:
    where, left = f"site {site}", len(data.tested_patients)
    count = len(data.setting_aside(()).tested_patients) - left
    if seen.unrecorded:
        text = (
            "tests nobody: a site of this name, or of its folder's, trained a model of this study, and no "
            "record here says on which patients. If these are other patients, give the site another name."
        )
        yield Problem(where, text, warning=True)
    elif count:
        text = (
            f"sets aside {count:,} patient{'s' * (count > 1)} whom a model of this study has seen or will "
            f"train on, and has {f'{left:,}' if left else 'none'} left to test."
        )
        yield Problem(where, text, warning=True)
    if count := len(seen.namesakes & data.tested_patients):
        text = (
            f"has {count:,} patient id{'s' * (count > 1)} that a model of this study has seen in another "
            "site folder, with other photographs. If that folder is this hospital's, copy the .seen files in "
            f"its folder {USES_FOLDER} to {data.folder / USES_FOLDER}, so that those patients are set aside."
        )
        yield Problem(where, text, warning=True)
