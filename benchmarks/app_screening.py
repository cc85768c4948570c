"""The processor time of screening through the app, against `predict`, and of opening a long worklist.

    python benchmarks/app_screening.py MODEL FOLDER

FOLDER has photographs with names such as 12_left.jpg. Exits with 1 if the app takes more than 1.1 times
`predict`, or a list of 2,000 patients more than twice as long as one of 200.
"""

import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

from ocufed.app.factory import create_app
from ocufed.app.guard import Secrets
from ocufed.inference.prediction import PredictOptions, run_prediction
from ocufed.screenings import model as day_models
from ocufed.screenings.folder import signature
from ocufed.screenings.records import WAITING, Settings
from ocufed.screenings.store import changing, reading
from ocufed.stored.home import Home

COUNTS = (200, 2_000)
TURNS, OPENINGS = 5, 21
MOST_FOR_SCREENING, MOST_FOR_LISTS = 1.1, 2.0
# As the worklist's scripts do: every 0.4 s for the progress, and every third time for the list.
PAUSE, LIST_EVERY = 0.4, 3


class App:
    """The app on a new home, behind Flask's test client."""

    def __init__(self, scratch: Path) -> None:
        self.home, self.secrets = Home(Path(tempfile.mkdtemp(dir=scratch))), Secrets()
        self.home.create()
        flask = create_app(self.home, None, self.secrets)
        self.workshop, self.client = flask.extensions["ocufed"].workshop, flask.test_client()
        self.client.get(f"/?token={self.secrets.entry}")
        self.first_shown = 0.0

    def screen(self, model: Path, folder: Path) -> None:
        """Screen the folder as a browser would, and note after what share of the time a patient is shown."""
        day_models._load.cache_clear()
        start, first = time.process_time(), None
        form = {"form_token": self.secrets.form, "model_file": str(model), "folder": str(folder)}
        assert self.client.post("/screen/", data=form, follow_redirects=True).status_code == 200
        polls = 0
        while running := [each for each in self.workshop.unfinished() if each.is_active]:
            self.workshop.wait(PAUSE)
            self.client.get(f"/work/{running[0].work.key()}/progress")
            if (polls := polls + 1) % LIST_EVERY == 0:
                self.client.get("/screen/1/?checked")
            if first is None:
                with reading(self.home) as store:
                    first = time.process_time() if store.counts(1).keys() - {WAITING} else None
        assert not self.workshop.unfinished() and self.client.get("/screen/1/").status_code == 200
        self.first_shown = ((first or time.process_time()) - start) / (time.process_time() - start)

    def enlarge(self, count: int) -> int:
        """Add a day that repeats the first one's patients up to `count`, and return its number."""
        folder = self.home.path / str(count)
        folder.mkdir()
        for number in range(2 * count):
            (folder / f"{number}.jpg").touch()
        settings = Settings(folder=folder)
        with changing(self.home) as store:
            changes = {"number": 0, "settings": settings, "accounted_for": signature(settings)}
            day, patients = store.put_day(store.day(1).model_copy(update=changes)), store.worklist(1)
            for at in range(count):
                patient = patients[at % len(patients)]
                said = patient.said.model_copy(update={"patient": str(at)})
                store.put_patient(
                    patient.model_copy(update={"number": 0, "day": day.number, "position": at, "said": said})
                )
        return day.number


def seconds(work: Callable[[], object]) -> float:
    start = time.process_time()
    work()
    return time.process_time() - start


def predict(model: Path, folder: Path, scratch: Path) -> None:
    out = Path(tempfile.mkdtemp(dir=scratch))
    run_prediction(model, folder, PredictOptions(out / "predictions.csv", patients=out / "patients.csv"))


def compare(name: str, pairs: list[tuple[float, float]]) -> float:
    """Print and return the median ratio of times that were taken in turn."""
    ratio = statistics.median(second / first for first, second in pairs)
    first, second = map(statistics.median, zip(*pairs, strict=True))
    print(f"{name:46} {first:7.3f} s and {second:7.3f} s, x {ratio:.2f}")
    return ratio


def main(model: Path, folder: Path) -> int:
    with tempfile.TemporaryDirectory() as name:
        scratch, pairs = Path(name), []
        for _ in range(TURNS):
            app = App(scratch)
            # Compiling its templates is a part of starting the app.
            for template in ("screen/worklist.html", "screen/parts.html", "base.html", "ui.html"):
                app.client.application.jinja_env.get_template(template)
            tasks = partial(predict, model, folder, scratch), partial(app.screen, model, folder)
            pairs.append((seconds(tasks[0]), seconds(tasks[1])))
        screening = compare("predict, and screening in the app", pairs)
        print(f"The first patients were shown after {app.first_shown:.0%} of the time.")

        short, long = (f"/screen/{app.enlarge(count)}/" for count in COUNTS)

        def openings(query: str) -> list[tuple[float, float]]:
            first, second = (partial(app.client.get, address + query) for address in (short, long))
            return [(seconds(first), seconds(second)) for _ in range(OPENINGS)]

        lists = compare("a list of 200, and of 2,000", openings(""))
        compare("the look at their folders, once they are shown", openings("?checked"))
    return int(screening > MOST_FOR_SCREENING or lists > MOST_FOR_LISTS)


if __name__ == "__main__":
    sys.exit(main(*map(Path, sys.argv[1:])))
