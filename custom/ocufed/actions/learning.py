"""Turning a model's verdicts into a site, and validating or adapting the model on it."""

import json
from datetime import datetime
from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from ocufed.errors import OcufedError
from ocufed.screenings.experience import Experience, experience_with
from ocufed.screenings.records import now
from ocufed.screenings.site import SELECTED, make_site
from ocufed.stored.home import Home, Place
from ocufed.stored.versioned import Versioned
from site_data_prep.digests import exact_digest
from site_data_prep.progress import Progress, ignore

Action = Literal["site", "validate", "adapt"]
_NOT_BLIND = "Graders saw the model's answer before they gave theirs, which flatters every figure."


class AdaptedFinding(BaseModel):
    title: str
    # A figure's name, and its value before and after.
    figures: list[tuple[str, str, str]] = []
    sentences: list[str]


class Learned(Versioned):
    """What one action gave. It names no patient."""

    action: Action
    time: datetime
    # The SHA-256 of the model whose verdicts were used.
    identity: str
    site: Path
    notes: list[str]
    # Of a validation.
    report: Path | None = None
    # Of an adaptation.
    model: Path | None = None
    findings: list[AdaptedFinding] = []

    @property
    def key(self) -> str:
        """What stands for it in an address. The same action on the same site replaces it."""
        return exact_digest(f"{self.action} {self.site.name}")[:16]


def learn_from_verdicts(home: Home, identity: str, action: Action, progress: Progress = ignore) -> Learned:
    """Make the site of a model's verdicts, do the action on it, and store and return the result.

    Validating and adapting are refused where the verdicts cannot give a sensitivity.
    """
    experience = experience_with(home, identity)
    if action != "site":
        if why := experience.why_not_testable:
            raise OcufedError(f"{experience.overall.why_no_sensitivity} {why}".strip())
        # These import torch and FLARE, which the list of results does without.
        from ocufed.screenings.model import load_again

        load_again(experience.model)
    site = make_site(home, experience, progress)
    learned = Learned(action=action, time=now(), identity=identity, site=site.path, notes=_notes(experience))
    for earlier in learned_from(home, identity):
        if earlier.key == learned.key and (earlier.report or earlier.model or earlier.site).exists():
            return _stored(home, earlier.model_copy(update={"time": learned.time}))
    if action == "validate":
        _validate(home, experience, site, learned, progress)
    elif action == "adapt":
        _adapt(home, experience, site, learned, progress)
    return _stored(home, learned)


def _stored(home: Home, learned: Learned) -> Learned:
    learned.write(home.folder("learned") / f"{learned.key}.json")
    return learned


def learned_from(home: Home, identity: str) -> list[Learned]:
    """Return what has been done with a model's verdicts, the latest first."""
    everything = map(Learned.read, home.folder("learned").glob("*.json"))
    return sorted(
        (each for each in everything if each.identity == identity), key=lambda each: each.time, reverse=True
    )


def _notes(experience: Experience) -> list[str]:
    selected = [each.title for each in experience.tallies.values() if each.selected]
    if not selected:
        return []
    return [
        f"Some labels ({', '.join(selected)}) are from days that were graded only in part. They stand in the "
        f"site's columns that begin with “{SELECTED}”, and enter no figure and no threshold."
    ]


def _validate(home: Home, experience: Experience, site: Place, learned: Learned, progress: Progress) -> None:
    from ocufed.actions.options import SiteFolders
    from ocufed.actions.simulation import RunOptions, validate_model

    run = RunOptions(home.path / "runs" / f"validation-{site.name}", resume=True)
    note = f"data_note={json.dumps(f'{_NOT_BLIND} {experience.model.data_note}'.strip())}"
    done = validate_model(experience.model.path, SiteFolders({"verdicts": site.path}), run, [note], progress)
    learned.report = done.report.page
    learned.notes += [_NOT_BLIND, *map(str, done.problems)]


def _adapt(home: Home, experience: Experience, site: Place, learned: Learned, progress: Progress) -> None:
    from ocufed.inference.adaptation import AdaptOptions, adapt, figure_text
    from ocufed.inference.gains import about_result, about_sample
    from ocufed.study.problems import refuse

    model = experience.model
    options = AdaptOptions(out=home.path / "models" / f"{model.study}-adapted-on-{site.name}.safetensors")
    (home.path / "models").mkdir(exist_ok=True)
    done = adapt(model.path, site.path, options, progress)
    refuse(done.problems)
    learned.model = done.model
    learned.notes += [_NOT_BLIND, *map(str, done.problems)]
    for name, finding in model.findings.items():
        if gain := done.gains.get(name):
            figures = [
                (metric, figure_text(old), figure_text(new)) for metric, (old, new) in gain.figures.items()
            ]
            sentences = [*about_sample(gain), *about_result(gain, options.sensitivity)]
        else:
            figures, sentences = [], ["It stays as it was: too few patients have labels that can test it."]
        learned.findings.append(AdaptedFinding(title=finding.heading, figures=figures, sentences=sentences))
