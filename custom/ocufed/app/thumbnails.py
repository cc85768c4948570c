"""Small pictures that a page carries in itself, so that no address names a patient's file."""

from base64 import b64encode
from pathlib import Path

from site_data_prep.crops.crop import shrink
from site_data_prep.exclusions import UnusablePhotograph
from site_data_prep.formats.decoding import decode
from site_data_prep.photograph import encode_jpeg

_SIDE = 240


def small_picture(folder: Path, name: str) -> str:
    """Return a photograph as the `src` of an image, or "" if it is unreadable or lies outside the folder."""
    path = (folder / name).resolve()
    if not path.is_relative_to(folder.resolve()):
        return ""
    try:
        pixels = shrink(decode(path, _SIDE).pixels, _SIDE)
    except UnusablePhotograph:
        return ""
    return f"data:image/jpeg;base64,{b64encode(encode_jpeg(pixels, preview=True)).decode()}"
