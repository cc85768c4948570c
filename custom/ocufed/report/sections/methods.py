"""The methods, written from the record of what ran."""

from collections.abc import Iterable, Iterator

from ocufed.evaluation.at_site import ENOUGH_VALIDATION_PATIENTS
from ocufed.evaluation.comparisons import has_primary
from ocufed.evaluation.delong import RELIABLE_PATIENTS
from ocufed.evaluation.operating_point import OperatingPoint
from ocufed.methods.private_head import PrivateHead
from ocufed.report.arm_sentences import describe_arms
from ocufed.report.cautions import threshold_problems
from ocufed.report.run import FinishedRun, Run, RunOfFindings
from ocufed.report.sections import Block, Listing, Paragraph, Section, findings_methods
from ocufed.report.sections.final import final_methods
from ocufed.report.sections.performance import has_heterogeneity
from ocufed.report.sections.traffic import protection
from ocufed.report.wording import capital, counted, has_grades, listed, named, quoted
from ocufed.stored.runs import StageRecord
from ocufed.study.plan import FINAL, Stage, is_compressed
from ocufed.study.records import GLOBAL, Machine
from ocufed.study.schema import SplitColumn
from site_data_prep.site import Preprocessing

_CROPS = {
    "field_of_view": "cropped to the field of view",
    "otsu": "cropped to the largest region above Otsu's threshold",
    "periocular": "cropped to the region around both eyes",
    "none": "padded to a square",
}
_SCALES = {"icdr": "the international (ICDR) scale", "messidor": "MESSIDOR's scale"}
_STAGES = {
    "pretrain": "pretraining",
    "train": "training",
    "finetune": "fine-tuning",
    "personalize": "personalization",
}
_GRADES = (
    "two further outputs, for grade 1 and up and for grade 3 and up, added their cross-entropy to the loss "
    "in fine-tuning, and were then dropped"
)
_SOFTWARE = {"ocufed": "Ocufed", "nvflare": "NVIDIA FLARE", "torch": "PyTorch", "monai": "MONAI"}
_SOFTWARE |= {"python": "Python", "numpy": "NumPy"}


def methods_section(run: Run) -> Section:
    """Return the paragraphs on data, training, statistics and software, and the study file."""
    parts = {"Data.": _data, "Training.": _training, "Statistics.": _statistics, "Software.": _software}
    blocks: list[Block] = [Paragraph(" ".join(write(run)), lead) for lead, write in parts.items()]
    return Section("methods", "Methods", [*blocks, Listing("The study file", run.record.study_file)])


def _by_site(texts: dict[str, str]) -> str:
    """Return the one text that all sites share, or else each text with the sites at which it holds."""
    groups: dict[str, list[str]] = {}
    for site, text in texts.items():
        groups.setdefault(text, []).append(site)
    if len(groups) == 1:
        return next(iter(groups))
    return "; ".join(f"{text} at {listed(sites)}" for text, sites in groups.items())


def _data(run: Run) -> Iterator[str]:
    study, sites = run.study, run.record.sites
    yield f"The task was {run.task_title}."
    if isinstance(run, RunOfFindings):
        yield from findings_methods.labels(run)
    if study.trained_arms:
        text = (
            f"Models were trained and tested at {counted(len(study.sites), 'site')} ({listed(study.sites)})"
        )
        if study.external:
            text += f", and also tested at {listed(study.external)}"
            text += ", which took no part in this study's training"
        yield f"{text}."
    else:
        yield f"Testing took place at {listed(study.all_sites)}."
    if run.record.missing:
        yield f"Of these, {listed(run.record.missing)} stopped answering, and gave no results."
    stated = {"Dates of the photographs": study.dates, "Ethics approval": study.ethics_approval}
    stated["Reference standard"] = study.reference_standard
    for what, text in stated.items():
        if text := text.strip():
            full_stop = "" if text[-1] in ".!?" else "."
            yield f"{what}, by the study file: {text}{full_stop}"
    yield from run.of_each(_scales)
    prepared = {name: _preparation(site.preprocessing) for name, site in sites.items()}
    yield f"Photographs were {_by_site(prepared)}."
    if study.sites:
        yield from _splits(run)
    else:
        yield "Every labelled image was tested."
    lacking = run.without_ids(sites)
    if lacking:
        yield f"Without patient ids at {listed(lacking)}, each distinct photograph counted as a patient."
    if not set(study.sites) <= set(lacking):
        yield f"{'Elsewhere, all' if lacking else 'All'} images of a patient stayed in one split."


def _scales(run: FinishedRun) -> Iterator[str]:
    unscaled = "no recorded scale" if run.ungraded else "the site's own calls of referable or not"
    scales = {
        name: _SCALES[site.grading_scale] if site.grading_scale else unscaled
        for name, site in run.record.sites.items()
    }
    if has_grades(run.study):
        yield f"Labels followed {_by_site(scales)}."


def _preparation(way: Preprocessing) -> str:
    enhanced = ", enhanced by CLAHE" if way.clahe else ""
    return f"{_CROPS[way.method]}{enhanced} and stored at {way.size} pixels"


def _splits(run: Run) -> Iterator[str]:
    study, folds = run.study, run.study.evaluation.folds
    way = study.evaluation.split
    stratified = findings_methods.BALANCED if run.has_several_findings else "stratified by class"
    how = "by a secret random draw" if study.privacy.epsilon else stratified
    drawn = way == "stable" or bool(study.privacy.epsilon)
    if way == "stable":
        how = "by a draw that follows from the seed and each patient's id alone"
    held_out = f"{folds} folds, and the same fold of every site was held out together"
    if isinstance(way, SplitColumn):
        yield (
            f"Each training site's column {quoted(way.column)} named its patients' splits; where it named "
            "none for validation, about an eighth of the training patients were drawn for that."
        )
    else:
        yield (
            f"Each training site divided its patients, {how}, into "
            f"{held_out if folds > 1 else 'a test fifth and the rest'}; an eighth of the remaining patients "
            f"served for validation{' (these shares hold on average)' if drawn else ''}."
        )
    if tiny := [name for name in study.sites if not all(fold.validation for fold in run.splits(name))]:
        in_folds = " in one fold or more" if folds > 1 else ""
        yield f"That left no validation patient at {listed(tiny)}{in_folds}."
    if run.has_several_findings and way == "stratified" and not drawn:
        yield findings_methods.gaps(run)
    yield f"All {'findings, ' if run.has_several_findings else ''}arms and stages shared the splits."


def _training(run: Run) -> Iterator[str]:
    yield from describe_arms(run.study)
    if isinstance(run, RunOfFindings):
        yield from findings_methods.training(run)
    yield from _for_arms(
        run, ((stage, _GRADES) for stage, _ in run.stages if stage.tuning and stage.tuning.learns_grades)
    )
    yield from _starts(run)
    yield from _for_arms(run, _private_heads(run))
    for source in dict.fromkeys(filter(None, run.record.pretrained.values())):
        yield f"Pretrained weights: {source}."
    if run.study.privacy.secure_aggregation or run.study.privacy.epsilon:
        yield from protection(run)
    stepped = [(stage, record) for stage, record in run.stages_of_folds if not stage.method.reads_features]
    yield from _kept_rounds(run, stepped)
    yield from _for_arms(
        run, ((stage, _compression(run)) for stage, _ in stepped if is_compressed(run.study, stage))
    )
    ended = [
        sum(keeper == GLOBAL or keeper in each.sites for each in record.rounds) < stage.fit.rounds
        for stage, record in stepped
        for keeper in record.kept
    ]
    if any(ended):
        yield f"Early stopping ended {sum(ended)} of {counted(len(ended), 'run')} of training."
    if missed := sum(bool(each.absent) for _, record in run.stages for each in record.rounds):
        yield f"A site was absent in {counted(missed, 'round')}, which went on with the others."
    if arms := dict.fromkeys(model.arm for model in run.models if model.without):
        yield (
            f"In {named('arm', arms)}, training was repeated without each site in turn, which had no part in "
            "that model or its threshold, and tested it on its own test images."
        )
    if any(stage.fold == FINAL for stage, _ in run.stages):
        yield from final_methods(run)


def _compression(run: Run) -> str:
    masked = " (16 bits for masked updates)" if run.study.privacy.secure_aggregation else ""
    return (
        f"the weights' changes in federated rounds were rounded to 8 bits in both directions{masked}, and "
        "the rounding error was added to the next round's change"
    )


def _for_arms(run: Run, texts: Iterable[tuple[Stage, str]]) -> Iterator[str]:
    """Yield each text as a sentence, which names its stages' arms unless it holds for every arm."""
    arms: dict[str, dict[str, None]] = {}
    for stage, text in texts:
        arms.setdefault(text, {}).update(dict.fromkeys(run.plan.arms[stage.key]))
    for text, names in arms.items():
        if len(names) < len(run.study.arms):
            yield f"In {named('arm', names)}, {text}."
        else:
            yield f"{capital(text)}."


def _starts(run: Run) -> Iterator[str]:
    def start(stage: Stage, record: StageRecord) -> str:
        weights = stage.model.pretrained
        if not run.record.init:
            usual = "the network's published pretrained weights" if weights else "random weights"
            return f"the weights {weights}" if isinstance(weights, str) else usual
        if record.from_init == "encoder":
            return f"the encoder of {run.record.init}, with a new head"
        head = (
            "its head included"
            if record.from_init == "model"
            else "whose head was kept if its classes were this study's"
        )
        return f"{run.record.init}, {head}"

    first = (
        (stage, f"training started from {start(stage, r)}") for stage, r in run.stages if not stage.start
    )
    return _for_arms(run, first)


def _private_heads(run: Run) -> Iterator[tuple[Stage, str]]:
    for stage, record in run.stages:
        if isinstance(stage.method, PrivateHead):
            for text in stage.method.account(record.public_site, may_calibrate=not record.uncalibrated):
                yield stage, text


def _kept_rounds(run: Run, stepped: list[tuple[Stage, StageRecord]]) -> Iterator[str]:
    texts, chosen = [], dict[str, set[int]]()
    for stage, record in stepped:
        for keeper, number in record.kept.items() if stage.kind != "public" else ():
            text = f"{_STAGES[stage.kind]} kept its last {_unit(stage.kind)}"
            if stage.fit.keep == "best" and run.validated(stage, keeper):
                text = f"{_STAGES[stage.kind]} kept the {_unit(stage.kind)} of the lowest validation loss"
                chosen.setdefault(stage.kind, set()).add(number)
            elif stage.fit.keep == "best":
                text += " wherever it had no validation loss"
            texts.append((stage, text))
    yield from _for_arms(run, texts)
    for kind, numbers in chosen.items():
        unit, first, last = _unit(kind), min(numbers), max(numbers)
        which = f"{unit} {first}" if first == last else f"{unit}s {first} to {last}"
        yield f"In {_STAGES[kind]}, the models chosen by validation loss came from {which}."


def _unit(kind: str) -> str:
    return "epoch" if kind == "personalize" else "round"


def _operating_point(run: FinishedRun) -> Iterator[str]:
    settings, trained = run.study.evaluation, [m.key for m in run.models if m.arm in run.study.trained_arms]
    for name, arm in run.study.arms.items():
        if arm.source:
            yield f"The model of arm {name} kept its own threshold, {arm.source.threshold:.3g}."
    if not trained:
        return
    if settings.operating_point == "default":
        an = "Otherwise, an" if run.study.given_arms else "An"
        yield f"{an} image was called positive at a score of 0.5 or more, a threshold fixed beforehand."
        return
    aim = f"a {settings.operating_point} of {settings.target:g}"
    aim = "the highest Youden's index" if settings.operating_point == "youden" else aim
    by_model = [run.evaluation.operating_points[key] for key in trained]
    failed = [bool(point.problem) for by_site in by_model for points in by_site.values() for point in points]
    if all(failed):
        yield f"The study asked for thresholds with {aim}, but none could be chosen."
    elif run.evaluation.private:
        yield f"Thresholds aimed at {aim} on noised validation counts, which does not assure it."
    elif run.evaluation.within_folds:
        points = [point for by_site in by_model for each in by_site.values() for point in each]
        yield from _one_threshold(run, aim, points)
    else:
        own = ""
        if any(model.kind != "global" for model in run.models):
            own = ", and from a site's own data for its own models"
        yield (
            f"{'Where possible, thresholds' if any(failed) else 'Thresholds'} were chosen for {aim} from the "
            f"training sites' validation summaries{own}, and applied unchanged to the test images."
        )
    yield from threshold_problems(run)


def _one_threshold(run: FinishedRun, aim: str, points: list[OperatingPoint]) -> Iterator[str]:
    """Yield the sentences on whose scores chose the thresholds, and on what that means for the figures."""
    study, sources = run.study, {point.chosen_on for point in points if not point.problem}
    patients = "validation patients"
    if "out_of_fold" in sources and study.evaluation.folds > 1:
        patients = "out-of-fold patients"
    elif "out_of_fold" in sources and study.final:
        patients = "validation and test patients"
    elif "out_of_fold" in sources:
        patients += f", joined by a site's test patients where a class had under {ENOUGH_VALIDATION_PATIENTS}"
    has_ids = len(run.without_ids(study.sites)) < len(study.sites)
    unit = " by patient, each with their highest score," if has_ids else ""
    start = "Where possible, each" if any(point.problem for point in points) else "Each"
    yield f"{start} model had one threshold, chosen for {aim}{unit} on the training sites' {patients}."
    if has_ids and study.evaluation.operating_point == "sensitivity":
        yield "The sensitivity by image can therefore lie under that target."
    if any(model.kind != "global" for model in run.models):
        yield "A site's own models had theirs from its patients alone."
    if "out_of_fold" in sources:
        yield (
            "The training sites' figures at a threshold came from patients who helped to choose it, so it "
            "was chosen with a margin against flattering them."
        )
    else:
        yield "It was applied unchanged to the test images."


def _statistics(run: Run) -> Iterator[str]:
    if run.study.primary_arm:
        yield f"The study file named {run.study.primary_arm} as the primary arm."
    yield from run.of_each(_figures)
    if isinstance(run, RunOfFindings):
        yield from findings_methods.statistics(run)
    if not run.private:
        cells = _by_site({name: counted(each.min_cell, "patient") for name, each in run.record.sites.items()})
        yield f"The minimum cell size, under which a group is merged or withheld, was {cells}."


def _figures(run: FinishedRun) -> Iterator[str]:
    """Yield the sentences on how one finding's thresholds, figures and tests were made."""
    if run.classes.positive and len(run.classes.names) > 2:
        yield "The score of referable disease was the summed probability of grade 2 and above."
    if run.classes.positive:
        yield from _operating_point(run)
    if run.evaluation.private:
        yield (
            "Each site sent noised counts of its test scores on a fixed grid, in which each patient counted "
            "once, shared equally among their images. The 95% intervals reflect the sampling of patients, "
            "the noise and the grid, not variation between training runs."
        )
        return
    yield "Figures were computed at each site, with the image as the unit and the patient as the cluster."
    if run.has("patient_accuracy"):
        yield "For figures by patient, a patient was positive if any image was, and had their highest score."
    if run.study.evaluation.folds > 1 and run.evaluation.within_folds:
        yield (
            "Scores were ranked only within a fold: a cross-validated AUC is the mean of the folds' AUCs, "
            "weighted by their pairs of a positive and a negative image. Counts at the threshold were summed "
            "over the folds. The folds' mean and SD are also given."
        )
    elif run.study.evaluation.folds > 1:
        yield (
            "Figures are given for the pooled out-of-fold predictions, and as mean and SD over folds. An "
            "earlier version of Ocufed made them: pooling ranks different models' scores against each other, "
            "which lowers an AUC where their calibration differs. The mean over folds is free of that."
        )
    yield (
        "AUCs have DeLong's variance, summed by patient after Obuchowski, and 95% intervals on the logit "
        f"scale, marked unreliable under {RELIABLE_PATIENTS} patients in a class or at an AUC of 1. "
        "Proportions have Wilson's intervals at the effective sample size."
    )
    if run.has("brier"):
        yield "The other figures have cluster-robust intervals by the delta method."
    if run.has("calibration_intercept"):
        yield "Calibration was assessed by logistic regression on the scores' log-odds."
    if any(each.test for found in run.comparisons.values() for each in found):
        first = "the primary arm" if has_primary(run.study) else "federated models"
        yield (
            "Models were compared by DeLong's paired, two-sided test, with Bonferroni's correction at each "
            f"site within two families: {first} against training alone, and all other pairs."
        )
    if columns := dict.fromkeys(column for site in run.study.all_sites for column in run.compared_at(site)):
        were = "was" if len(columns) == 1 else "were"
        yield (
            f"The {named('column', map(quoted, columns))} of the sites' sheets {were} compared with each "
            "model on the test images with a value, by Cohen's kappa and by paired tests with patients as "
            "clusters. Those tests were corrected as a family of their own."
        )
    if any(
        each.joining and each.difference is not None for found in run.comparisons.values() for each in found
    ):
        yield "Changes at the threshold were judged by Newcombe's interval, unpaired and uncorrected."
    yield "Intervals and tests reflect the sampling of test patients, not variation between training runs."
    overall = [each for each in run.evaluation.overall.values() if each.auc.value is not None]
    if not all(each.mean_of_sites for each in overall):
        yield "The AUC over all sites came from the sites' summaries, with an error bound."
    if any(each.mean_of_sites for each in overall):
        yield (
            "Where scores could not be ranked across sites, the AUC over all sites was the mean of the "
            "sites' AUCs, weighted by images."
        )
    if has_heterogeneity(run):
        yield "Differences between sites were measured by Q and I\N{SUPERSCRIPT TWO} of the AUCs' logits."


def _versions(versions: dict[str, str]) -> str:
    return listed(f"{_SOFTWARE.get(name, name)} {version}" for name, version in versions.items())


def _machine(run: Run, machine: Machine) -> str:
    device = "a GPU" if machine.device == "cuda" else "the CPU"
    precisions = dict.fromkeys(
        f"features in {machine.feature_precision}" if stage.method.reads_features else machine.precision
        for stage, _ in run.stages
        if run.plan.arm_of(stage) in run.study.trained_arms
    )
    return f"{device} ({', '.join([machine.processor, counted(machine.threads, 'thread'), *precisions])})"


def _software(run: Run) -> Iterator[str]:
    record = run.record
    where = "in FLARE's simulator, with all sites on one machine" if record.simulated else "as a FLARE job"
    yield f"The study ran {where}, with seed {run.study.seed}, using {_versions(record.versions)}."
    own = {
        name: _versions({k: v for k, v in site.machine.versions.items() if record.versions.get(k) != v})
        for name, site in record.sites.items()
    }
    if any(own.values()):
        yield f"The sites had {_by_site({name: text or 'the same' for name, text in own.items()})}."
    machines = {name: _machine(run, site.machine) for name, site in record.sites.items()}
    yield f"Sites computed on {_by_site(machines)}."
