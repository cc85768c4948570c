"""`ocufed screen`: the app's screening days, on the command line."""

from collections import defaultdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from ocufed.cli.options import unquoted
from ocufed.cli.predict import deciding_options
from ocufed.cli.progress_bar import progress_bar

if TYPE_CHECKING:
    from ocufed.screenings.grading import Grader
    from ocufed.screenings.records import ScreenedPatient
    from ocufed.stored.home import Home

_PATH = click.Path(path_type=Path)


def _existing_home(ctx: click.Context, argument: click.Parameter, folder: Path) -> "Home":
    from ocufed.stored.home import Home

    if not Home(folder).exists():
        raise click.BadParameter(f"{folder} is no home of `ocufed app` or `ocufed screen start`.")
    return Home(folder)


_home = click.argument("home", type=_PATH, callback=_existing_home)
_day = click.argument("day", type=int)
_patient = click.argument("patient", type=unquoted)
_by = click.option("--by", required=True, metavar="NAME", help="Who decides.")


@click.group()
def screen() -> None:
    """Keep screening days and graders' verdicts in a home, as the app does, and learn from them."""


@screen.command()
@click.argument("home", type=click.Path(file_okay=False, path_type=Path))
@click.argument("model", type=_PATH)
@click.argument("folder", type=_PATH)
@click.option(
    "--day", type=int, metavar="DAY", help="Give this earlier day these settings, in place of its own."
)
@deciding_options
def start(
    home: Path,
    model: Path,
    folder: Path,
    day: int | None,
    threshold: float | dict[str, float] | None,
    labels: Path | None,
    **finding_patients: Any,
) -> None:
    """Screen a folder with the decisions of `predict`, and keep the day in HOME."""
    from ocufed.inference.prediction import given_thresholds
    from ocufed.inference.screening.options import PatientOptions
    from ocufed.screenings import days, store
    from ocufed.screenings.model import load
    from ocufed.screenings.records import Settings
    from ocufed.stored.home import Home

    options, loaded = PatientOptions(labels and labels.resolve(), **finding_patients), load(model)
    thresholds = dict(given_thresholds(threshold, loaded.info))
    settings, kept_in = Settings(folder=folder.resolve(), options=options, thresholds=thresholds), Home(home)
    kept_in.create()
    if day is None:
        day = days.begin_day(kept_in, model, settings).number
    elif (earlier := store.read_day(kept_in, day)).model.identity == loaded.identity:
        days.amend_day(kept_in, earlier, settings)
    else:
        raise click.ClickException(f"Day {day} was screened with another model: {earlier.model.name}.")
    _screen(kept_in, day)


@screen.command()
@_home
@_day
def again(home: "Home", day: int) -> None:
    """Continue a day, or take in what has changed in its folder."""
    _screen(home, day)


@screen.command()
@_home
@click.argument("day", type=int, required=False)
@click.argument("patient", type=unquoted, required=False)
def show(home: "Home", day: int | None, patient: str | None) -> None:
    """List the days, or one day's patients, or one patient's scores."""
    from ocufed.screenings import store, wording

    if day is None:
        with store.reading(home) as screenings:
            lines = [f"{each.number}  {each.date}  {each.settings.folder}" for each in screenings.days()]
        click.echo("\n".join(lines) or "Nothing has been screened.")
    elif patient is None:
        _show_day(home, day)
    else:
        record = store.read_day(home, day)
        for photograph in _find(home, day, patient).said.photographs:
            click.echo(f"{wording.photograph_title(record, photograph)}: {photograph.source}")
            for name in wording.findings_by_weight(record, photograph):
                finding = record.model.findings[name]
                side, numbers = wording.score_in_words(photograph.scores[name], record.thresholds[name])
                labels = ", ".join(each.label for each in finding.choices)
                click.echo(f"  {name or finding.title}: {side}, {numbers}. Labels: {labels}")


@screen.command()
@_home
@_day
@_patient
@click.argument("decision", type=click.Choice(["refer", "retake", "no-referral"]))
@_by
@click.option("--note", default="", help="Needed to clear a patient of whom something is missing.")
@click.option(
    "--saw",
    nargs=2,
    multiple=True,
    metavar="FILE [FINDING=]LABEL",
    help="What a photograph shows. `show` lists the labels.",
)
def verdict(
    home: "Home", day: int, patient: str, decision: str, by: str, note: str, saw: list[tuple[str, str]]
) -> None:
    """Confirm or overrule the model's decision."""
    from ocufed.screenings.grading import Judgement, give_verdict
    from ocufed.screenings.wording import verb_of

    labels: dict[str, dict[str, str]] = defaultdict(dict)
    for source, seen in saw:
        finding, _, label = seen.rpartition("=")
        labels[source][finding] = label
    judgement = Judgement(decision.replace("-", " "), note, labels)
    given = give_verdict(home, _grader(home, day, patient, by), judgement)
    click.echo(f"{verb_of(given)}: {given.decision}. Photographs with labels: {len(given.labels)}.")


@screen.command("one-eye")
@_home
@_day
@_patient
@click.argument("eye", type=click.Choice(["left", "right", "both"]))
@_by
def one_eye(home: "Home", day: int, patient: str, eye: str, by: str) -> None:
    """Record that a patient has this eye alone, or take that back, and decide again."""
    from ocufed.screenings.grading import record_only_eye

    record_only_eye(home, _grader(home, day, patient, by), {"left": "L", "right": "R", "both": ""}[eye])
    _screen(home, day)


@screen.command()
@_home
@_day
@_patient
@click.argument("file")
@click.option(
    "--at", type=float, nargs=4, metavar="X Y W H", help="In pixels. Without it, crop automatically."
)
@click.option("--angle", type=float, default=0.0, help="Degrees, clockwise.")
@click.option("--oval", is_flag=True, help="Blank all outside the oval that fills the box.")
@_by
def box(home: "Home", day: int, patient: str, file: str, at: Any, angle: float, oval: bool, by: str) -> None:
    """Crop a patient's photograph by a box, and score it again."""
    from ocufed.screenings.grading import draw_box
    from ocufed.screenings.records import DrawnBox

    drawn = DrawnBox(box=at, angle=angle, oval=oval) if at else None
    draw_box(home, _grader(home, day, patient, by), file, drawn)
    _screen(home, day)


@screen.command()
@_home
@_day
@click.option("--out", type=_PATH, metavar="XLSX", required=True, help="The workbook. It must be new.")
def export(home: "Home", day: int, out: Path) -> None:
    """Write a day as an Excel workbook."""
    from ocufed.folders import require_new_file
    from ocufed.inference.outputs import NewOutputs
    from ocufed.screenings.workbook import day_workbook

    require_new_file(out)
    with NewOutputs() as outputs:
        outputs.file(out).write_bytes(day_workbook(home, day))
    click.echo(f"Workbook: {out}")


@screen.command()
@_home
@_day
def discard(home: "Home", day: int) -> None:
    """Delete a day that has no verdicts."""
    from ocufed.screenings.grading import discard_day

    discard_day(home, day)
    click.echo(f"Day {day} is deleted.")


@screen.command()
@_home
@click.argument("model", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option(
    "--make",
    type=click.Choice(["site", "validation", "adapted-model"]),
    help="Turn the verdicts into a site, and perhaps validate or adapt the model on it.",
)
def learn(home: "Home", model: Path, make: str | None) -> None:
    """Show how often graders agree with a model, and whether the photographs have drifted."""
    from ocufed.actions.learning import Action, learn_from_verdicts
    from ocufed.data.usage import model_identity
    from ocufed.screenings.experience import experience_with
    from ocufed.screenings.wording import share_in_words

    experience = experience_with(home, model_identity(model))
    for month in [*experience.months, experience.overall]:
        shares = {"agreed": month.agreed, "sensitivity": month.sensitivity, "specificity": month.specificity}
        figures = (
            f"{name} {each.hits} of {each.of}, {share_in_words(each.estimate)}"
            for name, each in shares.items()
            if each.of
        )
        click.echo(
            f"{month.period}: {'; '.join(figures) or 'no verdicts'}. {month.why_no_sensitivity}".strip()
        )
    for drift in experience.drift:
        click.echo(
            f"{drift.period}: {drift.photographs:,} photographs. {' '.join(drift.signs) or drift.calm}"
        )
    if make:
        actions: dict[str, Action] = {"site": "site", "validation": "validate", "adapted-model": "adapt"}
        with progress_bar() as progress:
            learned = learn_from_verdicts(home, experience.model.identity, actions[make], progress)
        for finding in learned.findings:
            figures = (
                f"{name}: {before or '-'} before, {after} after" for name, before, after in finding.figures
            )
            click.echo("\n  ".join([f"{finding.title}:", *figures, *finding.sentences]))
        made = {"Site": learned.site, "Report": learned.report, "Adapted model": learned.model}
        click.echo("\n".join([*learned.notes, *(f"{name}: {path}" for name, path in made.items() if path)]))


def _screen(home: "Home", day: int) -> None:
    from ocufed.inference.screening.decisions import why_nobody_is_cleared
    from ocufed.screenings.days import screen_day
    from ocufed.screenings.store import read_day

    with progress_bar() as progress:
        screen_day(home, day, progress)
    _show_day(home, day)
    if lacking := why_nobody_is_cleared(read_day(home, day).thresholds):
        raise click.ClickException(lacking)


def _show_day(home: "Home", number: int) -> None:
    from ocufed.screenings import store, wording
    from ocufed.screenings.folder import state_of

    with store.reading(home) as screenings:
        day, patients = screenings.day(number), screenings.worklist(number)
    state = state_of(home, day)
    about = [f"Day {number}: {day.title}. Model: {day.model.name}.", wording.STATES[state], *day.notes]
    click.echo("\n".join(filter(None, about)))
    for each in patients:
        result = wording.outcome_in_words(each.outcome, state.can_clear)
        cells = (
            each.said.patient,
            result,
            wording.reason_in_brief(day, each),
            wording.grading_in_words(each),
        )
        click.echo("  ".join(filter(None, cells)))


def _find(home: "Home", day: int, patient: str) -> "ScreenedPatient":
    from ocufed.screenings.store import reading

    with reading(home) as screenings:
        if found := screenings.patient_called(screenings.day(day).number, patient):
            return found
    raise click.ClickException(f"Day {day} has no patient '{patient}'. `ocufed screen show` lists them.")


def _grader(home: "Home", day: int, patient: str, name: str) -> "Grader":
    from ocufed.screenings.grading import Grader

    found = _find(home, day, patient)
    return Grader(name, found.number, found.version)
