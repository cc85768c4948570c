"""The curves by round."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from statistics import fmean

from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from ocufed.evaluation.models import Model
from ocufed.methods import ROUND_SETTINGS
from ocufed.report.figure import Figure, Panel, Strip
from ocufed.report.run import Run
from ocufed.report.sections import Block, Paragraph, Section
from ocufed.report.styles import Style, arm_groups, style_of
from ocufed.report.table import Entry, Row, Table, plain, whole
from ocufed.report.wording import listed, series_title
from ocufed.stored.runs import RoundRecord
from ocufed.study.plan import Stage
from ocufed.study.records import ALL_SITES, GLOBAL

# For one round, by site: its figure, and its number of images.
Measure = Callable[[RoundRecord], dict[str, tuple[float, int]]]
MEASURES: dict[str, Measure] = {
    "Training loss": lambda r: {site: (part.loss, part.images) for site, part in r.training.items()},
    "Validation loss": lambda r: {site: (part.loss, part.images) for site, part in r.validation.items()},
    "Validation accuracy": lambda r: {
        site: (part.correct / part.images, part.images)
        for site, part in r.validation.items()
        if part.correct is not None
    },
}
_OVER_FINDINGS = (
    " The loss is the sum over the findings, and an image counts as right only if every finding that it has "
    "a label of is right. So these curves say nothing of any one finding."
)
_STAGES = {
    "public": ("rounds-public", "Pretraining on the public set, by epoch", "Epoch"),
    "pretrain": ("rounds-pretraining", "Pretraining by round", "Round"),
    "train": ("rounds", "Training by round", "Round"),
    "finetune": ("rounds-finetuning", "Fine-tuning by round", "Round"),
    "personalize": ("rounds-personalization", "Personalization by epoch", "Epoch"),
}


def rounds_section(run: Run) -> Section:
    """Return a figure of losses and accuracy for each kind of stage, and a table of every round."""
    legend = "Means over the sites, weighted by their numbers of images."
    histories = [record.rounds for _, record in run.stages_of_folds]
    if any(
        set(each.training) != set(rounds[0].training) or each.absent
        for rounds in histories
        for each in rounds
    ):
        legend += (
            " A site that was absent or had stopped counts with its last figure, or with its first if it had "
            "given none yet, so that every round covers the same sites."
        )
    if any(ALL_SITES in each.training for rounds in histories for each in rounds):
        legend += " They were summed under masks, so no single site's figure is known."
    if run.study.evaluation.folds > 1 or any(arm.model.ensemble > 1 for arm in run.study.arms.values()):
        legend += " Folds and members of an ensemble are averaged for as long as they trained."
    told = [stage for stage, record in run.stages_of_folds if any(each.training for each in record.rounds)]
    of_training = (
        " Accuracy is that of the most probable class. A site with too few validation patients reports "
        "nothing of them."
    )
    if any(stage.at_sites and stage.kind == "train" for stage in told):
        of_training += " A local arm validates each site's own model."
    if any(stage.method.reads_features and not stage.at_sites for stage in told):
        of_training += (
            " For a head on frozen features, each round is one trial of the solver, and an early trial may "
            "lie off the scale."
        )
    if any(stage.method.reads_features and stage.at_sites and stage.kind == "train" for stage in told):
        of_training += " A site solves its own head at once, which gives a single point."
    blocks: list[Block] = []
    for kind, (name, title, axis) in _STAGES.items():
        own = legend + of_training if kind == "train" else legend
        if run.has_several_findings and kind not in ("public", "pretrain"):
            own += _OVER_FINDINGS
        blocks.append(Figure(name, title, list(_strips(run, kind, axis)), own))
    if any(stage.at_sites and stage not in told for stage, _ in run.stages_of_folds):
        blocks.append(Paragraph("The sites kept the losses of their own models, which so have no curves."))
    return Section("rounds", "Curves by round", [*blocks, _table(run)])


def mean_curve(histories: Sequence[Sequence[RoundRecord]], measure: Measure) -> dict[int, float]:
    """Return a measure's mean in each round, by the round's number.

    Within a history, sites are weighted by their images. The histories that reached a round count equally.
    """
    values: dict[int, list[float]] = {}
    for history in histories:
        sent = {each.number: {s: part for s, part in measure(each).items() if part[1]} for each in history}
        latest = {site: part for parts in reversed(sent.values()) for site, part in parts.items()}
        for number in filter(sent.get, sent):
            latest |= sent[number]
            values.setdefault(number, []).append(fmean(*zip(*latest.values(), strict=True)))
    return {number: fmean(values[number]) for number in sorted(values)}


def _strips(run: Run, kind: str, axis: str) -> Iterator[Strip]:
    for arms in arm_groups(run.study):
        # The losses of two methods have different scales.
        by_method: dict[str, dict[Model, list[list[RoundRecord]]]] = {}
        for arm in arms:
            model = Model(arm, "personalized" if kind == "personalize" else "global")
            for stage, record in run.stages_of_folds:
                solved_at_once = stage.method.reads_features and kind == "personalize"
                if (
                    stage.kind == kind
                    and arm in run.plan.arms[stage.key]
                    and not (solved_at_once or stage.without)
                ):
                    histories = by_method.setdefault(stage.objective, {}).setdefault(model, [])
                    histories.append(record.rounds)
        for of_models in by_method.values():
            if (strip := _strip(run, of_models, kind, axis)).panels:
                yield strip


def _strip(run: Run, histories: dict[Model, list[list[RoundRecord]]], kind: str, axis: str) -> Strip:
    styles = {model: style_of(run.study, model) for model in histories}
    solved = {
        arm
        for stage, _ in run.stages
        if stage.method.reads_features and stage.kind == kind
        for arm in run.plan.arms[stage.key]
    }
    panels = []
    for title, measure in MEASURES.items():
        curves = {model: curve for model in histories if (curve := mean_curve(histories[model], measure))}
        if not curves:
            continue
        clipped = title.endswith("loss") and any(model.arm in solved for model in curves)
        draw = partial(_draw, [(styles[model], curve) for model, curve in curves.items()], axis, clipped)
        description = f"{title} ({kind}) of {listed(model.arm for model in curves)}"
        panels.append(Panel(title, description, draw, size=(150, 105)))
    return Strip(panels, [(series_title(model), style) for model, style in styles.items()])


def _draw(curves: Sequence[tuple[Style, dict[int, float]]], axis: str, clipped: bool, axes: Axes) -> None:
    last = max(max(curve) for _, curve in curves)
    for style, curve in curves:
        look = style.line | style.marker
        axes.plot(list(curve), list(curve.values()), **look, markersize=3, markevery=last // 12 + 1)
    if clipped:
        # A search's wild early trial would flatten all that follows it.
        first = max(curve[min(curve)] for _, curve in curves)
        lowest = min(min(curve.values()) for _, curve in curves)
        axes.set_ylim(0.95 * lowest, min(axes.get_ylim()[1], 1.5 * first))
    axes.set(xlabel=axis, xlim=(0.97 - last * 0.03, last * 1.03 + 0.03))
    axes.xaxis.set_major_locator(MaxNLocator(8, integer=True, steps=[1, 2, 5, 10], min_n_ticks=1))
    axes.yaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
    axes.grid(axis="y")


def _table(run: Run) -> Table:
    columns = ["Round", "Training loss", "Training images", "Validation loss", "Validation accuracy"]
    columns += ["Validation images", *ROUND_SETTINGS, "Remark"]
    rows = [row for key, stage in run.plan.stages.items() for row in _rows(run, key, stage)]
    return Table("rounds", "Every round", ("Phase", "Site"), columns, rows, prominence="file")


def _rows(run: Run, key: str, stage: Stage) -> Iterator[Row]:
    record = run.record.stages[key]
    for each in record.rounds:
        alone = each.sites if stage.at_sites else []
        for site in sorted({*each.training, *each.validation, *each.absent, *alone}):
            training, validation = each.training.get(site), each.validation.get(site)
            right = (
                validation.correct / validation.images
                if validation and validation.correct is not None
                else None
            )
            kept = each.number == record.kept.get(site if stage.at_sites else GLOBAL)
            remarks = ["absent"] if site in each.absent else []
            if kept:
                remarks.append("kept")
            entries = [
                whole(each.number),
                plain(training.loss if training else None),
                whole(training.images) if training else Entry(),
                plain(validation.loss if validation else None),
                plain(right),
                whole(validation.images) if validation else Entry(),
                *(
                    plain(each.settings[name]) if name in each.settings else Entry()
                    for name in ROUND_SETTINGS
                ),
                Entry(", ".join(remarks)),
            ]
            label = ALL_SITES if stage.scope == "pooled" else site
            yield Row(label, entries, f"{listed(run.plan.arms[key])}: {stage.title}")
