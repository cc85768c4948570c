"""A running study in words: lines for the terminal, and its status for the console."""

import time
from collections.abc import Iterator

from ocufed.server.run import Waiting
from ocufed.study.plan import Phase, Plan, plan_study
from ocufed.study.records import RoundRecord, RunRecord
from ocufed.study.schema import PretrainSettings, Study
from ocufed.study.workload import Pace, Workload
from ocufed.updates.weighting import mean_loss

_HEAD_ROUNDS_A_LINE = 10


class Progress:
    """Turns each new state of a run's record into lines for what is new in it."""

    def __init__(self, study: Study, earlier: RunRecord | None) -> None:
        self._plan = plan_study(study)
        self._told = {key: len(phase.rounds) for key, phase in earlier.phases.items()} if earlier else {}
        self._said: set[str] = set()

    def lines(self, record: RunRecord) -> Iterator[str]:
        steps = self._plan.steps
        for key, phase in self._plan.phases.items():
            rounds = record.phases[key].rounds if key in record.phases else []
            for each in rounds[self._told.get(key, 0) :]:
                if not phase.strategy.reads_features or each.number % _HEAD_ROUNDS_A_LINE == 1:
                    yield self._line(phase, each, record)
            self._told[key] = len(rounds)
        step = steps[record.steps_done] if record.steps_done < len(steps) else None
        if step is None:
            yield from self._once("Computing the statistics at the sites")
        elif isinstance(step, Phase) and step.strategy.reads_features:
            model = step.model
            yield from self._once(
                f"Computing the features of {model.name} at {model.size} px, once for each image. "
                "That takes most of the time."
            )

    def _once(self, line: str) -> Iterator[str]:
        if line not in self._said:
            self._said.add(line)
            yield line

    def _line(self, phase: Phase, each: RoundRecord, record: RunRecord) -> str:
        start, loss = f"{self._plan.arm_of(phase)}: {phase.title}", mean_loss(each.training.values())
        if phase.strategy.reads_features:
            # Neither the number of rounds is known, nor how many features are cached.
            told = "" if loss is None else f", loss {loss:.3f}"
            return f"{start}, {'solved' if phase.at_sites else f'round {each.number}'}{told}"
        absent = f", without {', '.join(each.absent)}" if each.absent else ""
        left = duration(_seconds_left(record, self._plan) or 0)
        return f"{start}, round {each.number}/{phase.fit.rounds}{absent}, loss {loss:.3f}, about {left} left"


def status(record: RunRecord, waiting: Waiting) -> dict[str, str]:
    """Where a study stands, for its lead. It has names of arms and sites, and no figure of patients."""
    plan, waited = plan_study(record.study), time.monotonic() - waiting.since
    told = {"step": "evaluation" if record.sites else "enrolment"}
    if record.sites and record.steps_done < len(plan.steps):
        step, phase = plan.steps[record.steps_done], plan.phase_at(record.steps_done)
        told = {"step": f"{record.steps_done + 1} of {len(plan.steps)}", "arm": plan.arm_of(step)}
        told["phase"] = phase.title + ", scoring" * (step is not phase)
        if waiting.round:
            told["round"] = f"{waiting.round} of at most {phase.fit.rounds}"
        left = _seconds_left(record, plan)
        told["time left"] = f"about {duration(left)}" if left else "not known yet"
    sites = ", ".join(sorted(waiting.sites.copy()))
    return told | {"waiting for": f"{sites} ({waiting.task}, {duration(waited)})" if sites else "the server"}


def _seconds_left(record: RunRecord, plan: Plan) -> float | None:
    """At the pace of the same network so far, or else at the run's pace for as many pixels."""
    study, sites = record.study, record.sites
    done = {key: progress.rounds for key, progress in record.phases.items() if progress.rounds}
    # The record knows the size of a public set only from its rounds.
    public = {
        fit.public.name: part.images
        for key, rounds in done.items()
        if isinstance(fit := plan.phases[key].fit, PretrainSettings)
        and fit.public
        and plan.phases[key].kind == "public"
        for part in rounds[0].training.values()
    }
    releasing = [site for site in study.sites if sites[site].releases_models]
    work = Workload(study, {site: each.folds for site, each in sites.items()}, releasing, public)
    taken = [
        (_network(phase), sum(each.seconds for each in done[key]), pixels)
        for key, phase in plan.phases.items()
        if key in done and (pixels := work.seconds(phase, _in_pixels(phase), len(done[key])))
    ]
    if not taken:
        return None
    left = 0.0
    for position in range(record.steps_done, len(plan.steps)):
        phase = plan.phase_at(position)
        alike = [each for each in taken if each[0] == _network(phase)] or taken
        pace = sum(each[1] for each in alike) / sum(each[2] for each in alike)
        rounds = phase.fit.rounds - len(done.get(phase.key, ()))
        left += work.seconds(plan.steps[position], _in_pixels(phase), rounds) * pace
    return left


def _in_pixels(phase: Phase) -> Pace:
    """Scoring is the forward pass alone, about a third of a training step."""
    return Pace(phase.model.size**2, phase.model.size**2 / 3)


def _network(phase: Phase) -> object:
    return phase.model.name, phase.model.trainable, phase.method


def duration(seconds: float) -> str:
    minutes = round(seconds / 60)
    if seconds < 90:
        return f"{seconds:.0f} s"
    return f"{minutes} min" if minutes < 90 else f"{minutes // 60} h {minutes % 60} min"
