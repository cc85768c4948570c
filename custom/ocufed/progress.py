"""A running study in words: lines for the terminal, and its status for the console."""

import time
from collections.abc import Iterator

from ocufed.server.run import Waiting
from ocufed.stored.runs import RoundRecord, RunRecord
from ocufed.study.plan import Plan, Stage
from ocufed.study.workload import Pace, Workload
from ocufed.updates.weighting import mean_loss

_HEAD_ROUNDS_A_LINE = 10


class ProgressLines:
    """Turns each new state of a run's record into lines for what is new in it."""

    def __init__(self, earlier: RunRecord | None) -> None:
        """`earlier` is the record of a run that is resumed, whose rounds are not told again."""
        stages = earlier.stages.items() if earlier else ()
        self._told = {earlier.plan.stages[key]: len(each.rounds) for key, each in stages} if earlier else {}
        self._said: set[str] = set()

    def of(self, record: RunRecord) -> Iterator[str]:
        """Yield a line for each round that is new in the record. A head gets one for every tenth round."""
        steps = record.plan.steps
        for key, stage in record.plan.stages.items():
            rounds = record.stages[key].rounds if key in record.stages else []
            for each in rounds[self._told.get(stage, 0) :]:
                if not stage.method.reads_features or each.number % _HEAD_ROUNDS_A_LINE == 1:
                    yield self._line(stage, each, record)
            self._told[stage] = len(rounds)
        step = steps[record.steps_done] if record.steps_done < len(steps) else None
        if step is None:
            yield from self._once("Computing the statistics at the sites")
        elif isinstance(step, Stage) and step.method.reads_features:
            model = step.model
            yield from self._once(
                f"Computing the features of {model.name} at {model.size} px, once for each image. "
                "That takes most of the time."
            )

    def _once(self, line: str) -> Iterator[str]:
        if line not in self._said:
            self._said.add(line)
            yield line

    def _line(self, stage: Stage, each: RoundRecord, record: RunRecord) -> str:
        start, loss = f"{record.plan.arm_of(stage)}: {stage.title}", mean_loss(each.training.values())
        told = "" if loss is None else f", loss {loss:.3f}"
        if stage.method.reads_features:
            # Neither the number of rounds is known, nor how many features are cached.
            return f"{start}, {'solved' if stage.at_sites else f'round {each.number}'}{told}"
        absent = f", without {', '.join(each.absent)}" if each.absent else ""
        left = duration(_seconds_left(record, record.plan) or 0)
        return f"{start}, round {each.number}/{stage.fit.rounds}{absent}{told}, about {left} left"


def status(record: RunRecord, waiting: Waiting) -> dict[str, str]:
    """Return where a study stands, for its lead: names of arms and sites, and no figure of patients."""
    plan, waited = record.plan, time.monotonic() - waiting.since
    told = {"step": "evaluation" if record.sites else "enrolment"}
    if record.sites and record.steps_done < len(plan.steps):
        step, stage = plan.steps[record.steps_done], plan.stage_at(record.steps_done)
        told = {"step": f"{record.steps_done + 1} of {len(plan.steps)}", "arm": plan.arm_of(step)}
        told["stage"] = stage.title if step is stage else f"{stage.title}, scoring"
        if waiting.round:
            told["round"] = f"{waiting.round} of at most {stage.fit.rounds}"
        left = _seconds_left(record, plan)
        told["time left"] = f"about {duration(left)}" if left else "not known yet"
    sites = ", ".join(sorted(waiting.sites.copy()))
    return told | {"waiting for": f"{sites} ({waiting.task}, {duration(waited)})" if sites else "the server"}


def _seconds_left(record: RunRecord, plan: Plan) -> float | None:
    """Return the time left, at each network's pace so far, or else at the run's pace for as many pixels."""
    study, sites = record.study, record.sites
    done = {key: progress.rounds for key, progress in record.stages.items() if progress.rounds}
    # The record knows the size of a public set only from its rounds.
    public = {
        public_set.name: part.images
        for key, rounds in done.items()
        if (public_set := plan.stages[key].public_set)
        for part in rounds[0].training.values()
    }
    releasing = [site for site in study.sites if sites[site].releases_models]
    work = Workload(study, {site: each.folds for site, each in sites.items()}, releasing, public)
    taken = [
        (_network(stage), sum(each.seconds for each in done[key]), pixels)
        for key, stage in plan.stages.items()
        if key in done and (pixels := work.seconds(stage, _in_pixels(stage), len(done[key])))
    ]
    if not taken:
        return None
    left = 0.0
    for position in range(record.steps_done, len(plan.steps)):
        stage = plan.stage_at(position)
        alike = [each for each in taken if each[0] == _network(stage)] or taken
        pace = sum(each[1] for each in alike) / sum(each[2] for each in alike)
        rounds = stage.fit.rounds - len(done.get(stage.key, ()))
        left += work.seconds(plan.steps[position], _in_pixels(stage), rounds) * pace
    return left


def _in_pixels(stage: Stage) -> Pace:
    """Return an image's work in pixels. Scoring is the forward pass alone, about a third of a step."""
    return Pace(stage.model.size**2, stage.model.size**2 / 3)


def _network(stage: Stage) -> object:
    return stage.model.name, stage.model.trainable, stage.objective, stage.tuning


def duration(seconds: float) -> str:
    minutes = round(seconds / 60)
    if seconds < 90:
        return f"{seconds:.0f} s"
    return f"{minutes} min" if minutes < 90 else f"{minutes // 60} h {minutes % 60} min"
