"""Whom a model has seen that is older than the sites' records, as far as its run's folders still tell."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from ocufed.data.usage import read_usage
from ocufed.seen.photographs import Trace, name_digest
from ocufed.seen.records import Taught
from ocufed.stored.runs import RUN_FILE
from ocufed.stored.scores import ScoreFiles
from ocufed.study.records import Lesson
from site_data_prep.digests import digest, exact_digest
from site_data_prep.journal import stored_crops


def runs_beside(models: Iterable[Path]) -> list[Path]:
    """Return the sites' folders of the simulated runs in which these model files still lie."""
    runs = {folder for model in models for folder in model.resolve().parents if (folder / RUN_FILE).is_file()}
    return sorted(site for run in runs for site in run.glob("sites/*/"))


def taught_in(run: Path, name: str, lesson: Lesson, site: Path) -> Iterator[Taught]:
    """Yield a record of whom the site `name` put into this run, if the run is of the lesson's study.

    The run lists its crops. Whose they were is known from the journal of the folder `site`.
    """
    usage = read_usage(run)
    if usage is None or usage.external or usage.study != lesson.study:
        return
    whose = {crop.name: crop for crop in stored_crops(site)}
    traces = []
    for image in usage.images:
        crop = whose.get(image)
        digests = (name_digest(image), *filter(None, [crop and crop.mark]))
        traces.append(Trace(crop.patient if crop else image, bool(crop), digests))
    yield Taught(site=name, photographs=traces, untouched=_tested(run, lesson))


def _tested(run: Path, lesson: Lesson) -> list[list[str]]:
    """Return, for each fold up to the lesson's, the test patients in the run's scores."""
    with suppress(OSError, ValueError, KeyError):
        scores = ScoreFiles(run).read_all()
        return [
            [key(id_) for id_ in set(scores["patient"][tested]) for key in (digest, exact_digest)]
            for fold in range(0 if lesson.fold is None else lesson.fold + 1)
            for tested in [(scores["fold"] == fold) & (scores["split"] == "test")]
        ]
    return []
