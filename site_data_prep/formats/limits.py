"""How large an image may be."""

import threading
from contextlib import AbstractContextManager, nullcontext

from site_data_prep.exclusions import Category, UnusablePhotograph

MAX_PIXELS = 250_000_000
# Very large images take turns, so that memory does not grow with the number of cores.
LARGE_PIXELS = 50_000_000
_large_image = threading.Lock()


def image_too_large() -> UnusablePhotograph:
    """Return the error for an image past `MAX_PIXELS`."""
    return UnusablePhotograph(
        Category.TOO_LARGE,
        f"The image is too large: the limit is {MAX_PIXELS // 10**6} megapixels. Save a smaller copy.",
    )


def admit(pixels: int) -> AbstractContextManager[object]:
    """Return the context in which to decode an image of this many pixels, or refuse one past the limit."""
    if pixels > MAX_PIXELS:
        raise image_too_large()
    return _large_image if pixels > LARGE_PIXELS else nullcontext()
