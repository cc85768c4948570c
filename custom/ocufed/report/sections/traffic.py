"""What left each site, from the logs of the sites' gates. It is written for an ethics board."""

from collections.abc import Iterator

from ocufed.evaluation.findings import has_combined_decision
from ocufed.report.run import FinishedRun, Run
from ocufed.report.sections import Block, Paragraph, Section
from ocufed.report.table import Entry, Row, Table, whole
from ocufed.report.wording import counted, named, quoted, site_title
from ocufed.study.privacy import is_masked, unmasked_by_leaving_out
from ocufed.study.records import ALL_SITES, Traffic
from ocufed.study.schema import Study

# A kind that is not listed here is still shown, under its name in the log.
KINDS = {
    "weights": ("Model updates", "The numbers that make up the model, after training on the site's images."),
    "variates": ("Training corrections", "How the site's images pull the model, on average."),
    "moments": ("Image averages", "Averages, over all training images, of what the model measures in each."),
    "gradient": ("Suggested changes", "How the model should change, averaged over all training images."),
    "noised_moments": ("Noised averages", "Sums of what the model measures in images, with random noise."),
    "noised_gradient": ("Noised changes", "How the model should change, summed over patients, with noise."),
    "noised_calibration": (
        "Noised errors",
        "How far the model's scores are from the diagnoses, summed over patients, with noise.",
    ),
    "public_basis": (
        "Summary of public photographs",
        "What the model measures in the public photographs, and a first model from them. It has no noise, "
        "and is made from no photograph of the hospital's patients.",
    ),
    "histograms": ("Noised test results", "How many patients scored within fixed ranges, with random noise."),
    "key": ("Keys", "A public key, with which sites agree on random numbers that hide their updates."),
    "local_model": (
        "The site's own models",
        "Both the study and the site allowed them to leave. Other sites may receive them, to test them.",
    ),
    "statistics": (
        "Test results",
        "Counts and figures for groups of patients, as in the report, and how many images "
        "scored within each of some ranges. Sites that train together may receive those last counts. Also "
        "how well the diagnosis follows from the way the photographs were taken, and from age and sex. "
        "To choose a threshold, a site sends its own choice, and such counts of patients, partly rounded.",
    ),
    "curves": ("Training progress", "The model's average error in each round, and the number of images."),
    "description": (
        "Site description",
        "How many images were used or left out and why, such as those that a model had seen before, how they "
        "were cropped, and the computer's type. For an exact head, also whether each class has enough "
        "patients to hide a few among them.",
    ),
    **dict.fromkeys(("receipt", "task_id"), ("Acknowledgements", "Which request a message answers.")),
    "error": ("Failure notices", "The kind of a failure, from a fixed list."),
    "gate_log": ("Totals sent", "The sums from which this table is made."),
}
_PRIVATE = {
    "curves": "Empty under differential privacy.",
    "description": "How the images were cropped and graded, and the computer's type.",
}
_UPDATE = (
    "They also tell how often the old and the new model disagree, among the cases and among the others. The "
    "list of those patients stays at the site."
)
_SEVERAL_FINDINGS = {
    "description": "Also which of the study's findings the site labels.",
    "gradient": "With it goes the model's average error for each finding.",
    "statistics": "These come for each finding that the site labels.",
    "histograms": "These come for each finding that the site labels.",
}
_COMBINED = (
    "For the decision to refer, they also tell how many patients have any referring finding that the site "
    "labels, how many have none, and what share of each the model refers."
)
UNMASKED = (
    "With each site left out in turn, the server could subtract two sums, and so read one site's first "
    "update of each model."
)
_MIXED = "includes what the pooled arm sent, which this run's record does not tell apart"


def traffic_section(run: Run) -> Section:
    """Return the table of what left each site, with a plain account of each kind of content."""
    study = run.study
    told = [site for site in study.all_sites if site in run.record.traffic]
    sent = [run.record.traffic[site] for site in told]
    logs = [{each.kind: each for each in log if not each.pooled} for log in sent]
    seen = dict.fromkeys(kind for log in logs for kind in log)
    kinds = [kind for kind in KINDS | seen if kind in seen]
    meaning = meanings(study)
    rows = [Row(KINDS.get(kind, [kind])[0], [_entry(log.get(kind)) for log in logs]) for kind in kinds]
    pooled = [arm for arm in study.arms if run.is_pooled(arm)]
    mixed = pooled and not any(each.pooled for log in sent for each in log)
    totals = [
        Entry(size(total), note=_MIXED if mixed and site == min(study.sites) else "", data={"bytes": total})
        for site, log in zip(told, logs, strict=True)
        for total in [sum(each.bytes for each in log.values())]
    ]
    cells = [whole(run.record.sites[site].min_cell) for site in told]
    rows.append(Row("In all", totals, strong=True))
    if not run.private:
        rows.append(Row("Fewest patients in a reported group", cells))
    legend = (
        "The size of the content, without the messages that open and keep the connection. Each site's last "
        "message, which carried these totals, is not in them."
    )
    sites = [site_title(study, site) for site in told]
    blocks: list[Block] = [
        Paragraph(
            "A program at each site checks every message before it leaves, lets out only fixed kinds of "
            "content, and records each in the site's file gate.jsonl. None of the kinds holds a photograph, "
            "a file name, a patient id or a row per patient."
        ),
        Table("traffic", "What left each site", ("", "Kind"), sites, rows, legend, "open"),
        *(Paragraph(meaning[kind], f"{KINDS[kind][0]}.", "term") for kind in kinds if kind in KINDS),
        Paragraph(" ".join(protection(run))),
    ]
    if run.record.simulated:
        text = "This run was a simulation: all sites ran on one machine, and nothing crossed a network."
        if pooled:
            text += (
                f" The pooled {named('arm', map(quoted, pooled))} read every training site's photographs "
                "directly, which real hospitals cannot do."
            )
            if not mixed:
                text += " That training is not counted in the table."
        blocks.append(Paragraph(text))
    return Section("traffic", "What left each site", blocks)


def meanings(study: Study) -> dict[str, str]:
    """Return what each kind of content is in this study."""
    meaning = {kind: text for kind, (_, text) in KINDS.items()}
    if study.update:
        meaning["statistics"] += f" {_UPDATE}"
    meaning |= _PRIVATE if study.privacy.epsilon else {}
    if len(study.task.by_name) > 1:
        meaning |= {kind: f"{meaning[kind]} {more}" for kind, more in _SEVERAL_FINDINGS.items()}
    if has_combined_decision(study):
        meaning["statistics"] += f" {_COMBINED}"
        meaning["histograms"] += " They also tell, with noise, how many patients the model would refer."
    return meaning


def protection(run: Run) -> Iterator[str]:
    """Yield sentences on whether the run had secure aggregation and differential privacy."""
    privacy = run.study.privacy
    if privacy.secure_aggregation and any(stage.scope == "federated" for stage, _ in run.stages):
        rounds = [
            each for stage, record in run.stages if is_masked(run.study, stage) for each in record.rounds
        ]
        losses = " and losses" if all(list(each.training) == [ALL_SITES] for each in rounds) else ""
        keys = ", with unsigned keys, since a simulation has no certificates" if run.record.simulated else ""
        yield (
            f"The sites masked their updates{losses}, and the server read only their sum (secure "
            f"aggregation{keys})."
        )
        if run.has_several_findings:
            yield from run.of_each(_not_hidden, "For every finding,")
        if unmasked_by_leaving_out(run.study):
            yield UNMASKED
    elif run.study.trained_arms:
        yield "This run had no secure aggregation, which hides each site's own updates from the server."
    if privacy.epsilon:
        yield (
            f"Each site spent epsilon {privacy.epsilon:g} with delta {privacy.delta:g}, for each patient, "
            "on all that it released (differential privacy). The noise is secret, so the run cannot be "
            "repeated exactly."
        )
    else:
        yield (
            "Whatever is computed from patients' images, a model above all, can reveal something of them to "
            "a determined attacker. This run added no noise against that (differential privacy)."
        )


def _not_hidden(run: FinishedRun) -> Iterator[str]:
    if len(run.study.sites) == 1:
        yield f"Only {run.study.sites[0]} had labels, so the masks hid nothing of that head's training."


def size(count: int) -> str:
    """Return a number of bytes as text, such as "1.2 MB"."""
    for unit, factor in (("TB", 1e12), ("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if count >= factor:
            return f"{count / factor:,.1f} {unit}"
    return f"{count} B"


def _entry(traffic: Traffic | None) -> Entry:
    if traffic is None:
        return Entry("none", data={"bytes": 0, "messages": 0})
    data = {"bytes": traffic.bytes, "messages": traffic.messages}
    return Entry(size(traffic.bytes), counted(traffic.messages, "message"), data=data)
