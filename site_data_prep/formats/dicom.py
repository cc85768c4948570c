"""Reading a DICOM photograph, with its patient and laterality."""

from pathlib import Path

from site_data_prep.exclusions import Category, UnusablePhotograph
from site_data_prep.formats.limits import admit
from site_data_prep.formats.pixels import SEVERAL_PICTURES, Decoded, from_array, to_8_bits

# Ophthalmic photography, external-camera photography, and the two that converters write.
_PHOTOGRAPHIC_MODALITIES = {"OP", "XC", "OT", "SC", ""}


def decode_dicom(path: Path, at_least: int) -> Decoded:
    import pydicom
    from pydicom.pixels import apply_color_lut, get_decoder, pixel_array

    tags = pydicom.dcmread(path, stop_before_pixels=True)
    if tags.get("Modality", "") not in _PHOTOGRAPHIC_MODALITIES or "Rows" not in tags:
        raise UnusablePhotograph(
            Category.NOT_A_PHOTOGRAPH,
            f"This DICOM file holds no photograph (its modality is {tags.get('Modality') or 'not given'}).",
        )
    syntax = tags.file_meta.TransferSyntaxUID
    if not get_decoder(syntax).is_available:
        raise UnusablePhotograph(
            Category.UNREADABLE,
            f"This DICOM compression ({syntax.name}) cannot be read. Export the file uncompressed, or "
            "install a decoder with: pip install pylibjpeg pylibjpeg-libjpeg",
        )
    with admit(tags.Rows * tags.Columns):
        # pydicom turns YBR into RGB, and reads no frame but this one when it is given a path.
        samples = pixel_array(path if not syntax.is_deflated else pydicom.dcmread(path), index=0)
        if tags.PhotometricInterpretation == "PALETTE COLOR":
            pixels = to_8_bits(apply_color_lut(samples, tags))
        else:
            pixels = to_8_bits(samples, tags.BitsStored if tags.BitsStored < 16 else None)
        if tags.PhotometricInterpretation == "MONOCHROME1":
            pixels = 255 - pixels
        return from_array(
            pixels,
            at_least,
            patient=str(tags.get("PatientID") or "").strip(),
            laterality=str(tags.get("ImageLaterality") or tags.get("Laterality") or ""),
            doubts=(SEVERAL_PICTURES,) if int(tags.get("NumberOfFrames") or 1) > 1 else (),
        )
