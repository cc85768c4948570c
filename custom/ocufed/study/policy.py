"""A site's own settings: where its data lie, and what it allows. No job can change them."""

from collections.abc import Iterator
from pathlib import Path
from typing import Literal

from pydantic import ValidationError

from ocufed.errors import OcufedError
from ocufed.settings import Count, Fraction, Name, Positive, Settings, Text
from ocufed.study.documents import explain, read_mapping
from ocufed.study.privacy import unmasked_by_leaving_out
from ocufed.study.problems import Problem, refuse
from ocufed.study.schema import Study
from ocufed.updates.keys import Fingerprint

FEATURES = "features"

Duty = Literal["pretrain", "train", "personalize", "evaluate"]


class Policy(Settings):
    studies: Literal["approved", "any"] | tuple[Name, ...] = "approved"
    """`approved` admits only the studies of `ocufed site approve`. Names admit any study that has one."""
    tasks: tuple[Duty, ...] = ("pretrain", "train", "personalize", "evaluate")
    min_cell: Count = 5
    """The fewest patients in any group that is described or scored."""
    share_local_models: bool = False
    columns: tuple[Text, ...] = ("sex", "age", "camera", "eye", "ethnicity", "race", "label")
    """The manifest columns by which patients may be counted and scored, also in the baselines."""
    label_columns: tuple[Text, ...] = ("label",)
    """The manifest columns that a study may learn, or compare with its models."""
    onnx_models: bool = False
    """Whether a study may run an ONNX graph here, which someone else has written."""
    secure_aggregation: bool = False
    """Whether the site sends updates only under masks."""
    epsilon: Positive | None = None
    """The most for one study. With it, or with a total, the site joins only private studies."""
    total_epsilon: Positive | None = None
    delta: Fraction = 1e-5
    """The most for one study."""
    peers: dict[Name, Fingerprint] = {}
    """The approved keys of other sites. The site shares a study's noise only if all its sites are here."""
    whole_noise: bool = False
    """Whether the site adds all the noise that its patients need, even among approved peers."""

    def allows_labels(self, column: str) -> bool:
        return column.casefold() in map(str.casefold, self.label_columns)

    def problems(self, study: Study, site: str) -> list[Problem]:
        """Return all that the study asks of this site beyond what the policy allows."""
        problems = []
        if isinstance(self.studies, tuple) and study.name not in self.studies:
            problems.append(Problem("studies", f"'{study.name}' is not listed. Add it to take part."))
        columns = list(dict.fromkeys(name for each in study.task.by_name.values() for name in each.columns))
        if not any(map(self.allows_labels, columns)):
            text = f"the study learns the column '{columns[0]}'. Add it to take part."
            if len(columns) > 1:
                text = f"the study learns the columns {', '.join(columns)}. Add those that it may learn here."
            problems.append(Problem("label_columns", text))
        if not self.onnx_models and any(arm.source and arm.source.onnx for arm in study.arms.values()):
            problems.append(
                Problem("onnx_models", "the study tests an ONNX graph. Set it to true to take part.")
            )
        asked = {"evaluate"}
        if site in study.sites and study.trained_arms:
            asked |= {"train"}
            asked |= {"pretrain" for arm in study.arms.values() if arm.pretrain}
            asked |= {"personalize" for arm in study.arms.values() if arm.personalize}
        for task in sorted(asked - set(self.tasks)):
            problems.append(Problem("tasks", f"the study asks for '{task}'. Add it to take part."))
        return problems + list(self._privacy_problems(study, site))

    def _privacy_problems(self, study: Study, site: str) -> Iterator[Problem]:
        privacy, remedy = study.privacy, "Ask the study lead to change that."
        sends = site in study.sites and any(arm.scope != "local" for arm in study.trained_arms.values())
        if self.secure_aggregation and sends and not privacy.secure_aggregation:
            yield Problem(
                "secure_aggregation", f"the study would send this site's updates unmasked. {remedy}"
            )
        if self.secure_aggregation and sends and unmasked_by_leaving_out(study):
            text = "under leave_site_out, two sums differ by this site's update, which unmasks it."
            yield Problem("secure_aggregation", f"{text} {remedy}")
        if not (self.epsilon or self.total_epsilon):
            return
        if not privacy.epsilon:
            yield Problem("epsilon", f"the study has no differential privacy. {remedy}")
        for name, asked, most in (
            ("epsilon", privacy.epsilon, self.epsilon),
            ("delta", privacy.delta, self.delta),
        ):
            if asked and most and asked > most:
                yield Problem(name, f"the study asks for {asked:g}, and this site allows {most:g}. {remedy}")


class SiteSettings(Settings):
    format_version: Literal[1] = 1
    folder: Path
    """The site folder, from `ocufed prepare`."""
    folders: dict[Name, Path] = {}
    """Other site folders, by the name of the study that uses each."""
    output: Path = Path("../results")
    """Where the site keeps what stays with it, in a folder for each run."""
    ledger: Path | None = None
    """The folder of the privacy ledger. If a kit's settings name none, it lies beside the kit."""
    public: dict[Name, Path] = {}
    """Public sets, for pretraining or for a private head, by the name that studies use."""
    policy: Policy = Policy()
    simulation: "Simulation | None" = None

    def for_study(self, study: Study) -> "SiteSettings":
        return self.model_copy(update={"folder": self.folders.get(study.name, self.folder)})


class Simulation(Settings):
    """What a site has only when all sites run on one machine."""

    pool: dict[Name, Path]
    """Every training site's folder, for pooled arms."""
    features: dict[Name, Path]
    """Every site's folder of features, which pooled arms read too."""
    runs: dict[Name, Path]
    """Every training site's folder in the run, where pooled arms read its splits."""
    copies: dict[Name, list[int]] = {}
    """By site, the manifest's rows whose photographs also lie at a training site or in a public set."""
    earlier: list[Path] = []
    """The sites' folders in the runs from which the study's given and starting models come."""
    turn: Path
    """A lock file, by which the sites take turns."""


def settings_name(site: str) -> str:
    """Return the name of the settings file in the `local` folder of the site's kit."""
    return f"ocufed-{site}.yaml"


def read_site_settings(path: Path) -> SiteSettings:
    """Return the settings in a file, with relative paths resolved from the file's folder."""
    document = read_mapping(path) if path.exists() else {}
    if document.get("folder") is None:
        raise OcufedError(f"{path} names no site folder. Run `ocufed site setup KIT SITE`.")
    try:
        settings = SiteSettings.model_validate(document)
    except ValidationError as error:
        faults = explain(error, SiteSettings, document).values()
        refuse(Problem(f"{path}, {fault.where}", fault.text) for fault in faults)
        raise

    def placed(folder: Path) -> Path:
        return (path.parent / folder.expanduser()).resolve()

    places: dict[str, object] = {"folder": placed(settings.folder), "output": placed(settings.output)}
    places["ledger"] = placed(settings.ledger or Path("../..", f"{path.stem}-ledger"))
    for field, folders in (("public", settings.public), ("folders", settings.folders)):
        places[field] = {name: placed(folder) for name, folder in folders.items()}
    return settings.model_copy(update=places)
