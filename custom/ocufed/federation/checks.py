"""Every check that can be made before training, in one list."""

from collections.abc import Iterator, Mapping
from pathlib import Path

from ocufed.errors import OcufedError
from ocufed.federation.shapes import encoder_shapes
from ocufed.federation.site.readiness import site_problems
from ocufed.models.model_file import load_model
from ocufed.models.networks import model_problems
from ocufed.models.weights import pixel_scaling
from ocufed.study.loading import StudyFile
from ocufed.study.plan import plan_study
from ocufed.study.problems import Problem
from ocufed.study.schema import Method, ModelSettings, Study
from ocufed.training.device import NoDevice, choose_device
from site_data_prep.errors import PrepError
from site_data_prep.site import read_site


def study_problems(file: StudyFile, init: Path | None) -> list[Problem]:
    """What can be known without the sites' data."""
    problems = list(file.problems)
    if study := file.readable:
        problems += _network_problems(study)
        problems += _init_problems(study, init) if init else []
    return problems


def simulation_problems(
    file: StudyFile, folders: Mapping[str, Path], public: Mapping[str, Path], init: Path | None
) -> list[Problem]:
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
    problems += _shared_folders(folders)
    return problems + machine_problems(study) + ([] if init else weights_problems(study))


def machine_problems(study: Study) -> list[Problem]:
    try:
        choose_device(study.compute)
    except NoDevice as error:
        return [Problem("compute.device", str(error))]
    return []


def weights_problems(study: Study) -> list[Problem]:
    """Fetches the pretrained weights, so that training does not wait for them or fail for them."""
    problems = []
    for model in dict.fromkeys(arm.model for arm in study.arms.values()):
        try:
            if model.pretrained and not model_problems(model, "classify") and not pixel_scaling(model):
                text = (
                    f"nothing says how {model.pretrained} wants its pixels scaled, so {model.name}'s usual "
                    "scaling stands in. Put a preprocessor_config.json with image_mean and image_std beside "
                    "the weights."
                )
                problems.append(Problem("model.pretrained", text, warning=True))
        except OcufedError as error:
            problems.append(Problem("model.pretrained", str(error)))
    return problems


def _network_problems(study: Study) -> Iterator[Problem]:
    plan = plan_study(study)
    users: dict[tuple[ModelSettings, Method], dict[str, None]] = {}
    for key, phase in plan.phases.items():
        users.setdefault((phase.model, phase.method), {}).update(dict.fromkeys(plan.arms[key]))
    for (model, method), arms in users.items():
        where = "model" if len(arms) == len(study.arms) else f"model of arms.{', '.join(arms)}"
        yield from (Problem(where, text) for text in model_problems(model, method))


def _init_problems(study: Study, init: Path) -> Iterator[Problem]:
    try:
        members, info = load_model(init)
    except (OcufedError, OSError) as error:
        yield Problem("--init", str(error))
        return
    given = {name: tuple(tensor.shape) for name, tensor in members[0].items() if name.startswith("encoder.")}
    for name, arm in study.arms.items():
        if not model_problems(arm.model, "classify") and given != encoder_shapes(arm.model):
            yield Problem(
                "--init",
                f"{init} is a {info.model.name} at {info.model.size} px, and arm {name} trains a "
                f"{arm.model.name} at {arm.model.size} px. Give another file, or change the arm's model.",
            )


def _folder_problems(folders: Mapping[str, Path]) -> Iterator[Problem]:
    for site, folder in folders.items():
        try:
            read_site(folder)
        except PrepError as error:
            yield Problem(f"site {site}", str(error))


def _shared_folders(folders: Mapping[str, Path]) -> Iterator[Problem]:
    first: dict[Path, str] = {}
    for site, folder in folders.items():
        if (other := first.setdefault(folder.resolve(), site)) != site:
            text = f"has the same folder as site {other}, and so the same patients. Use `ocufed partition`."
            yield Problem(f"site {site}", text, warning=True)
