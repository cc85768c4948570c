"""Reading the photographs that are no DICOM files, with Pillow."""

import warnings
from functools import cache
from pathlib import Path

import cv2
import numpy as np
from PIL import ExifTags, Image, ImageFile, ImageOps

from site_data_prep.exclusions import Category, UnusablePhotograph
from site_data_prep.formats.limits import LARGE_PIXELS, MAX_PIXELS, admit
from site_data_prep.formats.pixels import SEVERAL_PICTURES, Decoded, from_array, to_8_bits, to_rgb

# Pillow's names of the formats that photographs are saved in, with their extensions. Its other formats are
# icons, textures and the like, and one of them, EPS, would start Ghostscript.
_FORMATS = {
    "JPEG": (".jpg", ".jpeg", ".jpe", ".jfif"),
    "PNG": (".png",),
    "TIFF": (".tif", ".tiff"),
    "BMP": (".bmp",),
    "WEBP": (".webp",),
    "JPEG2000": (".jp2", ".j2k", ".j2c", ".jpf", ".jpx", ".jph"),
    "AVIF": (".avif",),
    "GIF": (".gif",),
    "PPM": (".ppm", ".pgm", ".pnm"),
    "HEIF": (".heic", ".heif"),
}
PICTURE_SUFFIXES = {suffix for suffixes in _FORMATS.values() for suffix in suffixes}

# Pillow's own limit would refuse a 200-megapixel phone photograph.
Image.MAX_IMAGE_PIXELS = MAX_PIXELS
# In its usual blocks of 64 kB, the threads would keep waiting for the interpreter's lock.
ImageFile.MAXBLOCK = 2**22
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)
# A damaged file gets its reason in excluded.csv; Pillow's warning would not even name it.
warnings.filterwarnings("ignore", category=UserWarning, module=r"PIL\.TiffImagePlugin")
# OpenCV would warn of each bare JPEG 2000 stream that it names no colour space. Level 2 keeps its errors.
cv2.setLogLevel(2)


@cache
def _reads_heic() -> bool:
    try:
        import pillow_heif
    except ImportError:
        return False
    pillow_heif.register_heif_opener()
    return True


def _open(path: Path) -> ImageFile.ImageFile:
    # Phones and mail programs mix up extensions, so the contents decide among the formats.
    return Image.open(path, formats=[name for name in _FORMATS if name != "HEIF" or _reads_heic()])


def has_picture_header(path: Path) -> bool:
    """Return whether Pillow recognises the file's header as that of a picture. No pixel is decoded."""
    try:
        with _open(path):
            return True
    except Image.DecompressionBombError:
        return True
    except Exception:  # Decoders answer damaged bytes with errors of every type.
        return False


def decode_picture(path: Path, at_least: int) -> Decoded:
    """Return the file's first picture, upright, reduced where that leaves both sides `at_least` long."""
    if path.suffix.lower() in _FORMATS["HEIF"] and not _reads_heic() and not has_picture_header(path):
        raise UnusablePhotograph(
            Category.UNREADABLE, "HEIC files need an extra. Install it with: pip install 'ocufed[heic]'"
        )
    with _open(path) as image:
        width, height = image.size
        # A camera's JPEG or HEIC file often holds a preview of the same picture.
        several = image.format not in ("MPO", "HEIF") and getattr(image, "is_animated", False)
        doubts = (SEVERAL_PICTURES,) if several else ()
        with admit(width * height):
            if width * height <= LARGE_PIXELS and _has_deep_colour(image, path):
                return from_array(to_8_bits(deep_colour_samples(path.read_bytes())), at_least, doubts)
            # JPEG decodes several times faster at a half, a quarter or an eighth of its size.
            image.draft(None, (at_least, at_least))
            # A TIFF's size is already the upright one, and it turns itself as it loads.
            if image.format != "TIFF" and image.getexif().get(ExifTags.Base.Orientation) in (5, 6, 7, 8):
                width, height = height, width
            image.load()
            ImageOps.exif_transpose(image, in_place=True)
            return Decoded(to_rgb(image, at_least), width, height, doubts)


def _has_deep_colour(image: ImageFile.ImageFile, path: Path) -> bool:
    """Return whether the picture is in colour, with more than 8 bits a sample."""
    if image.mode not in ("RGB", "RGBA") or image.format == "BMP":
        return False
    if image.format == "JPEG2000":
        from pydicom.pixels.utils import get_j2k_parameters  # Pillow does not tell the depth.

        return int(get_j2k_parameters(path.read_bytes()).get("precision", 8)) > 8
    return any(";16" in str(tile.args) for tile in image.tile)


def deep_colour_samples(content: bytes) -> np.ndarray:
    """Return the RGB samples of an encoded picture at their full depth.

    Pillow keeps only the high byte, which is all but empty when a 12-bit camera wrote the file.
    """
    samples = cv2.imdecode(np.frombuffer(content, np.uint8), cv2.IMREAD_ANYDEPTH | cv2.IMREAD_COLOR)
    # OpenCV's IMREAD_COLOR_RGB scrambles a 16-bit TIFF, so the channels are swapped here.
    return cv2.cvtColor(samples, cv2.COLOR_BGR2RGB)
