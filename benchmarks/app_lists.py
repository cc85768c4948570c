"""How long the app takes to open a site's lists, with 2,000 and with 20,000 photographs.

    python benchmarks/app_lists.py

Exits with 1 if a list of the large site takes more than twice as long as the small one's. It needs Chromium.
"""

import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from contextlib import closing
from pathlib import Path

import pandas as pd
from playwright.sync_api import Page, sync_playwright

from ocufed.stored.home import Home
from prepare import draw_photographs
from site_data_prep.exclusions import Category, Exclusion
from site_data_prep.journal import Journal
from site_data_prep.manifest import Tables, excluded_table
from site_data_prep.options import Options
from site_data_prep.prepare import prepare_site
from site_data_prep.review.page import write_review
from site_data_prep.site import read_site, write_info

COUNTS = (2_000, 20_000)
DRAWN, TURNS, MOST_RATIO = 100, 7, 2.0
PICTURES_IN_VIEW = """() => {
  const pictures = [...document.querySelectorAll("article img")];
  const inView = pictures.filter((each) => each.getBoundingClientRect().top < innerHeight);
  return inView.length && inView.every((each) => each.complete && each.naturalWidth);
}"""
# Shown, but no list's opening.
SEARCHABLE = "crops, until searchable"


def enlarge(small: Path, site: Path, count: int) -> None:
    """Write a site that lists the small one's pictures under `count` names, and a tenth as many left out."""
    shutil.copytree(small, site)
    info, manifest = read_site(site)
    with closing(Journal(site)) as journal:
        records = journal.records()
    copies = range(count // len(manifest))
    named = [
        manifest.assign(source=f"{n}/" + manifest["source"], patient=f"{n}-" + manifest["patient"])
        for n in copies
    ]
    left_out = [Exclusion(f"{n}.png", Category.NOT_IN_SHEET, "No row names it.") for n in range(count // 10)]
    tables = Tables(pd.concat(named), excluded_table(left_out), Tables.read(site, manifest).duplicates)
    tables.write(site)
    write_info(site, info := tables.counted(info))
    write_review(site, info, tables, {f"{n}/{s}": each for n in copies for s, each in records.items()}, {})


def open_lists(page: Page, address: str, key: str) -> dict[str, float]:
    """Return the seconds until each list is shown."""
    seconds, start = {}, time.perf_counter()
    page.goto(f"{address}/review/{key}/", wait_until="commit")
    page.wait_for_function(PICTURES_IN_VIEW)
    seconds["crops"] = time.perf_counter() - start
    page.locator("#search:enabled").wait_for()
    seconds[SEARCHABLE] = time.perf_counter() - start
    for name, path in (("site's page", ""), ("left out", "left-out")):
        page.goto("about:blank")
        start = time.perf_counter()
        page.goto(f"{address}/photographs/{key}/{path}")
        seconds[name] = time.perf_counter() - start
    return seconds


def measure(home: Home) -> dict[str, list[list[float]]]:
    """Return each list's times, for the small site and for the large. The two take turns."""
    times: dict[str, list[list[float]]] = defaultdict(lambda: [[], []])
    command = [sys.executable, "-m", "ocufed", "app", "--home", home.path, "--no-browser"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as app, sync_playwright() as driver:
        try:
            browser = driver.chromium.launch(executable_path=shutil.which("chromium"))
            # The app's policy forbids the script that waits for the pictures.
            page = browser.new_page(viewport={"width": 1366, "height": 625}, bypass_csp=True)
            page.goto(app.stdout.readline().strip())
            address = page.url.rstrip("/")
            for _ in range(TURNS):
                for size, count in enumerate(COUNTS):
                    for name, seconds in open_lists(page, address, home.new_site(str(count)).key).items():
                        times[name][size].append(seconds)
        finally:
            app.terminate()
    return times


def main() -> int:
    with tempfile.TemporaryDirectory() as scratch:
        images, small, home = Path(scratch, "drawn"), Path(scratch, "small"), Home(Path(scratch, "home"))
        draw_photographs(images, DRAWN)
        prepare_site("fundus", images, small, Options(labels=images.with_suffix(".csv")))
        for count in COUNTS:
            enlarge(small, home.new_site(str(count)).path, count)
        times = measure(home)
    ratios = {}
    for name, by_size in times.items():
        short, long = map(statistics.median, by_size)
        ratios[name] = long / short
        print(f"{name:25} {short:5.2f} s and {long:5.2f} s, x {ratios[name]:.2f}")
    return int(any(ratio > MOST_RATIO for name, ratio in ratios.items() if name != SEARCHABLE))


if __name__ == "__main__":
    sys.exit(main())
