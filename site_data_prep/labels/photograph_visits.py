"""The visit at which a photograph was taken, from its name, its tags and its folders."""

import re
from pathlib import Path

from PIL import ExifTags, Image

from site_data_prep.labels.dicom_tags import patient_tags
from site_data_prep.labels.name_pattern import NamePattern, original_stem
from site_data_prep.labels.visits import Visit, days_in, name_in, read_visit, year_in


class PhotographVisits:
    """Finds the visits of the photographs under a folder. A file is opened only when its visit is asked."""

    def __init__(self, images: Path, pattern: str | None = None) -> None:
        self._images = images
        self._pattern = NamePattern(pattern)

    def of(self, source: str, patient: str) -> Visit:
        """Return the photograph's visit. Its `patient`'s id is never read as a date."""
        name = original_stem(source)
        if stated := (self._pattern.fields(name) or {}).get("visit"):
            return read_visit(stated)
        name, folders = (without_id(text, patient) for text in (name, source.rpartition("/")[0]))
        # A folder's date may be that of an export, and a camera's clock may never have been set.
        days = (
            days_in(name)
            or days_in(tags.day if (tags := patient_tags(self._images / source)) else "")
            or days_in(folders)
            or days_in(_exif_day(self._images / source))
            or year_in(name)
            or year_in(folders)
        )
        return Visit(days, name_in(name) or name_in(folders))


def without_id(text: str, patient: str) -> str:
    """Return a name or a path with a space where the patient's id first stands."""
    if not patient:
        return text
    before, after = (r"\d" if edge.isdecimal() else r"[^\W\d_]" for edge in (patient[0], patient[-1]))
    found = list(re.finditer(rf"(?<!{before}){re.escape(patient)}(?!{after})", text, re.IGNORECASE))
    # The id 1 is not the 1 of "visit 1" or of "2020-1-5", so a short one must begin a name to be taken out.
    if len(patient) <= 4 and (name_in(text) or days_in(text)):
        found = [match for match in found if text[: match.start()][-1:] in ("", "/")]
    return f"{text[: found[0].start()]} {text[found[0].end() :]}" if found else text


def _exif_day(path: Path) -> str:
    try:
        with Image.open(path) as image:
            # Pillow decodes a whole PNG file to look for tags that may follow its pixels.
            if image.format == "PNG" and "exif" not in image.info:
                return ""
            return str(image.getexif().get_ifd(ExifTags.IFD.Exif).get(ExifTags.Base.DateTimeOriginal, ""))
    except Exception:  # A damaged file gets its reason when it is decoded.
        return ""
