"""How fast `prepare` is beside a plain OpenCV script, and how its time and memory grow.

    python benchmarks/prepare.py [--full-size FOLDER] [--count N]

Exits with 1 if a ratio is outside the limits that this script sets, or a planted copy is not found.
Run it on a machine that is otherwise idle.
"""

import argparse
import resource
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import cv2
import numpy as np

from site_data_prep.options import Options
from site_data_prep.prepare import prepare_site

SIZE = 512
LEAST_SPEED_UP, MOST_TIME_RATIO, MOST_MEMORY_RATIO = 4.0, 11.0, 1.25


def plain_script(images: Path, out: Path) -> None:
    out.mkdir()
    for path in sorted(images.iterdir()):
        image = cv2.imread(str(path))
        grey = cv2.cvtColor(image, cv2.COLOR_BGR2GRAY)
        _, mask = cv2.threshold(grey, 0, 255, cv2.THRESH_BINARY + cv2.THRESH_OTSU)
        contours, _ = cv2.findContours(mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
        x, y, w, h = cv2.boundingRect(max(contours, key=cv2.contourArea))
        cv2.imwrite(str(out / path.name), cv2.resize(image[y : y + h, x : x + w], (SIZE, SIZE)))


def product(images: Path, out: Path) -> None:
    prepare_site("fundus", images, out, Options(size=SIZE))


def timed(job: Callable[[Path, Path], None], images: Path) -> tuple[float, float]:
    """Seconds on the clock, and seconds of all the cores together."""
    with tempfile.TemporaryDirectory() as scratch:
        wall, cpu = time.perf_counter(), time.process_time()
        job(images, Path(scratch, "out"))
        return time.perf_counter() - wall, time.process_time() - cpu


def compare_with_plain_script(images: Path) -> bool:
    count = len(list(images.iterdir()))
    # The two take turns, so that a busy moment falls on both. The first turn warms the caches.
    turns = [(timed(plain_script, images), timed(product, images)) for _ in range(6)][1:]
    rates = []
    for name, times in zip(("plain OpenCV", "ocufed prepare"), zip(*turns, strict=True), strict=True):
        wall, cpu = map(statistics.median, zip(*times, strict=True))
        rates.append(count / wall)
        print(f"{name:15} {count / wall:6.1f} images/s  {1000 * cpu / count:6.1f} ms of CPU an image")
    print(f"speed-up {rates[1] / rates[0]:.2f}")
    return rates[1] / rates[0] >= LEAST_SPEED_UP


def draw_photographs(folder: Path, count: int) -> None:
    """Synthetic and small, so that the search for duplicates has its largest share. One in 50 is a copy."""
    folder.mkdir()
    for number in range(count):
        random = np.random.default_rng(number - (number % 50 == 49))
        image, mask = np.full((240, 320, 3), (40, 90, 180), np.uint8), np.zeros((240, 320), np.uint8)
        for vessel in random.integers(40, 240, (14, 1, 2)) + random.integers(-30, 31, (14, 6, 2)).cumsum(
            axis=1
        ):
            cv2.polylines(image, [vessel.astype(np.int32)], False, (30, 55, 140), 2)
        cv2.circle(mask, (160, 120), 112, (255,), -1)
        cv2.imwrite(str(folder / f"{number}.jpg"), cv2.bitwise_and(image, image, mask=mask))
    rows = [f"{number},{number % 5},{number // 2}" for number in range(count)]
    folder.with_suffix(".csv").write_text("\n".join(["image,grade,patient", *rows]))


def measure_growth(folder: Path) -> tuple[float, float, float, int]:
    """Seconds on the clock and of CPU, the peak memory of this process in MB, and the copies found."""
    with tempfile.TemporaryDirectory() as site:
        wall, cpu = time.perf_counter(), time.process_time()
        info = prepare_site("fundus", folder, Path(site), Options(labels=folder.with_suffix(".csv"))).info
        wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
    return wall, cpu, peak, info.duplicate_groups


def compare_sizes(count: int) -> bool:
    results, all_found = [], True
    with tempfile.TemporaryDirectory() as scratch:
        for images in (count, 10 * count):
            draw_photographs(Path(scratch, str(images)), images)
        # The small run comes before and after the large one, to even out a change in the machine's load.
        for images in (count, 10 * count, count):
            # A spawned process would report this one's peak memory as its own; a fork server's does not.
            with ProcessPoolExecutor(1, get_context("forkserver")) as pool:
                wall, cpu, peak, groups = pool.submit(measure_growth, Path(scratch, str(images))).result()
            print(
                f"{images:6} images {wall:6.1f} s, {cpu:6.1f} s of CPU, peak {peak:4.0f} MB, "
                f"{groups} of {images // 50} copies found"
            )
            results.append(np.array([wall, cpu, peak]))
            all_found &= groups == images // 50
    time_ratio, cpu_ratio, memory_ratio = results[1] / ((results[0] + results[2]) / 2)
    print(f"time x {time_ratio:.2f}, CPU time x {cpu_ratio:.2f}")
    print(f"memory x {memory_ratio:.2f}")
    return time_ratio <= MOST_TIME_RATIO and memory_ratio <= MOST_MEMORY_RATIO and all_found


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    default = Path(__file__).resolve().parents[2] / "shared/data/full_size"
    parser.add_argument("--full-size", type=Path, default=default, help="a folder of full-size fundus JPEGs")
    parser.add_argument(
        "--count", type=int, default=500, help="the smaller number of images; 0 skips that part"
    )
    arguments = parser.parse_args()
    if not arguments.full_size.is_dir():
        parser.error(f"{arguments.full_size} is not a folder. Name one with --full-size.")
    met = [
        compare_with_plain_script(arguments.full_size),
        not arguments.count or compare_sizes(arguments.count),
    ]
    if all(met):
        return 0
    print(
        f"Failed. A pass needs a speed-up of {LEAST_SPEED_UP:g} or more, time x {MOST_TIME_RATIO:g} or less, "
        f"memory x {MOST_MEMORY_RATIO:g} or less, and every copy found.",
        file=sys.stderr,
    )
    return 1


if __name__ == "__main__":
    sys.exit(main())
