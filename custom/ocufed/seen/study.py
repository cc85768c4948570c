"""A site's part in a study: whom it sets aside at the start, and whom it records at the end."""

import logging
from collections.abc import Iterable, Mapping
from pathlib import Path

from ocufed.data.site import SiteData
from ocufed.seen.recall import Seen, recall
from ocufed.seen.records import Memory, Taught
from ocufed.study.policy import SiteSettings
from ocufed.study.privacy import public_sets_of_heads
from ocufed.study.records import Lesson, public_set_name
from ocufed.study.schema import Study

logger = logging.getLogger(__name__)


def without_seen(data: SiteData, seen: Seen, copies: Iterable[int]) -> SiteData:
    """Return the data with the seen patients set aside, and those of the rows `copies`."""
    everyone = data.rows["patient"]
    patients = everyone if seen.unrecorded else seen.patients | set(everyone.iloc[list(copies)])
    return data.setting_aside(patients, seen.unrecorded)


def unseen_at_site(data: SiteData, name: str, settings: SiteSettings, lineage: Iterable[Lesson]) -> SiteData:
    """Return the data without test patients that the lineage has seen, or that this study trains on."""
    copies = settings.simulation.copies if settings.simulation else {}
    return without_seen(data, recall(data, name, lineage, Memory.of(settings, name)), copies.get(name, ()))


def remember_study(mark: str, data: SiteData, name: str, settings: SiteSettings) -> None:
    """Record whom the site has put into the models of the run with this mark."""
    study = data.study
    if data.external or not study.trained_arms:
        return
    records = {Memory.of(settings, name): Taught.of(data, name, study.evaluation.folds)}
    for public, folder in _held_sets(study, name, settings.public).items():
        # Not with the ledger, where a record's ids count as the hospital's own.
        records[Memory(folder)] = Taught.of(SiteData(folder, study), public_set_name(public))
    for memory, record in records.items():
        if not memory.write(mark, record):
            logger.warning("%s", unwritten(memory.site))


def unwritten(site: Path) -> str:
    """Return the warning for a record that could be stored nowhere."""
    return (
        f"Neither {site} nor this user's settings folder can be written, so nothing records which patients "
        "the new model has seen. It can be tested only at other hospitals."
    )


def _held_sets(study: Study, site: str, folders: Mapping[str, Path]) -> dict[str, Path]:
    """Return the folders of the public sets from which this site has a model learn, by name."""
    sets = [arm.pretrain.public for arm in study.arms.values() if arm.pretrain and arm.pretrain.public]
    names = [each.name for each in sets if each.site == site] + public_sets_of_heads(study)
    return {name: folders[name] for name in names if name in folders}
