"""The methods, written from the record of what ran."""

from collections.abc import Iterator

from ocufed.evaluation.delong import RELIABLE_PATIENTS
from ocufed.report.arm_sentences import describe_arms
from ocufed.report.run import FinishedRun
from ocufed.report.sections import Block, Listing, Paragraph, Section
from ocufed.report.wording import counted, listed, task_title
from ocufed.study.records import Machine

_CROPS = {
    "field_of_view": "cropped to the field of view",
    "otsu": "cropped to the largest region above Otsu's threshold",
    "periocular": "cropped to the region around both eyes",
    "none": "padded to a square",
}
_SCALES = {"icdr": "the international (ICDR) scale", "messidor": "MESSIDOR's scale"}
_SOFTWARE = {"ocufed": "Ocufed", "nvflare": "NVIDIA FLARE", "torch": "PyTorch", "monai": "MONAI"}
_SOFTWARE |= {"python": "Python", "numpy": "NumPy"}


def methods_section(run: FinishedRun) -> Section:
    parts = {"Data.": _data, "Training.": _training, "Statistics.": _statistics, "Software.": _software}
    blocks: list[Block] = [Paragraph(" ".join(write(run)), lead) for lead, write in parts.items()]
    return Section("methods", "Methods", [*blocks, Listing("The study file", run.record.study_file)])


def _by_site(texts: dict[str, str]) -> str:
    """One text, or each with the sites at which it holds."""
    groups: dict[str, list[str]] = {}
    for site, text in texts.items():
        groups.setdefault(text, []).append(site)
    return "; ".join(text + f" at {listed(sites)}" * (len(groups) > 1) for text, sites in groups.items())


def _data(run: FinishedRun) -> Iterator[str]:
    study, sites, folds = run.study, run.record.sites, run.study.evaluation.folds
    yield f"The task was {task_title(study)}."
    external = f", and also tested at {listed(study.external)}, which took no part in training"
    yield (
        f"Models were trained and tested at {counted(len(study.sites), 'site')} ({listed(study.sites)})"
        f"{external * bool(study.external)}."
    )
    scales = {name: _SCALES[site.grading_scale] for name, site in sites.items() if site.grading_scale}
    if scales and isinstance(study.task.labels, str):
        yield f"Grades followed {_by_site(scales)}."
    prepared = {
        name: f"{_CROPS[way.method]}{', enhanced by CLAHE' * way.clahe} and stored at {way.size} pixels"
        for name, way in ((name, site.preprocessing) for name, site in sites.items())
    }
    yield f"Photographs were {_by_site(prepared)}."
    held_out = f"{folds} folds, and the same fold of every site was held out together"
    yield (
        "Each training site divided its patients, stratified by class, into "
        f"{held_out if folds > 1 else 'a test fifth and the rest'}; an eighth of the remaining patients "
        "served for validation."
    )
    yield "All images of a patient stayed in one split, in every phase, and all arms shared the splits."
    if lacking := [name for name, site in sites.items() if not site.has_patient_ids]:
        yield f"Without patient ids at {listed(lacking)}, each distinct photograph counted as a patient."


def _training(run: FinishedRun) -> Iterator[str]:
    yield from describe_arms(run.study)
    if run.record.init:
        yield f"The starting weights were replaced by those of {run.record.init}."
    stepped = {key: phase for key, phase in run.plan.phases.items() if not phase.is_convex}
    chosen = [key for key, phase in stepped.items() if phase.kind == "train" and phase.fit.keep == "best"]
    if kept := {number for key in chosen for number in run.record.phases[key].kept.values()}:
        which = f"round {min(kept)}" if len(kept) == 1 else f"rounds {min(kept)} to {max(kept)}"
        yield f"The models chosen by validation loss came from {which}."
    if stopped := sum(
        len(run.record.phases[key].rounds) < phase.fit.rounds for key, phase in stepped.items()
    ):
        yield f"Early stopping ended {stopped} of {counted(len(stepped), 'training phase')}."
    if missed := sum(bool(each.absent) for phase in run.record.phases.values() for each in phase.rounds):
        yield f"A site was absent in {counted(missed, 'round')}, which went on with the others."


def _operating_point(run: FinishedRun) -> str:
    settings = run.study.evaluation
    if settings.operating_point == "default":
        return "An image was called positive at a score of 0.5 or more, a threshold fixed beforehand."
    aim = f"to reach a {settings.operating_point} of {settings.target:g}"
    if settings.operating_point == "youden":
        aim = "by Youden's index"
    return (
        f"Thresholds were chosen on validation data {aim}, from the sites' summed counts for a global model "
        "and from the site's own data for its own models, and then applied unchanged to all test images."
    )


def _statistics(run: FinishedRun) -> Iterator[str]:
    study, classes = run.study, run.classes
    yield "Figures were computed at each site, with the image as the unit and the patient as the cluster."
    if classes.positive and len(classes.names) > 2:
        yield "The score of referable disease was the summed probability of grade 2 and above."
    if classes.positive:
        yield _operating_point(run)
    if study.evaluation.folds > 1:
        yield "Figures are given for the pooled out-of-fold predictions, and as mean and SD over folds."
    yield (
        "AUCs have DeLong's variance, summed by patient after Obuchowski, and 95% intervals on the logit "
        f"scale, marked unreliable under {RELIABLE_PATIENTS} patients in a class or at an AUC of 1. "
        "Proportions have Wilson's intervals at the effective sample size."
    )
    if classes.positive:
        yield (
            "The other figures have cluster-robust intervals by the delta method. Calibration was assessed "
            "by logistic regression on the scores' log-odds, and net benefit by decision curves."
        )
    if any(run.comparisons.values()):
        yield (
            "Models were compared by DeLong's paired, two-sided test, with Bonferroni's correction at each "
            "site within two families: federated models against training alone, and all other pairs."
        )
    yield "Intervals and tests reflect the sampling of test patients, not variation between training runs."
    if run.evaluation.overall:
        yield "The AUC over all sites came from the sites' exact AUCs and score bins, with an error bound."
    if len(study.sites) > 1:
        yield "Differences between sites were measured by Q and I\N{SUPERSCRIPT TWO} of the AUCs' logits."
    cells = _by_site({name: counted(site.min_cell, "patient") for name, site in run.record.sites.items()})
    yield f"Groups were merged or withheld under a minimum of {cells}."


def _versions(versions: dict[str, str]) -> str:
    return listed(f"{_SOFTWARE.get(name, name)} {version}" for name, version in versions.items())


def _machine(machine: Machine) -> str:
    device = "a GPU" if machine.device == "cuda" else "the CPU"
    return f"{device} ({machine.processor}, {counted(machine.threads, 'thread')}, {machine.precision})"


def _software(run: FinishedRun) -> Iterator[str]:
    record = run.record
    where = "in FLARE's simulator, with all sites on one machine" if record.simulated else "as a FLARE job"
    yield f"The study ran {where}, with seed {run.study.seed}, using {_versions(record.versions)}."
    own = {
        name: _versions({k: v for k, v in site.machine.versions.items() if record.versions.get(k) != v})
        for name, site in record.sites.items()
    }
    if any(own.values()):
        yield f"The sites had {_by_site({name: text or 'the same' for name, text in own.items()})}."
    machines = {name: _machine(site.machine) for name, site in record.sites.items()}
    yield f"Sites computed on {_by_site(machines)}."
