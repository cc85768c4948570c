"""The answer for each hospital: did joining help, by how much, and how sure is that?"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from math import hypot
from typing import Literal

from ocufed.evaluation.comparisons import Comparison, is_federated
from ocufed.evaluation.estimates import Estimate, Note
from ocufed.evaluation.models import Model
from ocufed.methods.given import Source
from ocufed.report.choice import best, choose
from ocufed.report.model_files import ModelFile, model_file
from ocufed.report.run import FinishedRun
from ocufed.report.set_aside import about_given, why_untested
from ocufed.report.wording import (
    DECISIONS,
    NOTES,
    counted,
    decisions,
    interval,
    listed,
    number,
    p_value,
    percent,
    quoted,
    signed,
    title_at,
)

Verdict = Literal["better", "worse", "mixed", "unsettled", "unknown"]

_HEADINGS = {
    "better": "Joining helped",
    "worse": "Training alone did better",
    "mixed": "It depends on the method",
    "unsettled": "Not settled by these data",
    "unknown": "This run cannot tell",
}
# An interval of the difference in AUC that stays this near to 0 leaves little to be settled.
_SLIGHT = 0.02
# A difference of this size in the decisions counts even where it may be chance.
_LARGE = 0.1
_MOST_NAMED = 3


@dataclass(frozen=True)
class Answer:
    """The content of one site's card at the top of the report."""

    site: str
    external: bool
    verdict: Verdict
    heading: str
    sentences: list[str]
    model: Model | None
    """The model on the card. It also stands for the site wherever the report shows only one."""
    figures: list[tuple[str, list[str]]]
    """The rows of the card's table: a title, the model's value, and that of training alone if compared."""
    comparison: Comparison | None = None
    warnings: list[str] = field(default_factory=list)
    file: tuple[str, ModelFile] | None = None
    """Which of the two compared models the site would use, and its file."""
    other_models: list[str] = field(default_factory=list)
    """Sentences on models that are not on the card. They stand below the cards."""

    @property
    def has_card(self) -> bool:
        """Whether it has figures to show. Otherwise its reason takes one line."""
        return bool(self.figures)

    @property
    def gain(self) -> tuple[str, str] | None:
        """The difference in AUC for the card's large type, and the words that follow it."""
        if not self.comparison or (difference := self.comparison.difference) is None:
            return None
        if not round(difference, 3):
            return "0.000", "difference in AUC"
        return signed(difference), f"{'gain' if difference > 0 else 'change'} in AUC"

    @property
    def span(self) -> tuple[float, float, float] | None:
        """The low end of the corrected interval, the difference in AUC, and the high end."""
        if not (self.comparison and (test := self.comparison.test)):
            return None
        return test.corrected_interval[0], test.difference, test.corrected_interval[1]

    @property
    def certainty(self) -> str:
        """The sentence that gives the interval and p of the difference, or "" without a test."""
        if not (self.comparison and (test := self.comparison.test)):
            return ""
        text = (
            f"95% interval {interval(*test.corrected_interval, signed)}, p {p_value(test.corrected_p, '= ')}"
        )
        if test.family > 1:
            text += f", both adjusted because {test.family} pairs of models were compared here"
        return f"{text}."


@dataclass(frozen=True)
class Questions:
    """The cards that answer for each site, about one finding."""

    asked: list[tuple[str, str, list[Answer]]]
    """Each question, the start of its cards' anchors, and its answers."""
    several_joined: bool
    """Whether more than one joined model was compared with training alone."""
    scale: tuple[float, float]
    """Where the axis of the differences in AUC starts, and its length."""


def questions_of(run: FinishedRun) -> Questions:
    """Return whether joining helped at each site, and whether each given model works there."""
    answers = [joining(run, site) for site in run.study.all_sites if run.study.trained_arms]
    given = [answer for site in run.study.all_sites for answer in validations(run, site)]
    asked = [
        ("Did joining help?", "site", answers),
        ("Does it work here?", "given" if answers else "site", given),
    ]
    ends = [0.0, *(end for answer in answers for end in answer.span or ())]
    return Questions(
        # Without a recommendation, the model that was given is the one that the reader asks about.
        [each for each in (asked if _recommended(run) else reversed(asked)) if each[2]],
        len({pair.model for pairs in run.comparisons.values() for pair in pairs if pair.joining}) > 1,
        (min(ends), max(max(ends) - min(ends), 1e-9)),
    )


def about_auc(run: FinishedRun) -> str:
    """Return the sentence that tells a reader what an AUC is."""
    chance = "the model scores a case higher than a photograph without the condition"
    if not run.classes.positive:
        chance = "a photograph of a class scores higher for it than one of another, averaged over the classes"
    return f"AUC is the chance that {chance}: 0.5 is guessing, and 1 is perfect."


def about_decisions(run: FinishedRun) -> str:
    """Return the sentence that tells a reader what sensitivity and specificity are, if the task has them."""
    if not run.classes.positive:
        return ""
    return (
        "Sensitivity is the share of those with the condition that the model finds, and specificity the "
        "share of the others that it clears."
    )


def answer_for(run: FinishedRun, site: str) -> Answer:
    """Return the site's main answer: whether joining helped, or else whether the given model works."""
    if run.study.trained_arms and run.study.primary_arm not in run.study.given_arms:
        return joining(run, site)
    return max(validations(run, site), key=lambda each: bool(each.model and _is_primary(run, each.model)))


def _is_primary(run: FinishedRun, model: Model) -> bool:
    return model.arm == run.study.primary_arm


def validations(run: FinishedRun, site: str) -> list[Answer]:
    """Return an answer for each given model, on whether it works at this site."""
    answers = []
    if run.study.given_arms and not run.tested_at(site):
        return [_without_comparison(run, site, {})]
    for model in (each for each in run.models if each.arm in run.study.given_arms):
        source, metrics = run.study.arms[model.arm].source, run.tested_at(site)[model].pooled.metrics
        assert source
        verdict, heading = _does_it_work(source, metrics)
        threshold = f", at its own threshold of {source.threshold:.3g}" if run.classes.positive else ""
        sentences = [f"The figures are those of {_quoted(model, site)}{threshold}, with 95% intervals."]
        if verdict in ("worse", "mixed") and source.target and not source.onnx:
            sentences.append("To set the threshold on this site's patients, run ocufed adapt.")
        warnings = [about_note("The AUC", note)] if (note := metrics["auc"].note) else []
        if run.record.lineages is None and site in source.trained_at:
            verdict, heading = "unknown", "No independent test: this site trained the model"
            warnings.append("Its test patients may have been training patients, which flatters the figures.")
        else:
            sentences.append(about_given(run, site, model.arm))
        warnings += _left_out(run, site)
        figures, external = _figures(run, site, [model]), site in run.study.external
        figures += _by_patient(run, metrics) if source.by_patient else []
        answers.append(Answer(site, external, verdict, heading, sentences, model, figures, None, warnings))
    return answers


def _by_patient(run: FinishedRun, metrics: Mapping[str, Estimate]) -> list[tuple[str, list[str]]]:
    """Return the card's rows by patient, by which a threshold that aimed at patients is judged."""
    found = {name: metrics.get(f"patient_{name}", Estimate()) for name in decisions(run.study)}
    return [
        (f"{DECISIONS[name][0]}, by patient", [_written(name, each, with_interval=True)])
        for name, each in found.items()
        if each.value is not None
    ]


def _left_out(run: FinishedRun, site: str) -> list[str]:
    count, of = run.ungradable(site)
    whose = "Over all findings, the figures" if run.has_several_findings else "The figures"
    return [f"{whose} leave out {count:,} of {of:,} photographs as ungradable."] if count else []


def _does_it_work(source: Source, metrics: Mapping[str, Estimate]) -> tuple[Verdict, str]:
    """Return the verdict and the heading for a given model, judged against its own target."""
    auc, rule, target = metrics["auc"], source.operating_point, source.target
    if auc.low is None:
        return "unknown", _HEADINGS["unknown"]
    if auc.high is not None and auc.high < 0.5:
        return "worse", "Worse than guessing: check the order of its classes"
    if auc.low <= 0.5:
        return "unsettled", "Not shown to be better than guessing"
    unit = (
        "patient_"
        if source.by_patient and metrics.get(f"patient_{rule}", Estimate()).value is not None
        else ""
    )
    aimed = metrics.get(unit + rule, Estimate())
    if not target or aimed.low is None or aimed.high is None:
        return "unsettled", "Better than guessing; it names no target to meet"
    aim = f"its target of {target * 100:g}% {rule}{' by patient' if unit else ''}"
    other = "specificity" if rule == "sensitivity" else "sensitivity"
    # A patient is found if any of their images is, so a sensitivity by image can still show that it is met.
    if source.by_patient and not unit and not (rule == "sensitivity" and aimed.low >= target):
        return "unsettled", f"Better than guessing; {aim} is by patient, and those figures are withheld"
    if aimed.high < target:
        return "worse", f"It misses {aim}"
    if aimed.low < target:
        return "unsettled", f"Better than guessing; it may or may not meet {aim}"
    if (metrics[unit + other].high or 0) < target:
        return "mixed", f"It passes {aim}, at a cost in {DECISIONS[other][1]}"
    return "better", f"It meets {aim}"


def joining(run: FinishedRun, site: str) -> Answer:
    """Return the site's answer on whether a federated model did better than training alone."""
    external = site in run.study.external
    aucs = {
        model: value
        for model, figures in run.tested_at(site).items()
        if (value := figures.pooled.metrics["auc"].value) is not None
    }
    by_model: dict[Model, list[Comparison]] = {}
    for comparison in run.comparisons[site]:
        if comparison.joining and comparison.difference is not None:
            by_model.setdefault(comparison.model, []).append(comparison)
    if not by_model or len(run.study.sites) == 1:
        return _without_comparison(run, site, aucs)

    # At an external site, a federated model has the local model of every training site to beat.
    better = [model for model, found in by_model.items() if all(_sign(each) > 0 for each in found)]
    worse = [model for model, found in by_model.items() if any(_sign(each) < 0 for each in found)]
    recommended = next((each for each in _recommended(run) if each in by_model), None)
    candidates = better or [each for each in by_model if each not in worse] or list(by_model)
    model = _best(run, site, candidates)
    if recommended and recommended in candidates and not _outdoes(run, site, model, recommended):
        model = recommended
    shown = max(by_model[model], key=lambda each: (model in better or _sign(each) <= 0, aucs[each.baseline]))
    verdict: Verdict = "unsettled"
    if better:
        verdict = "mixed" if worse else "better"
    elif len(worse) == len(by_model):
        verdict = "worse"
        shown = min(by_model[model], key=lambda each: (_sign(each), -aucs[each.baseline]))

    alone = f"the model of {shown.baseline.owner}" if external else "this site's own model"
    if len({each.arm for each in run.models if each.owner}) > 1:
        alone += f" ({shown.baseline.arm})"
    sentences = [f"Joined: {_quoted(model, site)}. Alone: {alone}."]
    if model.kind == "personalized":
        sentences.append("“Personalized” means tuned further on this site's own patients.")
    if recommended and recommended != model:
        sentences.append(
            f"This is not the model recommended above, {_quoted(recommended, site)}. Against training alone "
            "it does better than that one here, so this site may prefer it."
        )
    if shown.test and not shown.note and not _sign(shown):
        widest = max(map(abs, shown.test.corrected_interval))
        if widest < _SLIGHT:
            sentences.append("Joined and alone have almost the same AUC.")
    changes = _changes(run, shown)
    gains = [each for each in changes if each.is_clear and not each.is_fall]
    # Whoever reads of a gain at the threshold must also read what it cost.
    falls = [each for each in changes if each.is_fall and (gains or each.is_clear or each.is_large)]
    sentences += [each.sentence for each in gains]
    if len(by_model) > 1:
        kind = "models of the primary arm" if _is_primary(run, model) else "joined models"
        rival = "every site's model tested here" if external else "training alone"
        if len(by_model) <= _MOST_NAMED:
            kind += f" ({listed(_quoted(each, site) for each in by_model)})"
        sentences.append(
            f"Of {len(by_model)} {kind}, {len(better) or 'none'} clearly beat {rival} in AUC, "
            f"and {len(worse) or 'none'} had a clearly lower AUC."
        )
    costs = [f"more {each.errors}" for each in falls if each.is_clear]
    heading = _heading(run, shown, verdict, costs)
    if verdict == "better" and recommended and recommended not in better:
        heading += " (not with the recommended model)"
    used, which = (
        (shown.baseline, "the model trained alone") if verdict == "worse" else (model, "the joined model")
    )
    if used.owner and run.has_several_findings:
        which += f" (it knows only the findings that {used.owner} labels)"
    file = model_file(run, used, site)
    return Answer(
        site,
        external,
        "mixed" if costs and verdict != "worse" else verdict,
        heading,
        sentences,
        model,
        _figures(run, site, [model, shown.baseline]),
        shown,
        [*(each.sentence for each in falls), *_warnings(run, shown)],
        (which, file) if file else None,
        list(_other_models(run, shown, by_model, aucs)),
    )


def clear_costs(run: FinishedRun, model: Model) -> Iterator[str]:
    """Yield sentences on the sites where the model clearly makes more errors of some kind than their own."""
    costly = {}
    for site in run.study.sites:
        for pair in (each for each in run.comparisons[site] if each.joining and each.model == model):
            if any(each.is_clear and each.is_fall for each in _changes(run, pair)):
                costly[site] = _changes(run, pair)
    if len(costly) > _MOST_NAMED:
        yield f"At {listed(costly)}, it makes more errors of some kind than the hospital's own model."
    elif costly:
        trades = "; ".join(f"at {site}, {listed(map(str, changes))}" for site, changes in costly.items())
        yield f"In place of each hospital's own model, and counting photographs: {trades}."


def _best(run: FinishedRun, site: str, models: list[Model]) -> Model:
    """Return the model that did best at the site."""

    return best(run, models, lambda each, name: run.tested_at(site)[each].pooled.metrics[name].value or 0.0)


def _recommended(run: FinishedRun) -> list[Model]:
    return choice.models if (choice := choose(run)) else []


def _outdoes(run: FinishedRun, site: str, model: Model, other: Model) -> bool:
    """Return whether the model has a clearly higher AUC than the other, or far better decisions."""
    ours, theirs = (run.tested_at(site)[each].pooled.metrics for each in (model, other))
    lead = sum((ours[name].value or 0) - (theirs[name].value or 0) for name in decisions(run.study))
    signs = {(pair.model, pair.baseline): _sign(pair) for pair in run.comparisons[site]}
    return lead >= _LARGE or signs.get((model, other), -signs.get((other, model), 0)) > 0


def _other_models(
    run: FinishedRun, shown: Comparison, by_model: dict[Model, list[Comparison]], aucs: dict[Model, float]
) -> Iterator[str]:
    """Yield what a reader of the card should know of the site's models that are not on it."""
    site = shown.site
    best_alone = max((each for each in aucs if each.kind == "local"), key=aucs.__getitem__)
    if best_alone.arm != shown.baseline.arm and aucs[best_alone] > aucs[shown.model]:
        yield (
            f"At {site}, {_quoted(best_alone, site)} was trained alone in another way, and reached a higher "
            f"AUC: {number(aucs[best_alone])}."
        )
    for model, found in by_model.items():
        for change in _changes(run, max(found, key=lambda pair: aucs[pair.baseline])):
            if model != shown.model and change.is_clear and change.is_fall:
                yield (
                    f"At {site}, {_quoted(model, site)} clearly gives more {change.errors} than training "
                    f"alone: {change}."
                )


def _heading(run: FinishedRun, shown: Comparison, verdict: Verdict, costs: list[str]) -> str:
    heading = _HEADINGS[verdict]
    if shown.site in run.study.external:
        rivals = "the sites compared" if _kept_back(run) else "every single site"
        heading = {"better": f"Federation beat {rivals}", "worse": "A single site did better"}.get(
            verdict, heading
        )
    if costs and verdict in ("better", "unsettled"):
        heading = (
            f"{'Higher AUC, but' if verdict == 'better' else 'No clear gain in AUC, and'} {listed(costs)}"
        )
    return f"{heading}, on weak evidence" if shown.note and verdict != "unsettled" else heading


def _kept_back(run: FinishedRun) -> list[str]:
    """Return the training sites whose local models were not released for others to test."""
    releasing = [
        site for site in run.record.remaining(run.study.sites) if run.record.sites[site].releases_models
    ]
    return [site for site in run.study.sites if site not in releasing]


def _written(metric: str, found: Estimate, with_interval: bool) -> str:
    if found.value is None:
        return NOTES[found.note].partition(":")[0] if found.note else ""
    write = number if metric == "auc" else percent
    if with_interval and found.low is not None and found.high is not None:
        return f"{write(found.value)} ({interval(found.low, found.high, write)})"
    return write(found.value)


def _figures(run: FinishedRun, site: str, models: list[Model]) -> list[tuple[str, list[str]]]:
    # A comparison has the interval of its difference.
    alone = len(models) == 1
    titles = {"auc": "AUC"} | {metric: DECISIONS[metric][0] for metric in decisions(run.study)}
    metrics = [run.tested_at(site)[model].pooled.metrics for model in models]
    return [
        (title, [_written(name, each[name], alone) for each in metrics]) for name, title in titles.items()
    ]


@dataclass(frozen=True)
class _Change:
    """How a figure at the threshold differs between the model trained alone and the joined one."""

    metric: str
    alone: float
    joined: float
    is_clear: bool

    @property
    def is_fall(self) -> bool:
        return self.joined < self.alone

    @property
    def is_large(self) -> bool:
        return abs(self.joined - self.alone) >= _LARGE

    @property
    def errors(self) -> str:
        return DECISIONS[self.metric][1]

    def __str__(self) -> str:
        verb = "falls" if self.is_fall else "rises"
        return f"{self.metric} {verb} from {percent(self.alone)} to {percent(self.joined)}"

    @property
    def sentence(self) -> str:
        errors = f"{'more' if self.is_fall else 'fewer'} {self.errors}"
        if self.is_clear:
            return f"In use, joining clearly gives {errors}: {self}."
        return f"In use, joining may give {errors}: {self}, though that could be chance."


def _changes(run: FinishedRun, pair: Comparison) -> list[_Change]:
    """Return each figure at the threshold in which the model visibly differs from the baseline.

    Newcombe's (1998) interval decides which are clear. It takes the two for independent, so it is cautious
    where both models err on the same patients.
    """
    tested, changes = run.tested_at(pair.site), []
    for metric in decisions(run.study):
        new, old = (tested[model].pooled.metrics[metric] for model in (pair.model, pair.baseline))
        if new.value is None or old.value is None or percent(new.value) == percent(old.value):
            continue
        lower, higher = (new, old) if new.value < old.value else (old, new)
        least, most = sorted([new.value, old.value])
        is_clear = (
            lower.high is not None
            and higher.low is not None
            and most - least > hypot(lower.high - least, most - higher.low)
        )
        changes.append(_Change(metric, old.value, new.value, is_clear))
    return changes


def _sign(comparison: Comparison) -> int:
    """Return 1 if the model is clearly better than the baseline, -1 if clearly worse, and otherwise 0."""
    low, high = comparison.test.corrected_interval if comparison.test else (0.0, 0.0)
    return int(low > 0) - int(high < 0)


def _quoted(model: Model, site: str) -> str:
    return quoted(title_at(model, site))


def about_note(subject: str, note: Note) -> str:
    """Return a sentence that says why the subject, a figure, is empty or has a doubtful interval."""
    text = NOTES[note]
    if text.startswith("unreliable"):
        return f"{subject} has an {text}."
    if text.startswith("no interval"):
        return f"{subject} has {text}."
    return f"{subject} is {text}."


def _warnings(run: FinishedRun, shown: Comparison) -> list[str]:
    warnings = []
    if shown.note:
        warnings.append(about_note("The difference in AUC", shown.note))
    differences = run.start_differences(shown.model.arm, shown.baseline.arm)
    joint, alone = (run.study.arms[model.arm].last_method for model in (shown.model, shown.baseline))
    if joint.reads_features != alone.reads_features:
        differences.append("method (one is an exact head, and the other was trained in steps)")
    if differences:
        warnings.append(
            f"The two models also differ in {listed(differences)}, so the difference in AUC may not come "
            "from joining."
        )
    if shown.site in run.study.external and (kept := _kept_back(run)):
        warnings.append(f"No model of {listed(kept, 'or')} was released, so none was compared.")
    stages = [run.record.stages[key] for key, arms in run.plan.arms.items() if shown.model.arm in arms]
    if missed := sum(shown.site in each.absent for stage in stages for each in stage.rounds):
        warnings.append(f"This site missed {counted(missed, 'round')} of the joint training.")
    return warnings


def _without_comparison(run: FinishedRun, site: str, aucs: dict[Model, float]) -> Answer:
    """Return the answer for a site where nothing can be compared, with the reason why."""
    study, tested = run.study, run.tested_at(site)
    recommended = [model for model in _recommended(run) if model in tested]
    # At an external site of a study without a joint model, several sites' own are recommended.
    model = _best(run, site, recommended or list(tested)) if tested else None
    if site in run.record.missing:
        sentences = ["This site stopped answering, so it has no figures."]
    elif untested := why_untested(run, site):
        sentences = [untested]
    elif model is None:
        sentences = ["No model was tested there: local models stayed at their own sites."]
    elif not aucs:
        note = tested[model].pooled.metrics["auc"].note
        sentences = [about_note("The AUC", note) if note else "There is no AUC."]
    elif len(study.sites) == 1 and run.has_several_findings:
        sentences = [f"Of the training sites, only {study.sites[0]} labels this finding."]
    elif len(study.sites) == 1:
        sentences = ["The study has one training site, so nobody joined."]
    elif not any(is_federated(study, each) for each in run.models):
        sentences = ["The hospitals trained no model together: the study has no federated arm."]
    elif not any(each.owner for each in run.models):
        sentences = ["No hospital trained a model alone, so there is nothing to compare with."]
    else:
        sentences = [
            "The training hospitals' own models stayed with them, so the joined model could not be compared "
            "with a model trained alone."
        ]
    return Answer(site, site in study.external, "unknown", _HEADINGS["unknown"], sentences, model, [])
