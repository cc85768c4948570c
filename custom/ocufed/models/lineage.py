"""The lineage of a model: every study and adaptation in which it, or a model before it, saw patients."""

import hashlib
import json
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from safetensors import SafetensorError, safe_open

from ocufed.models.model_file import RECORD_KEY, ModelInfo
from ocufed.stored.upgrades.models import upgrade_model
from ocufed.study.plan import FINAL, FittedModel, Stage, contributors
from ocufed.study.records import INIT, Lesson, of_weights, public_set_name
from ocufed.study.schema import Study


def mark_of(*parts: str) -> str:
    """Return the mark of a study or an adaptation. A run that is repeated exactly gets the same."""
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:32]


def lineage_of(info: ModelInfo | None, trained_at: Iterable[str] = ()) -> tuple[Lesson, ...]:
    """Return a model's lessons, with a last one for any site that is only named as having trained it."""
    lessons = info.lineage if info else ()
    known = {site for lesson in lessons for site in lesson.sites}
    named = dict.fromkeys([*(info.trained_at if info else ()), *trained_at])
    others = tuple(site for site in named if site not in known)
    return (*lessons, Lesson(sites=others)) if others else lessons


def lineages_in(study: Study, given: Mapping[str, Path], init: Path | None) -> dict[str, tuple[Lesson, ...]]:
    """Return the lineage of each model that a study is handed: by arm, and under `INIT`."""
    lineages = {INIT: of_weights(lineage_of(_record_in(init, is_onnx=False)))} if init else {}
    for name, arm in study.given_arms.items():
        if arm.source and name in given:
            info = _record_in(given[name], is_onnx=bool(arm.source.onnx))
            lineages[name] = lineage_of(info, arm.source.trained_at)
    return lineages


def lessons_of_study(
    study: Study, mark: str, model: FittedModel, holder: str, choosers: Sequence[str]
) -> tuple[Lesson, ...]:
    """Return what a study has taught one of its models. `holder` is the site that has it, if it is local.

    `choosers` are the sites whose test patients helped to choose its threshold.
    """
    stages: list[Stage] = [model.members[0]]
    while stages[-1].start:
        stages.append(stages[-1].start)
    # A stage pretrains on a public set, and a private head starts from one.
    sets = [*(stage.public_set for stage in stages), study.arms[model.arm].public]
    public = [
        Lesson(mark=mark, sites=(public_set_name(each.name),), pretrained=True) for each in sets if each
    ]
    own = Lesson(
        mark=mark,
        study=study.name,
        sites=(holder,) if model.kind == "local" else tuple(contributors(study, stages[0])),
        fold=None if model.fold == FINAL else model.fold,
        pretrained=any(stage.kind == "pretrain" for stage in stages),
    )
    if not choosers or model.fold == FINAL:
        return (*public, own)
    return (*public, own, Lesson(mark=mark, study=study.name, sites=tuple(choosers), only_threshold=True))


def _record_in(path: Path, is_onnx: bool) -> ModelInfo | None:
    """Return the record in a model file's header, or None. A damaged file is refused when it is loaded."""
    with suppress(OSError, SafetensorError, ValueError, KeyError, TypeError):
        if is_onnx:
            from ocufed.models.onnx_graph import metadata_of  # Few studies need ONNX Runtime.

            metadata = metadata_of(path.read_bytes())
        else:
            with safe_open(path, "numpy") as file:
                metadata = file.metadata()
        record = upgrade_model(json.loads(metadata[RECORD_KEY]))
        return ModelInfo.model_validate({key: record[key] for key in record if key in ModelInfo.model_fields})
    return None
