"""The checks of a whole study: its file, its networks, its given models, and in a simulation every site."""

from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path

import numpy as np

from ocufed.checks.data import patients_by_class, shared_photographs
from ocufed.checks.groups import simulated_group_problems
from ocufed.checks.privacy import missing_public_sets, size_problems
from ocufed.checks.seen import unseen_sites
from ocufed.checks.site import site_problems
from ocufed.data.compared import read_compared
from ocufed.data.images import read_image
from ocufed.data.site import SiteData
from ocufed.data.targets import is_labelled
from ocufed.data.transforms import to_model_size
from ocufed.errors import OcufedError
from ocufed.models.model_file import load_model, require_own_backbone
from ocufed.models.networks import model_problems
from ocufed.models.weights import pixel_scaling
from ocufed.recipe import FinetuneFit, ModelSettings, ObjectiveName
from ocufed.study.classes import classes_by_finding, head_sizes
from ocufed.study.findings import about
from ocufed.study.loading import StudyFile
from ocufed.study.planner import plan_study
from ocufed.study.policy import Policy
from ocufed.study.problems import Problem
from ocufed.study.schema import Study
from ocufed.training.device import NoDevice, choose_device
from ocufed.training.shapes import encoder_shapes
from ocufed.training.start import head_fits
from site_data_prep.errors import PrepError
from site_data_prep.site import read_site


def study_problems(file: StudyFile, init: Path | None) -> list[Problem]:
    """Return the problems that can be found without the sites' data."""
    problems = list(file.problems)
    if study := file.readable:
        problems += network_problems(study)
        problems += _given_problems(file, study)
        problems += _init_problems(study, init) if init else []
    return problems


def simulation_problems(
    file: StudyFile,
    folders: Mapping[str, Path],
    public: Mapping[str, Path],
    init: Path | None,
    min_cell: int | None = None,
    run: Path | None = None,
) -> list[Problem]:
    """Return every problem of the study, of its sites' folders and of this machine.

    `min_cell` stands in for a new kit's minimum cell size, and `run` is the folder of a run that is resumed.
    """
    problems = study_problems(file, init)
    study = file.readable
    if study is None:
        return problems + list(_folder_problems(folders))
    for site in study.all_sites:
        if site in folders:
            problems += [problem for _, problem in site_problems(study, site, folders[site], public)]
        else:
            problems.append(Problem(f"site {site}", f"has no folder. Add --site {site}=FOLDER."))
    for site in folders:
        if site not in study.all_sites:
            text = f"is not in the study, whose sites are {', '.join(study.all_sites)}. Remove or rename it."
            problems.append(Problem(f"--site {site}", text))
    problems += [*shared_photographs(folders, study), *_compared_nowhere(study, folders)]
    problems += missing_public_sets(study, public)
    if all(problem.warning for problem in problems):
        problems += _findings_unlearned(study, folders)
        problems += _trial_problems(study, file.given, folders)
        problems += size_problems(study, (SiteData(folders[site], study) for site in study.sites))
        unseen = unseen_sites(study, folders, public, file.given, init)
        problems += unseen.problems
        problems += simulated_group_problems(study, unseen.data, min_cell or Policy().min_cell, run)
    return problems + machine_problems(study) + ([] if init else weights_problems(study))


def _findings_unlearned(study: Study, folders: Mapping[str, Path]) -> Iterator[Problem]:
    """Refuse each of several findings that the training sites cannot teach between them."""
    if len(study.task.by_name) == 1 or not study.trained_arms:
        return
    sites = [SiteData(folders[site], study) for site in study.sites]
    for name, finding in study.task.findings.items():
        classes = {each for data in sites for each in patients_by_class(data.about(name))}
        if not classes:
            text = f"no training site has labels in a column '{finding.column}'. Mend the name, or remove it."
            yield Problem(study.task.place_of(name), text)
        elif len(classes) == 1:
            text = f"the training sites have one class only ({classes.pop()}). Add patients, or remove it."
            yield Problem(study.task.place_of(name), text)


def _trial_problems(
    study: Study, given: Mapping[str, Path], folders: Mapping[str, Path]
) -> Iterator[Problem]:
    """Try each given ONNX model on every site's photographs, as the sites will before they score."""
    for name, arm in study.given_arms.items():
        if arm.source and arm.source.onnx:
            # Few studies need ONNX Runtime.
            from ocufed.models.onnx_graph import Graph, UnusableGraph
            from ocufed.models.onnx_trial import try_on_photographs

            findings = list(classes_by_finding(study.task).values())
            load = partial(_read_at_size, size=arm.source.onnx.size)
            graph = Graph(given[name].read_bytes(), arm.source.onnx, head_sizes(study.task))
            for site in study.all_sites:
                rows = SiteData(folders[site], study).rows
                try:
                    labelled = rows[is_labelled(rows)]
                    try_on_photographs(graph, arm.source.threshold, findings, labelled, load)
                except UnusableGraph as error:
                    yield Problem(f"{given[name]} at site {site}", str(error))


def _read_at_size(path: str, size: int) -> np.ndarray:
    return to_model_size(read_image(path), size)


def _compared_nowhere(study: Study, folders: Mapping[str, Path]) -> Iterator[Problem]:
    try:
        first = about(study, study.task.first_name)
        sites = [SiteData(folder, first) for folder in folders.values() if study.evaluation.compare]
    except PrepError:
        return
    for wanted in study.evaluation.compared if sites else ():
        if not any((found := read_compared(data, wanted)) and len(found.table) for data in sites):
            text = f"no site has grades or scores in a column '{wanted.column}'. Mend the name, or remove it."
            yield Problem("evaluation.compare", text)


def machine_problems(study: Study) -> list[Problem]:
    try:
        choose_device(study.compute)
    except NoDevice as error:
        return [Problem("compute.device", str(error))]
    return []


def weights_problems(study: Study) -> list[Problem]:
    """Fetch the pretrained weights, so that training does not wait for them or fail for them."""
    problems = []
    for model in dict.fromkeys(arm.model for arm in study.trained_arms.values()):
        try:
            if model.pretrained and not model_problems(model, "classify"):
                pixel_scaling(model)
        except OcufedError as error:
            problems.append(Problem("model.pretrained", str(error)))
    return problems


def network_problems(study: Study) -> Iterator[Problem]:
    plan = plan_study(study)
    users: dict[tuple[ModelSettings, ObjectiveName, FinetuneFit | None], dict[str, None]] = {}
    for key, stage in plan.stages.items():
        if stage.kind not in ("given", "personalize"):
            network = stage.model, stage.objective, stage.tuning
            users.setdefault(network, {}).update(dict.fromkeys(plan.arms[key]))
    for network, arms in users.items():
        where = "model" if len(arms) == len(study.arms) else f"model of arms.{', '.join(arms)}"
        yield from (Problem(where, text) for text in model_problems(*network))


def _given_problems(file: StudyFile, study: Study) -> Iterator[Problem]:
    for name, arm in study.given_arms.items():
        if name not in file.given or not arm.source:
            yield Problem(f"arms.{name}", f"has no model. Add --given {name}=MODEL.")


def _init_problems(study: Study, init: Path) -> Iterator[Problem]:
    try:
        members, info = load_model(init)
        require_own_backbone(init)
    except (OcufedError, OSError) as error:
        yield Problem("--init", str(error))
        return
    given = {name: tuple(tensor.shape) for name, tensor in members[0].items() if name.startswith("encoder.")}
    if not study.trained_arms:
        yield Problem("--init", "no arm trains. Remove it.")
    for name, arm in study.trained_arms.items():
        if not model_problems(arm.model, "classify") and given != encoder_shapes(arm.model):
            yield Problem(
                "--init",
                f"{init} is a {info.model.name} at {info.model.size} px, and arm {name} trains a "
                f"{arm.model.name} at {arm.model.size} px. Give another file, or change the arm's model.",
            )
        elif arm.pretrain or not head_fits(info, study, arm.model):
            why = "pretrains first" if arm.pretrain else "has other classes or layers"
            yield Problem(
                "--init", f"arm {name} {why}, so it takes the encoder and not the head.", warning=True
            )


def _folder_problems(folders: Mapping[str, Path]) -> Iterator[Problem]:
    for site, folder in folders.items():
        try:
            read_site(folder)
        except PrepError as error:
            yield Problem(f"site {site}", str(error))
