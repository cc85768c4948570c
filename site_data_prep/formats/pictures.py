"""Reading JPEG, PNG, TIFF, BMP and HEIC files."""

import warnings
from functools import cache
from pathlib import Path

import cv2
import numpy as np
from PIL import ExifTags, Image, ImageFile, ImageOps

from site_data_prep.exclusions import Category, UnusablePhotograph
from site_data_prep.formats.limits import LARGE_PIXELS, MAX_PIXELS, admit
from site_data_prep.formats.pixels import SEVERAL_PICTURES, Decoded, from_array, to_8_bits, to_rgb
from site_data_prep.formats.recognition import HEIC_SUFFIXES

# Pillow's own limit would refuse a 200-megapixel phone photograph.
Image.MAX_IMAGE_PIXELS = MAX_PIXELS
# In its usual blocks of 64 kB, the threads would keep waiting for the interpreter's lock.
ImageFile.MAXBLOCK = 2**22
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)
# A damaged file gets its reason in excluded.csv; Pillow's warning would not even name it.
warnings.filterwarnings("ignore", category=UserWarning, module=r"PIL\.TiffImagePlugin")


@cache
def _reads_heic() -> bool:
    try:
        import pillow_heif
    except ImportError:
        return False
    pillow_heif.register_heif_opener()
    return True


def decode_picture(path: Path, at_least: int) -> Decoded:
    # Phones and mail programs mix up extensions, so the contents decide among these formats.
    formats = ["JPEG", "PNG", "TIFF", "BMP", *(["HEIF"] if _reads_heic() else [])]
    if path.suffix.lower() in HEIC_SUFFIXES and not _reads_heic():
        raise UnusablePhotograph(
            Category.UNREADABLE, "HEIC files need an extra. Install it with: pip install 'ocufed[heic]'"
        )
    with Image.open(path, formats=formats) as image:
        width, height = image.size
        doubts = (
            (SEVERAL_PICTURES,) if image.format == "TIFF" and getattr(image, "is_animated", False) else ()
        )
        deep_colour = image.mode in ("RGB", "RGBA") and any(";16" in str(tile.args) for tile in image.tile)
        with admit(width * height):
            if deep_colour and image.format != "BMP" and width * height <= LARGE_PIXELS:
                # Pillow keeps only the high byte, which is all but empty when a 12-bit camera wrote the file.
                # OpenCV's IMREAD_COLOR_RGB scrambles a 16-bit TIFF, so the channels are swapped here.
                deep = cv2.imdecode(np.fromfile(path, np.uint8), cv2.IMREAD_ANYDEPTH | cv2.IMREAD_COLOR)
                return from_array(to_8_bits(deep)[..., ::-1], at_least, doubts=doubts)
            # JPEG decodes several times faster at a half, a quarter or an eighth of its size.
            image.draft(None, (at_least, at_least))
            # A TIFF's size is already the upright one, and it turns itself as it loads.
            if image.format != "TIFF" and image.getexif().get(ExifTags.Base.Orientation) in (5, 6, 7, 8):
                width, height = height, width
            image.load()
            ImageOps.exif_transpose(image, in_place=True)
            return Decoded(to_rgb(image, at_least), width, height, doubts=doubts)
