"""Reading a photograph of any supported format as upright 8-bit RGB."""

from pathlib import Path

from PIL import Image

from site_data_prep.exclusions import Category, UnusablePhotograph
from site_data_prep.formats.dicom import decode_dicom
from site_data_prep.formats.limits import image_too_large
from site_data_prep.formats.pictures import decode_picture
from site_data_prep.formats.pixels import Decoded
from site_data_prep.formats.recognition import dicom_start


def decode(path: Path, at_least: int) -> Decoded:
    """Return a photograph's pixels, reduced where that leaves both sides `at_least` pixels long.

    The file's content decides its format, whatever its extension.
    """
    try:
        if path.stat().st_size == 0:
            raise UnusablePhotograph(Category.UNREADABLE, "The file is empty. Copy it from the camera again.")
        if dicom_start(path) is not None:
            return decode_dicom(path, at_least)
        return decode_picture(path, at_least)
    except UnusablePhotograph:
        raise
    except Image.DecompressionBombError:
        raise image_too_large() from None
    except (PermissionError, FileNotFoundError) as error:
        raise UnusablePhotograph(
            Category.UNREADABLE, f"The file cannot be opened: {error.strerror}."
        ) from None
    except Exception as error:  # Decoders answer damaged bytes with errors of every type.
        raise UnusablePhotograph(
            Category.UNREADABLE,
            "The file is damaged, cut short or not really a photograph. Copy it from the camera again.",
        ) from error
