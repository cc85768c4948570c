"""The abstract: the study's aim, design, main figures and limits, in a few sentences."""

from collections.abc import Iterator

from ocufed.evaluation.final import SiteEstimate
from ocufed.report.answers import Answer, joining
from ocufed.report.cautions import cautions
from ocufed.report.choice import choose
from ocufed.report.findings.abstract import abstract_limits, abstract_results
from ocufed.report.recommendation import figure_of, missed_targets, recommendations, unit_of
from ocufed.report.run import ALL_SITES, FinishedRun, Run, RunOfFindings
from ocufed.report.sections import Paragraph, Section
from ocufed.report.sections.cohort import analysed_at
from ocufed.report.shortcuts import shortcut_warnings
from ocufed.report.update import update_answer
from ocufed.report.wording import (
    counted,
    decisions,
    in_words,
    interval,
    listed,
    model_title,
    quoted,
    signed,
)

_SHOWN_DIGITS = 12


def abstract_section(run: Run) -> Section:
    """Return the abstract's paragraphs."""
    parts = {"Aim.": _aim, "Methods.": _methods, "Results.": _results, "Limits.": _limits}
    return Section("abstract", "Abstract", [Paragraph(" ".join(write(run)), k) for k, write in parts.items()])


def _aim(run: Run) -> Iterator[str]:
    verb = "train and test models" if run.study.trained_arms else "test a finished model"
    yield f"To {verb} for {run.task_title}."


def _methods(run: Run) -> Iterator[str]:
    study = run.study
    if study.trained_arms:
        scopes = {arm.scope for arm in study.trained_arms.values()}
        ways = {
            "federated": "by federated learning",
            "local": "at each site alone",
            "pooled": "on pooled images",
        }
        how = listed(words for scope, words in ways.items() if scope in scopes)
        folds = study.evaluation.folds
        test = f"by {folds}-fold cross-validation" if folds > 1 else "on held-out patients"
        yield f"At {_sites(run, study.sites)}, models were trained {how}, and assessed {test}."
        if study.external:
            yield f"They were also tested at {_sites(run, study.external, 'external site')}."
    for name, arm in study.given_arms.items():
        assert arm.source
        yield (
            f"The given model {quoted(name)} (SHA-256 {arm.source.sha256[:_SHOWN_DIGITS]}) was tested "
            f"unchanged at {_sites(run, study.all_sites)}."
        )
    if study.privacy.epsilon:
        yield (
            "To protect patients, the sites added random noise to all that they sent (differential privacy, "
            f"with epsilon {study.privacy.epsilon:g}; a smaller epsilon protects more)."
        )
    if run.record.simulated and study.trained_arms:
        yield "The sites' data were all processed on one machine, as if at separate hospitals."


def _sites(run: Run, names: tuple[str, ...], noun: str = "site") -> str:
    """Return words such as "2 sites with 210 patients", without a size that any of the sites withheld."""
    text = counted(len(names), noun)
    if run.has_several_findings:
        count = sum(analysed_at(run.record.sites[name]) for name in names)
        return f"{text} with {counted(count, 'photograph')} labelled for some finding" if count else text
    sizes = [cohort.size for name in names if (cohort := run.parts[0].evaluation.sites[name].cohort)]
    if len(sizes) < len(names):
        return text
    images = counted(sum(size.images for size in sizes), "photograph")
    patients = [size.patients for size in sizes if size.patients is not None]
    if len(patients) < len(names) or run.without_ids(names):
        return f"{text} with {images}"
    return f"{text} with {images} of {counted(sum(patients), 'patient')}"


def _results(run: Run) -> Iterator[str]:
    return abstract_results(run) if isinstance(run, RunOfFindings) else _one_finding(run.parts[0])


def _one_finding(run: FinishedRun) -> Iterator[str]:
    if update := update_answer(run):
        yield f"{update.question} {update.heading}. {update.sentences[0]}"
    for each in recommendations(run):
        at_home = [row for row in each.shipped.sites if not row.external]
        rows = [row for row in each.shipped.sites if row.external] + at_home[:1]
        name = quoted(model_title(each.model))
        yield from (_figures(run, name, row) for row in rows)
        yield from (text.partition(". ")[0] + "." for text in missed_targets(run, each.shipped))
    for model in (each for each in run.models if each.arm in run.study.given_arms and not update):
        for row in run.shipped(model, run.study.all_sites[0]).sites:
            if row.site != ALL_SITES:
                yield _figures(run, quoted(model.arm), row)
    answers = [joining(run, site) for site in run.study.all_sites if run.study.trained_arms]
    compared = [answer for answer in answers if answer.comparison]
    for model in dict.fromkeys(answer.model for answer in compared if answer.model):
        gains = listed(_gain(answer) for answer in compared if answer.model == model)
        name = quoted(model_title(model))
        if model.kind == "personalized":
            name = f"another model, tuned to each site ({name}),"
        yield f"Against training alone, {name} changed the AUC by {gains}."
    if not any(run.tested_at(site) for site in run.study.all_sites):
        yield "Nobody could be tested."


def _figures(run: FinishedRun, name: str, row: SiteEstimate) -> str:
    where = "Over the training sites" if row.site == ALL_SITES else f"At {row.site}"
    where += " (external)" if row.external and run.study.trained_arms else ""
    parts = [f"an AUC of {text}"] if (text := in_words(figure_of(run, row, "auc"), "auc")) else []
    if rates := [
        f"{'an' if metric == 'accuracy' else 'a'} {metric} of {text}"
        for metric in decisions(run.study)
        if (text := in_words(figure_of(run, row, metric), metric))
    ]:
        parts += [*rates[:-1], f"{rates[-1]}, {unit_of(run, row).counting}"]
    if not parts:
        return f"{where}, the figures of {name} are withheld or undefined."
    return f"{where}, {name} {'had' if row.how == 'tested' else 'is estimated to have'} {listed(parts)}."


def _gain(answer: Answer) -> str:
    assert answer.comparison and answer.comparison.difference is not None
    ends = f" ({interval(answer.span[0], answer.span[2], signed)})" if answer.span else ""
    return f"{signed(answer.comparison.difference)}{ends} at {answer.site}"


def _limits(run: Run) -> Iterator[str]:
    if run.study.data_note:
        yield run.study.data_note
    yield from (alarms := list(run.of_each(shortcut_warnings)))
    if isinstance(run, RunOfFindings):
        yield from abstract_limits(run)
    if (choice := choose(run)) and choice.flattered:
        yield "The model was picked by its figures at the training sites, which flatters those."
    if run.study.trained_arms:
        if not run.study.external:
            yield "No external site tested the models."
        yield "Training again could give other figures, and the intervals do not allow for that."
    else:
        yield "The figures need not hold at other hospitals, or with other cameras."
    if set(cautions(run)) - set(alarms):
        yield "Further cautions stand at the top of the report."
