"""All that is said of a study before it runs. The ethics page and `ocufed site approve` both show it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from ocufed.checks.site import public_sets
from ocufed.evaluation.columns import SEVERITY, cohort_columns, column_name
from ocufed.evaluation.traits import FROM_SHEET
from ocufed.groups.head_sums import has_sums
from ocufed.release import release_of
from ocufed.report.ethics.epsilon import epsilon_sentences
from ocufed.report.ethics.leaving import Outflow, outflows, total_sentence
from ocufed.report.sections.traffic import UNMASKED
from ocufed.report.wording import (
    class_titles,
    finding_title,
    findings_listed,
    has_grades,
    labels_of,
    listed,
    named,
    quoted,
)
from ocufed.study.classes import referring
from ocufed.study.findings import studies_of
from ocufed.study.policy import Policy, SiteSettings
from ocufed.study.privacy import peers_sharing_noise, public_sets_of_heads, unmasked_by_leaving_out
from ocufed.study.proposal import Proposal, shortened
from ocufed.study.schema import SplitColumn, Study

_PHOTOGRAPHS = {"fundus": "photographs of the retina (fundus)", "face": "photographs of the face"}
# Labels that name their disease, as in the presets.
_DISEASE_OF_LABEL = {"ted": "thyroid eye disease"}


@dataclass(frozen=True)
class Topic:
    heading: str
    points: list[str]
    """Each is a few sentences. They follow the table, if there is one."""
    table: list[Outflow] = field(default_factory=list)


@dataclass(frozen=True)
class Facts:
    title: str
    digest: str
    """The start of the digest that an approval records."""
    topics: list[Topic]


def facts_of(proposal: Proposal, site: str | None = None, settings: SiteSettings | None = None) -> Facts:
    """Return the facts for one site with its settings, or without them for any site of the study."""
    study, policy = proposal.study, settings.policy if settings else None
    sites = [site] if site else study.all_sites
    releases_models = study.share_local_models and (policy is None or policy.share_local_models)
    trains = bool(study.trained_arms and set(sites) & set(study.sites))
    leaves = [
        total_sentence(study, sites, releases_models),
        "No photograph, file name, patient id or row per patient leaves. The hospital's own software checks "
        "each message, and no study can change its rules.",
    ]
    if _has_several(study):
        leaves.insert(1, "The server and the other hospitals learn which findings each hospital labels.")
    topics = [
        Topic("What is studied", list(_purpose(proposal, site))),
        Topic("What is read at the hospital", list(_read(study, sites, settings))),
        Topic("What leaves the hospital", leaves, outflows(study, sites, releases_models)),
        Topic("What protects a patient", list(_protection(study, policy, trains))),
        Topic("What risk remains", list(_risks(study, site, policy, trains))),
        Topic("If a patient withdraws", list(_withdrawal())),
        Topic("What is kept, and for how long", list(_retention(study))),
    ]
    return Facts(f"{study.name}: what leaves {site or 'a hospital'}", shortened(proposal.digest), topics)


def _purpose(proposal: Proposal, site: str | None) -> Iterator[str]:
    study = proposal.study
    yield from _findings(study) if _has_several(study) else [_only_finding(study)]
    if study.trained_arms:
        where = f"The model learns at {listed(study.sites)}, and is tested there"
        where += f" and at {listed(study.external)}." if study.external else "."
    else:
        where = f"This study trains nothing. It tests a finished model at {listed(study.all_sites)}."
    if site in study.external and study.trained_arms:
        where += f" At {site} nothing is trained."
    yield f"{where} A server, run by the study lead, combines what the hospitals send."
    for name, arm in study.given_arms.items():
        if arm.source:
            kind = "someone else's program (an ONNX graph)" if arm.source.onnx else "a finished Ocufed model"
            yield f"The model {quoted(name)} is {kind}, from the file with SHA-256 {arm.source.sha256}."
    if proposal.init:
        yield f"Training starts from an earlier model, from the file with SHA-256 {proposal.init}."
    notes = {
        "the data": study.data_note,
        "ethics approval": study.ethics_approval,
        "the photographs' dates": study.dates,
        "the labels": study.reference_standard,
    }
    yield from (f"The study lead on {topic}: {quoted(text)}" for topic, text in notes.items() if text)


def _only_finding(study: Study) -> str:
    return (
        f"{_disease(study)} A computer model looks at {_PHOTOGRAPHS[study.task.images]}, and tells apart "
        f"{listed(map(quoted, class_titles(study)))}.{_scheme(study)}"
    )


def _findings(study: Study) -> Iterator[str]:
    disease = f"The disease is {study.disease}. " if study.disease else ""
    yield (
        f"{disease}One computer model looks at {_PHOTOGRAPHS[study.task.images]} for "
        f"{len(study.task.findings)} findings."
    )
    for name, own in studies_of(study).items():
        use = "It can refer a patient." if name in referring(study.task) else "It is only reported."
        yield f"The finding {finding_title(name)} is read from {labels_of(own)}.{_scheme(own)} {use}"


def _disease(study: Study) -> str:
    known = [_DISEASE_OF_LABEL.get(title.casefold()) for title in class_titles(study)]
    known.append(finding_title(study.task.name))
    disease = study.disease or (
        "diabetic retinopathy" if has_grades(study) else next(filter(None, known), "")
    )
    if not disease:
        return "The study file does not name the disease: ask the study lead to set `disease` in it."
    return f"The disease is {disease}."


def _scheme(study: Study) -> str:
    return " Referable means grade 2 or worse." if study.task.finding.scheme == "referable" else ""


def _read(study: Study, sites: Sequence[str], settings: SiteSettings | None) -> Iterator[str]:
    folder = f"in {settings.folder}" if settings else "that the hospital has prepared for the study"
    yield (
        f"The cropped photographs {folder}, their diagnoses ({_label_columns(study, settings)}), and "
        "the patient ids, which serve only to keep each patient's photographs together."
    )
    if _has_several(study):
        yield _taking_part(study, settings.policy if settings else None)
    if any(arm.pretrain for arm in study.arms.values()) and set(sites) & set(study.sites):
        yield "Photographs that have no diagnosis are used too, in a first stage of training."
    if any(arm.finetune for arm in study.arms.values()) and set(sites) & set(study.sites):
        yield "The photographs are read again in a later stage of training, which tunes more of the network."
    if isinstance(study.evaluation.split, SplitColumn):
        yield f"The column {quoted(study.evaluation.split.column)}, which says whom the model is tested on."
    for site in sites:
        for name in public_sets(study, site):
            yield f"At {site}, the public photographs {quoted(name)}."
    for name in public_sets_of_heads(study, settings.public if settings else None):
        where = f"in {settings.public[name]}" if settings else "if the hospital holds them"
        yield (
            f"The public photographs {quoted(name)} and their diagnoses, {where}. No noise protects those, "
            "so they must come from none of the study's patients. The hospital's software refuses them if it "
            "finds one of its own photographs there. It cannot recognise another photograph of a patient."
        )
    if release_of(study).summary != "statistics":
        return
    columns, compared = cohort_columns(study), [each.column for each in study.evaluation.compared]
    allowed = "the hospital has them and allows it"
    if settings:
        columns = [each for each in columns if each in map(column_name, settings.policy.columns)]
        compared, allowed = list(filter(settings.policy.allows_labels, compared)), "they are recorded"
    if columns:
        names = ("diagnosis" if each == SEVERITY else each for each in columns)
        yield f"To count and test patients by group, where {allowed}: {listed(names)}."
    recorded = [each for each in FROM_SHEET if each in columns]
    yield (
        "To test whether the diagnosis can be told without looking for the disease: each photograph's size, "
        "colour, brightness and sharpness"
        + (f"; and where {allowed}, {listed(recorded)}." if recorded else ".")
    )
    if compared:
        yield f"To compare with the model, where {allowed}: the readings in {listed(map(quoted, compared))}."


def _label_columns(study: Study, settings: SiteSettings | None) -> str:
    """Return the words for the columns that the study reads: of a site, those that its policy lists."""
    columns = list(dict.fromkeys(name for each in study.task.by_name.values() for name in each.columns))
    if settings:
        columns = list(filter(settings.policy.allows_labels, columns)) or columns
    return f"the {named('column', map(quoted, columns))}"


def _taking_part(study: Study, policy: Policy | None) -> str:
    text = (
        "A hospital takes part only in the findings whose column it has, and its own policy lists. "
        "An empty cell counts as unknown, and never as healthy."
    )
    if not policy:
        return text
    findings = study.task.findings
    allowed = [name for name, each in findings.items() if any(map(policy.allows_labels, each.columns))]
    text += f" This hospital's policy allows {findings_listed(allowed) or 'none'}"
    if barred := [name for name in findings if name not in allowed]:
        text += f", and keeps it out of {findings_listed(barred)}"
    return f"{text}."


def _protection(study: Study, policy: Policy | None, trains: bool) -> Iterator[str]:
    privacy = study.privacy
    if trains and _is_masked(study):
        yield (
            "Masks (secure aggregation). An update is what a hospital's photographs teach the model in one "
            "round of training. Each hospital adds secret random numbers to its update, which cancel only in "
            "the sum over all training hospitals. So the server can read that sum, and no hospital's part. "
            "The model's errors in training are summed in the same way."
        )
    if privacy.epsilon:
        first, *rest = epsilon_sentences(privacy.epsilon, privacy.delta)
        yield f"Noise (differential privacy). Random numbers blur all that is told of patients. {first}"
        yield from rest
        if _has_several(study):
            yield "That epsilon covers all findings together. It does not hide which a hospital labels."
    else:
        fewest = policy.min_cell if policy else Policy().min_cell
        whose = "," if policy else ", or the hospital's own minimum,"
        yield (
            f"No small groups. No count or sum that leaves describes fewer than {fewest} patients{whose} "
            "and nor does the difference between two, or from the hospital's earlier studies. The hospital "
            "merges or withholds such figures, holds a few more patients back, or refuses the study. It does "
            "say how many answers were wrong and how many files were left out, however few."
        )


def _risks(study: Study, site: str | None, policy: Policy | None, trains: bool) -> Iterator[str]:
    privacy = study.privacy
    if trains and _is_masked(study):
        two = "With two training hospitals, each can work out the other's update. " * (len(study.sites) == 2)
        yield (
            f"{two}Masks hide nothing from a server that works together with all the other hospitals. "
            "Whoever issues the hospitals' certificates could invent such partners, and must be trusted."
        )
        if _has_several(study):
            yield (
                "For a finding that no other training hospital labels, the masks hide nothing: that part of "
                "the sum, with any error told of it, is this hospital's alone. If only two label it, each "
                "can work out the other's part. Who labels what is known only once the study starts."
            )
    elif trains and _is_federated(study):
        yield (
            "This study has no secure aggregation: the server reads each hospital's own updates, which are "
            "what its photographs teach the model in each round of training."
        )
    if trains and unmasked_by_leaving_out(study):
        yield UNMASKED
    if privacy.epsilon:
        yield (
            "The noise limits what is learnt of one patient, and not of the hospital's patients as a whole. "
            "Where a hospital has no patient ids, it covers single photographs. It does not cover how long a "
            "hospital takes to answer, a failure over damaged files or over a photograph that is also in a "
            "public set, whether its data changed during the study, or a model from which the study starts."
        )
        yield from _shared_noise(study, site or study.sites[0], policy)
    elif trains:
        yield (
            "This study has no differential privacy, which is added noise. A determined attacker may learn "
            "something of single patients from updates and models, such as whether a given photograph was "
            "used. A server that sends crafted models can learn more."
        )
        if has_sums(study):
            yield (
                "If only some dozens of patients in all have the disease, the server can work out what the "
                "model measured in single patients' photographs, and their diagnoses, despite any masks. It "
                "does not learn their names."
            )
    else:
        yield "This study has no differential privacy, which is added noise: the test results are exact."
    yield (
        "Nothing protects against someone who can log in at the hospital, or against faults in the software, "
        "which has had no outside audit."
    )


def _shared_noise(study: Study, site: str, policy: Policy | None) -> Iterator[str]:
    """Yield the risk of counting on other sites' noise, unless this site's policy rules that out."""
    if not (peers := peers_sharing_noise(study, site)):
        return
    risk = "The guarantee then weakens if two or more of them work together with the server."
    if policy is None:
        yield (
            "A hospital adds all the noise that its patients need, unless it has chosen to trust the other "
            f"training hospitals, and to share the noise with them. {risk}"
        )
    elif not policy.whole_noise and set(peers) <= set(policy.peers):
        yield f"This hospital has chosen to trust {listed(peers)}, and shares the noise with them. {risk}"


def _withdrawal() -> Iterator[str]:
    yield (
        "The hospital can remove the patient's cropped photographs, rows, measurements and scores from "
        "Ocufed's folders, and keep them out of all later studies. It gets a receipt. Its own originals and "
        "backups are not touched. A study that is still running must be stopped, and begun again."
    )
    yield (
        "Nothing that has left can be called back. A trained model cannot forget a patient, and figures and "
        "reports stay as they are. Unless it has added noise, the next study leaves out a few more patients, "
        "so that comparing the two does not describe the one who withdrew. The hospital keeps a scrambled "
        "form of the patient's id and photographs for that, and so that no model is ever tested on a patient "
        "whom it has seen."
    )


def _retention(study: Study) -> Iterator[str]:
    models = "the models, " if study.trained_arms else ""
    yield (
        f"The server keeps {models}the test results and the record of the run, and the study lead can pass "
        "them on. Its working copies of each round are deleted when the run finishes, though no hospital can "
        "check that."
    )
    yield (
        "The hospital keeps each photograph's scores and measurements, a page of the model's worst errors "
        "with their photographs, and the log of what left."
    )
    yield "Ocufed sets no time limit on either. Agree on one with the study lead, in writing."


def _has_several(study: Study) -> bool:
    return len(study.task.by_name) > 1


def _is_federated(study: Study) -> bool:
    return any(arm.scope == "federated" for arm in study.arms.values())


def _is_masked(study: Study) -> bool:
    return study.privacy.secure_aggregation and _is_federated(study)
