"""How large an image may be."""

import threading
from contextlib import AbstractContextManager, nullcontext

from site_data_prep.exclusions import Category, UnusablePhotograph

MAX_PIXELS = 250_000_000
# Very large images take turns, so that memory does not grow with the number of cores.
LARGE_PIXELS = 50_000_000
_large_image = threading.Lock()


def image_too_large() -> UnusablePhotograph:
    return UnusablePhotograph(
        Category.TOO_LARGE,
        f"The image is too large: the limit is {MAX_PIXELS // 10**6} megapixels. Save a smaller copy.",
    )


def admit(pixels: int) -> AbstractContextManager[object]:
    """Refuse an image past the limit, before it is decoded. Decode it inside the context."""
    if pixels > MAX_PIXELS:
        raise image_too_large()
    return _large_image if pixels > LARGE_PIXELS else nullcontext()
