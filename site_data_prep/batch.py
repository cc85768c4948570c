"""Preparing many photographs: in parallel, and only those that have changed."""

import os
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import cv2

from site_data_prep.crops.crop import Crop
from site_data_prep.exclusions import Category
from site_data_prep.image_record import ImageRecord, prepare_into
from site_data_prep.journal import Journal
from site_data_prep.progress import Progress, Step
from site_data_prep.site import Preprocessing

# Raise it when a change to the code changes any record, so that sites are prepared afresh.
_REVISION = 4
_MOST_WORKERS = 8


def prepare_changed(
    site: Path,
    images: Path,
    drawn: dict[str, Crop | None],
    preprocessing: Preprocessing,
    journal: Journal,
    progress: Progress,
) -> dict[str, ImageRecord]:
    """Return the record of each source in `drawn`, which holds the boxes drawn at review."""
    records: dict[str, ImageRecord] = {}
    running: deque[tuple[str, str, Future[tuple[ImageRecord, bytes]]]] = deque()
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    workers = min(cores, _MOST_WORKERS)
    settings = f"{_REVISION} {preprocessing.model_dump_json()}"

    def report() -> None:
        progress(Step("Preparing photographs", len(records), len(drawn)))

    def collect() -> None:
        source, key, future = running.popleft()
        records[source], fingerprint = future.result()
        journal.store(source, key, records[source], fingerprint)
        report()

    # Threads suffice, since Pillow and OpenCV release the interpreter's lock, and they start at once.
    with _opencv_threads(cores // workers), ThreadPoolExecutor(workers) as pool:
        for source, crop in drawn.items():
            key = f"{settings} {_stamp(images / source)} {crop and (crop.box, crop.angle, crop.oval)}"
            known = journal.record(source, key)
            if known and _still_holds(known, site):
                records[source] = known
                report()
                continue
            running.append(
                (source, key, pool.submit(prepare_into, site, images, source, preprocessing, crop))
            )
            if len(running) > 4 * workers:
                collect()
        while running:
            collect()
    return records


@contextmanager
def _opencv_threads(count: int) -> Iterator[None]:
    before = cv2.getNumThreads()
    cv2.setNumThreads(count)
    try:
        yield
    finally:
        cv2.setNumThreads(before)


def _stamp(path: Path) -> str:
    try:
        status = path.stat()
    except OSError:
        return "missing"
    return f"{status.st_size} {status.st_mtime_ns}"


def _still_holds(record: ImageRecord, site: Path) -> bool:
    # A file that could not be read may be readable now: a permission was given, or a decoder installed.
    if record.category == Category.UNREADABLE:
        return False
    return all((site / name).is_file() for name in (record.image, record.preview) if name)
