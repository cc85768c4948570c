"""One page for an ethics board, from the study file alone: what will leave a site, and what is promised."""

from collections.abc import Iterator

from ocufed.evaluation.columns import cohort_columns
from ocufed.report.figure import render
from ocufed.report.sections.traffic import KINDS, UNMASKED
from ocufed.report.wording import DISCLAIMER, listed
from ocufed.study.planner import plan_study
from ocufed.study.privacy import unmasked_by_leaving_out
from ocufed.study.schema import Study


def ethics_page(study: Study) -> str:
    """Return the HTML of the page for an ethics board."""
    return render(
        "ethics.html",
        study=study,
        sites=listed(study.sites),
        external=listed(study.external),
        leaving=list(_leaving(study)),
        promised=list(_promised(study)),
        not_promised=list(_not_promised(study)),
        disclaimer=DISCLAIMER,
    )


def _leaving(study: Study) -> Iterator[tuple[str, str, str]]:
    """Yield each kind of content that will leave a site: its name, what it is, and who sees it.

    Pooled arms are not listed, because no hospital can run one.
    """
    privacy, plan = study.privacy, plan_study(study)
    federated = [stage.method for stage in plan.stages.values() if stage.scope == "federated"]
    hidden = (
        "The server, only as a sum over all training sites" if privacy.secure_aggregation else "The server"
    )
    for kind in dict.fromkeys(kind for each in federated for kinds in each.sends.values() for kind in kinds):
        yield *KINDS.get(kind, (kind, "")), f"{hidden}. Every site gets the model that is made of them."
    if study.share_local_models and any(model.kind != "global" for model in plan.models):
        yield KINDS["local_model"][0], "Only if the site's policy allows it.", "The server, and other sites."
    readers = "The server, and the report's readers."
    if privacy.epsilon:
        yield *KINDS["histograms"], readers
        yield "Site description", "How the images were cropped and graded, and the computer's type.", readers
    else:
        title, text = KINDS["statistics"]
        text += f" Groups are by {listed(cohort_columns(study))}"
        if compared := [each.column for each in study.evaluation.compared]:
            text += f", and the models are compared with {listed(compared)}"
        yield (
            title,
            f"{text}, where the site allows it.",
            readers,
        )
        if study.trained_arms:
            yield *KINDS["curves"], readers
        yield *KINDS["description"], readers
    kinds = ["task_id", "error", "gate_log"]
    if privacy.secure_aggregation:
        kinds.insert(0, "key")
    yield "Bookkeeping", " ".join(KINDS[kind][1] for kind in kinds), "The server; keys go on to other sites."


def _promised(study: Study) -> Iterator[str]:
    privacy = study.privacy
    yield (
        "No photograph, file name, patient id or row per patient leaves: the site checks and logs each "
        "message."
    )
    yield "No study can change the site's policy, and the site refuses requests for its files and logs."
    if privacy.secure_aggregation:
        yield (
            "Secure aggregation: a server that follows the protocol cannot read one site's update, and no "
            "server can slip in keys of its own."
        )
    if privacy.epsilon:
        yield (
            f"Differential privacy, with epsilon {privacy.epsilon:g} and delta {privacy.delta:g} for the "
            "whole study: noise makes all that leaves, the models and the report nearly as likely with "
            "any one patient, and all their photographs, as without. The site works out the noise "
            "itself, and books the cost in its own ledger."
        )
    else:
        yield (
            "Groups under the site's minimum size, 5 patients unless it sets another, are merged or withheld."
        )


def _not_promised(study: Study) -> Iterator[str]:
    privacy = study.privacy
    if study.trained_arms and not privacy.secure_aggregation:
        yield "The server reads each site's own updates: this study has no secure aggregation."
    elif study.trained_arms:
        text = (
            "Only updates are summed: all else in the table is seen site by site. A server that sends "
            "crafted models can still learn about one site's update. "
        )
        if len(study.sites) == 2:
            text += "With two training sites, each can work out the other's update. "
        yield text + (
            "The sum hides nothing from a server that works together with all the other sites, and whoever "
            "issues the sites' certificates must be trusted."
        )
    if unmasked_by_leaving_out(study):
        yield UNMASKED
    if not study.trained_arms:
        yield "This study has no differential privacy: the test results are exact."
    elif not privacy.epsilon:
        yield (
            "This study has no differential privacy. Updates and models can reveal something of single "
            "patients, for example whether a given photograph was used."
        )
    else:
        yield (
            "The guarantee limits what is learnt of one patient, and not of the hospital's patients as a "
            "whole. Where a site has no patient ids, it covers single photographs. It adds up over "
            "studies. It does not cover how long a site takes to answer, a site's failure over damaged "
            "files, whether its data changed during the study, or a model from which the study starts."
        )
        if privacy.secure_aggregation and len(study.sites) > 2:
            yield (
                "The training sites share the noise, so the guarantee weakens if two or more of them work "
                "together with the server. A site can avoid that by adding all the noise itself, with the "
                "setting whole_noise in its policy."
            )
    yield "Nothing protects against someone who can log in at the site, or against faults in the software."
