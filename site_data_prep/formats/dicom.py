"""Reading a DICOM photograph and its tags."""

import io
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from PIL import Jpeg2KImagePlugin, JpegImagePlugin

from site_data_prep.exclusions import Category, UnusablePhotograph
from site_data_prep.formats.limits import admit
from site_data_prep.formats.pictures import deep_colour_samples
from site_data_prep.formats.pixels import SEVERAL_PICTURES, Decoded, from_array, to_8_bits
from site_data_prep.formats.recognition import dicom_start

if TYPE_CHECKING:
    from pydicom import Dataset
    from pydicom.uid import UID

BURNED_IN_TEXT = "The DICOM file says that text on the picture identifies the patient (BurnedInAnnotation)"

# Ophthalmic photography, external-camera photography, and the two that converters write.
PHOTOGRAPHIC_MODALITIES = {"OP", "XC", "OT", "SC", ""}


def read_tags(path: Path) -> "Dataset | None":
    """Return a DICOM file's tags without its pixels, or None for another format or a damaged file.

    A damaged file gets its reason when it is decoded.
    """
    if dicom_start(path) is None:
        return None
    try:
        tags = _read(path)
        # pydicom parses a value only when it is asked for. Callers get no error from a damaged one.
        for tag in list(tags.keys()):
            try:
                tags[tag]
            except Exception:
                del tags[tag]
    except Exception:  # pydicom answers damaged bytes with errors of every type.
        return None
    return tags


def _read(path: Path, pixels: bool = False) -> "Dataset":
    import pydicom

    start = dicom_start(path)
    file = io.BytesIO(path.read_bytes()[start:]) if start else path
    return pydicom.dcmread(file, stop_before_pixels=not pixels, force=start is not None)


def decode_dicom(path: Path, at_least: int) -> Decoded:
    """Return the file's first frame, reduced where that leaves both sides `at_least` pixels long."""
    from pydicom.pixels import apply_color_lut

    tags = _read(path)
    if tags.get("Modality", "") not in PHOTOGRAPHIC_MODALITIES or "Rows" not in tags:
        raise UnusablePhotograph(
            Category.NOT_A_PHOTOGRAPH,
            f"This DICOM file holds no photograph (its modality is {tags.get('Modality') or 'not given'}).",
        )
    frames = int(tags.get("NumberOfFrames") or 1)
    with admit(tags.Rows * tags.Columns):
        samples = _first_frame(_read(path, pixels=True), frames)
        if tags.PhotometricInterpretation == "PALETTE COLOR":
            pixels = to_8_bits(apply_color_lut(samples, tags))
        else:
            pixels = to_8_bits(samples, tags.BitsStored if tags.BitsStored < 16 else None)
        if tags.PhotometricInterpretation == "MONOCHROME1" and pixels.ndim == 2:
            pixels = 255 - pixels
    doubts = {
        SEVERAL_PICTURES: frames > 1,
        BURNED_IN_TEXT: str(tags.get("BurnedInAnnotation", "")).strip().upper() == "YES",
    }
    return from_array(pixels, at_least, tuple(doubt for doubt, present in doubts.items() if present))


def _first_frame(dataset: "Dataset", frames: int) -> np.ndarray:
    """Return the samples of the first frame: grey, RGB, or a palette's indices."""
    from pydicom import uid
    from pydicom.encaps import get_frame
    from pydicom.pixels import pixel_array

    if "TransferSyntaxUID" not in dataset.file_meta:
        # A bare data set. Only compressed pixels have no stated length.
        native = uid.ExplicitVRLittleEndian if dataset.original_encoding[1] else uid.ExplicitVRBigEndian
        compressed = dataset["PixelData"].is_undefined_length
        dataset.file_meta.TransferSyntaxUID = uid.JPEGBaseline8Bit if compressed else native
    syntax = dataset.file_meta.TransferSyntaxUID
    if syntax in uid.JPEGTransferSyntaxes and dataset.BitsStored == 8:
        stream = get_frame(dataset.PixelData, 0, number_of_frames=frames)
        lossless = syntax in (uid.JPEGLossless, uid.JPEGLosslessSV1)
        return _from_jpeg(stream, dataset, lossless)
    if syntax in (uid.HTJ2K, uid.HTJ2KLossless, uid.HTJ2KLosslessRPCL):
        # Pillow's OpenJPEG reads these streams, and pydicom hands them to it only under the older name.
        syntax = dataset.file_meta.TransferSyntaxUID = uid.JPEG2000
    _check_decoder(syntax)
    if not syntax.is_compressed and dataset.SamplesPerPixel == 1:
        _mend_samples_per_pixel(dataset, frames)
    if syntax in uid.JPEG2000TransferSyntaxes and dataset.SamplesPerPixel == 3:
        stream = get_frame(dataset.PixelData, 0, number_of_frames=frames)
        _check_size(Jpeg2KImagePlugin.Jpeg2KImageFile(io.BytesIO(stream)).size, dataset)
        # If the stream's coding-style segment names a colour transform, the decoder undoes it.
        if stream.partition(b"\xff\x52")[2][6:7] == b"\1":
            dataset.PhotometricInterpretation = "RGB"
        if dataset.BitsStored > 8 and dataset.PhotometricInterpretation == "RGB":
            return deep_colour_samples(stream)
    # pydicom turns YBR into RGB.
    return pixel_array(dataset, index=0)


def _check_decoder(syntax: "UID") -> None:
    """Refuse a compression that no installed decoder reads, and name a decoder where one would help."""
    from pydicom import uid
    from pydicom.pixels import get_decoder

    with suppress(NotImplementedError):
        if get_decoder(syntax).is_available and syntax != uid.JPEGExtended12Bit:
            return
    remedy = "Export the file uncompressed, or as JPEG or PNG."
    if syntax in (*uid.JPEGLSTransferSyntaxes, uid.JPEGLossless, uid.JPEGLosslessSV1):
        remedy += " Or install a decoder with: pip install python-gdcm"
    raise UnusablePhotograph(
        Category.UNREADABLE, f"This DICOM compression ({syntax.name}) cannot be read. {remedy}"
    )


def _check_size(size: tuple[int, int], tags: "Dataset") -> None:
    if size[0] * size[1] > tags.Rows * tags.Columns:
        raise ValueError("the stream is larger than the size that was admitted")


def _mend_samples_per_pixel(dataset: "Dataset", frames: int) -> None:
    """Mend tags that say one sample a pixel where the file holds three, which would read as grey noise."""
    if len(dataset.PixelData) // (dataset.Rows * dataset.Columns * frames * dataset.BitsAllocated / 8) != 3:
        return
    if not dataset.PhotometricInterpretation.startswith(("RGB", "YBR")):
        raise UnusablePhotograph(
            Category.UNREADABLE,
            "This DICOM file's tags describe a grey picture, and it holds three times as many samples. "
            "Export it again, or as JPEG or PNG.",
        )
    dataset.SamplesPerPixel, dataset.PlanarConfiguration = 3, dataset.get("PlanarConfiguration") or 0


def _from_jpeg(stream: bytes, tags: "Dataset", lossless: bool) -> np.ndarray:
    """Return the grey or RGB samples of a JPEG stream.

    The stream says how its colour is coded. The tag is often left from before compression, so it counts last.
    """
    from pydicom.pixels import convert_color_space

    image = JpegImagePlugin.JpegImageFile(io.BytesIO(stream))
    _check_size(image.size, tags)
    if image.mode != "RGB":
        return np.asarray(image.convert("L" if image.mode == "L" else "RGB"))
    jfif, adobe = "jfif" in image.info, image.info.get("adobe_transform")
    ids = bytes(component[0] for component in image.layer)
    if adobe is not None or ids.upper() == b"RGB":
        ycbcr = bool(adobe)
    else:
        # Only brightness and colour are ever sampled or quantized differently.
        unequal = len({component[1:] for component in image.layer}) > 1
        ycbcr = (not lossless and (jfif or unequal)) or tags.PhotometricInterpretation.startswith("YBR")
    # libjpeg has its own guess. Asking it for what it guesses gives the samples as they are stored.
    if jfif or adobe or (adobe is None and not lossless and ids != b"RGB"):
        image.draft("YCbCr", None)
    samples = np.asarray(image)
    return convert_color_space(samples, "YBR_FULL", "RGB") if ycbcr else samples
