"""Screening a day as long work."""

from flask import url_for

from ocufed.app.context import current
from ocufed.app.workshop import Status, Work
from ocufed.screenings.records import Day
from ocufed.stored.home import Home
from site_data_prep.progress import Progress


class Screening(Work):
    """One `screen_day`."""

    kind = "screen"

    day: int
    date: str

    @classmethod
    def start(cls, day: Day) -> None:
        """Start on the day. Work that is under way on it takes in the latest changes by itself."""
        current().workshop.start(cls(day=day.number, date=day.date))

    @classmethod
    def status_of(cls, day: int) -> Status | None:
        """Return the day's work, unless there is none or it is done.

        Ask before reading the results. If the work ends in between, the page then loads itself again.
        """
        status = current().workshop.status(cls.key_for(str(day)))
        return status if status and status.state != "done" else None

    def subject(self) -> str:
        return str(self.day)

    def title(self) -> str:
        return f"Screening the photographs of {self.date}"

    def run(self, home: Home, progress: Progress) -> None:
        from ocufed.screenings.days import screen_day

        screen_day(home, self.day, progress)

    def result_url(self) -> str:
        return url_for("screen.worklist", number=self.day)

    def form_url(self) -> str:
        return url_for("screen.settings", number=self.day)
