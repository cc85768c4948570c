"""Reading a photograph of any supported format as upright 8-bit RGB."""

import threading
import warnings
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import cv2
import numpy as np
from PIL import ExifTags, Image, ImageOps

from site_data_prep.exclusions import Category, UnusablePhotograph

MAX_PIXELS = 250_000_000
_HEIC_SUFFIXES = {".heic", ".heif"}
_DICOM_SUFFIXES = {".dcm", ".dicom"}
_SUFFIXES = {".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".tif", ".tiff", ".bmp"} | _HEIC_SUFFIXES
# Ophthalmic photography, external-camera photography, and the two that converters write.
_PHOTOGRAPHIC_MODALITIES = {"OP", "XC", "OT", "SC", ""}
_SEVERAL_PICTURES = "The file holds several pictures, and the first was used"

# Pillow's own limit would refuse a 200-megapixel phone photograph.
Image.MAX_IMAGE_PIXELS = MAX_PIXELS
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)
# Very large images take turns, so that memory does not grow with the number of cores.
_LARGE_PIXELS = 50_000_000
_large_image = threading.Lock()


@dataclass(frozen=True)
class Decoded:
    """`pixels` may be a reduced copy; `width` and `height` are those of the upright original."""

    pixels: np.ndarray
    width: int
    height: int
    patient: str = ""
    laterality: str = ""
    doubts: tuple[str, ...] = ()


def is_photograph(path: Path) -> bool:
    """Whether the name, or a DICOM file's signature, promises a photograph."""
    # macOS leaves a "._name" companion beside every file on a memory stick.
    if path.name.startswith("._") or path.name.upper() == "DICOMDIR":
        return False
    return path.suffix.lower() in _SUFFIXES or _is_dicom(path)


def _is_dicom(path: Path) -> bool:
    if path.suffix.lower() in _DICOM_SUFFIXES:
        return True
    # DICOM exports often have no extension.
    with suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                return file.read(132)[128:] == b"DICM"
    return False


def decode(path: Path, at_least: int) -> Decoded:
    """Read a photograph, reduced where that leaves both sides `at_least` pixels long."""
    try:
        if path.stat().st_size == 0:
            raise UnusablePhotograph(Category.UNREADABLE, "The file is empty. Copy it from the camera again.")
        if path.suffix.lower() not in _SUFFIXES and _is_dicom(path):
            return _decode_dicom(path, at_least)
        return _decode_picture(path, at_least)
    except UnusablePhotograph:
        raise
    except Image.DecompressionBombError:
        raise _too_large() from None
    except (PermissionError, FileNotFoundError) as error:
        raise UnusablePhotograph(
            Category.UNREADABLE, f"The file cannot be opened: {error.strerror}."
        ) from None
    except Exception as error:  # Decoders answer damaged bytes with errors of every type.
        raise UnusablePhotograph(
            Category.UNREADABLE,
            "The file is damaged, cut short or not really a photograph. Copy it from the camera again.",
        ) from error


def _too_large() -> UnusablePhotograph:
    return UnusablePhotograph(
        Category.TOO_LARGE,
        f"The image is too large: the limit is {MAX_PIXELS // 10**6} megapixels. Save a smaller copy.",
    )


@cache
def _reads_heic() -> bool:
    try:
        import pillow_heif
    except ImportError:
        return False
    pillow_heif.register_heif_opener()
    return True


def _decode_picture(path: Path, at_least: int) -> Decoded:
    # Phones and mail programs mix up extensions, so the contents decide among these formats.
    formats = ["JPEG", "PNG", "TIFF", "BMP", *(["HEIF"] if _reads_heic() else [])]
    if path.suffix.lower() in _HEIC_SUFFIXES and not _reads_heic():
        raise UnusablePhotograph(
            Category.UNREADABLE, "HEIC files need an extra. Install it with: pip install 'ocufed[heic]'"
        )
    with Image.open(path, formats=formats) as image:
        width, height = image.size
        if width * height > MAX_PIXELS:
            raise _too_large()
        doubts = (
            (_SEVERAL_PICTURES,) if image.format == "TIFF" and getattr(image, "is_animated", False) else ()
        )
        deep_colour = image.mode in ("RGB", "RGBA") and any(";16" in str(tile.args) for tile in image.tile)
        with _large_image if width * height > _LARGE_PIXELS else nullcontext():
            if deep_colour and image.format != "BMP" and width * height <= _LARGE_PIXELS:
                # Pillow keeps only the high byte, which is all but empty when a 12-bit camera wrote the file.
                deep = cv2.imdecode(np.fromfile(path, np.uint8), cv2.IMREAD_ANYDEPTH | cv2.IMREAD_COLOR_RGB)
                return _from_array(_to_8_bits(deep), at_least, doubts=doubts)
            # JPEG decodes several times faster at a half, a quarter or an eighth of its size.
            image.draft(None, (at_least, at_least))
            # A TIFF's size is already the upright one, and it turns itself as it loads.
            if image.format != "TIFF" and image.getexif().get(ExifTags.Base.Orientation) in (5, 6, 7, 8):
                width, height = height, width
            image.load()
            ImageOps.exif_transpose(image, in_place=True)
            return Decoded(_to_rgb(image, at_least), width, height, doubts=doubts)


def _to_rgb(image: Image.Image, at_least: int) -> np.ndarray:
    if image.mode.startswith(("I", "F")):
        return _from_array(_to_8_bits(np.asarray(image)), at_least).pixels
    if image.mode not in ("RGB", "L", "RGBA", "LA"):
        image = image.convert("RGBA" if image.has_transparency_data else "RGB")
    factor = min(image.size) // at_least
    if factor > 1:
        image = image.reduce(factor)
    if image.mode in ("RGBA", "LA"):
        image = Image.alpha_composite(Image.new("RGBA", image.size, "black"), image.convert("RGBA"))
    return np.asarray(image if image.mode == "RGB" else image.convert("RGB"))


def _to_8_bits(samples: np.ndarray, bits: int | None = None) -> np.ndarray:
    """Only DICOM states how many of 16 bits are used; elsewhere the brightest sample tells."""
    if samples.dtype == np.uint8:
        return samples
    brightest = samples.max()
    white = 2**bits - 1 if bits else next((top for top in (1, 255, 1023, 4095) if brightest <= top), 65535)
    if samples.dtype != np.uint16:
        samples = samples.clip(0).astype(np.float32)
    return cv2.convertScaleAbs(samples, alpha=255 / white)


def _from_array(
    pixels: np.ndarray, at_least: int, patient: str = "", laterality: str = "", doubts: tuple[str, ...] = ()
) -> Decoded:
    rgb = _to_rgb(Image.fromarray(pixels), at_least)
    return Decoded(rgb, pixels.shape[1], pixels.shape[0], patient, laterality, doubts)


def _decode_dicom(path: Path, at_least: int) -> Decoded:
    import pydicom
    from pydicom.pixels import apply_color_lut, get_decoder, pixel_array

    tags = pydicom.dcmread(path, stop_before_pixels=True)
    if tags.get("Modality", "") not in _PHOTOGRAPHIC_MODALITIES or "Rows" not in tags:
        raise UnusablePhotograph(
            Category.NOT_A_PHOTOGRAPH,
            f"This DICOM file holds no photograph (its modality is {tags.get('Modality') or 'not given'}).",
        )
    if tags.Rows * tags.Columns > MAX_PIXELS:
        raise _too_large()
    syntax = tags.file_meta.TransferSyntaxUID
    if not get_decoder(syntax).is_available:
        raise UnusablePhotograph(
            Category.UNREADABLE,
            f"This DICOM compression ({syntax.name}) cannot be read. Export the file uncompressed, or "
            "install a decoder with: pip install pylibjpeg pylibjpeg-libjpeg",
        )
    with _large_image if tags.Rows * tags.Columns > _LARGE_PIXELS else nullcontext():
        # pydicom turns YBR into RGB, and reads no frame but this one when it is given a path.
        samples = pixel_array(path if not syntax.is_deflated else pydicom.dcmread(path), index=0)
        if tags.PhotometricInterpretation == "PALETTE COLOR":
            pixels = _to_8_bits(apply_color_lut(samples, tags))
        else:
            pixels = _to_8_bits(samples, tags.BitsStored if tags.BitsStored < 16 else None)
        if tags.PhotometricInterpretation == "MONOCHROME1":
            pixels = 255 - pixels
        return _from_array(
            pixels,
            at_least,
            patient=str(tags.get("PatientID") or "").strip(),
            laterality=str(tags.get("ImageLaterality") or tags.get("Laterality") or ""),
            doubts=(_SEVERAL_PICTURES,) if int(tags.get("NumberOfFrames") or 1) > 1 else (),
        )
