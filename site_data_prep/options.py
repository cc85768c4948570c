"""The options of the last `prepare`, which hold for the next until they are given again."""

from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError

from site_data_prep.errors import PrepError
from site_data_prep.files import write_atomically
from site_data_prep.labels.folders import Folders
from site_data_prep.labels.meaning import spelling
from site_data_prep.site import (
    DEFAULT_METHOD,
    INFO_FILE,
    OPTIONS_FILE,
    Kind,
    Method,
    Preprocessing,
    read_info,
)


class Options(BaseModel):
    """Under the names of the command's parameters."""

    labels: Path | None = None
    size: int | None = None
    method: Method | None = None
    clahe: bool = False
    image_column: tuple[str, ...] = ()
    label_column: str | None = None
    patient_column: str | None = None
    visit_column: str | None = None
    eye_column: str | None = None
    worksheet: str | None = None
    folders: Folders | None = None
    grading_scale: str | None = None
    label_map: dict[str, str] = {}
    name_pattern: str | None = None
    exclude_poor_quality: bool = False

    def preprocessing(self, kind: Kind) -> Preprocessing:
        """Return how these options crop photographs of this kind."""
        chosen = self.model_dump(include={"method", "clahe", "size"}, exclude_none=True)
        return Preprocessing(**{"images": kind, "method": DEFAULT_METHOD[kind], **chosen})


def write_options(site: Path, options: Options) -> None:
    write_atomically(site / OPTIONS_FILE, options.model_dump_json(indent=2, exclude_defaults=True).encode())


def remembered(site: Path, given: dict[str, Any]) -> dict[str, Any]:
    """The last run's options that are not `given` now, and that still make sense beside those."""
    if (site / OPTIONS_FILE).is_file():
        try:
            earlier = Options.model_validate_json((site / OPTIONS_FILE).read_bytes())
        except ValidationError:
            raise PrepError(
                f"{site / OPTIONS_FILE} is damaged. Give every option, and --forget-options."
            ) from None
    elif (site / INFO_FILE).is_file():
        earlier = Options(**read_info(site).preprocessing.model_dump())
    else:
        return {}
    kept = earlier.model_dump(exclude_defaults=True)
    given = given | {"labels": given["labels"].resolve()} if "labels" in given else given
    changed = {name for name, value in given.items() if value != kept.get(name)}
    # What one column's numbers meant says nothing about another's.
    stale = {"label_map", "grading_scale"} if changed & {"labels", "worksheet", "label_column"} else set()
    if stale and "label_column" not in changed:
        _require_meaning_again(earlier, given)
    if "label_map" in changed and earlier.grading_scale == "none":
        stale.add("grading_scale")
    if changed & {"labels", "label_column"} and earlier.folders == "labels":
        stale.add("folders")
    return {name: value for name, value in kept.items() if name not in given.keys() | stale}


def _require_meaning_again(earlier: Options, given: dict[str, Any]) -> None:
    """Another sheet may be the old one under a new name, so what its numbers mean can only be asked."""
    lost = []
    if earlier.grading_scale in ("messidor", "none") and "grading_scale" not in given:
        lost.append(f"--grading-scale {earlier.grading_scale}")
    numbers = {word: label for word, label in earlier.label_map.items() if spelling(word).isdecimal()}
    if "label_map" not in given:
        lost += [f"--map {word}={label}" for word, label in numbers.items()]
    if lost:
        raise PrepError(
            f"The last run read another sheet, with {' '.join(lost)}. If this sheet's numbers mean the same, "
            "give that again. If not, give every option anew, with --forget-options."
        )
