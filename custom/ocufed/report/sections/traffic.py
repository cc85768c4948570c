"""What left each site, from the logs of the sites' gates. It is written for an ethics board."""

from ocufed.report.run import FinishedRun
from ocufed.report.sections import Block, Paragraph, Section
from ocufed.report.table import Entry, Row, Table, whole
from ocufed.report.wording import counted, named, site_title
from ocufed.study.records import Traffic

# A kind that is not listed here is still shown, under its name in the log.
KINDS = {
    "weights": ("Weight updates", "The model's weights after a round of training at the site."),
    "variates": ("SCAFFOLD variates", "Changes in the site's mean gradient."),
    "moments": (
        "Feature moments",
        "The mean and mean square of each feature over the site's training images.",
    ),
    "gradient": (
        "Gradients",
        "The gradient of the model's last layer, averaged over the site's training images.",
    ),
    "local_model": (
        "Own models",
        "Local or personalized models, which both the study and the site's policy released. Local models "
        "go on to the other sites, to be tested there.",
    ),
    "statistics": (
        "Statistics",
        "The cohort's counts, the figures of this report, and score bins: for ranges of scores, the "
        "numbers of patients and of positive and negative images, and their mean score. The other training "
        "sites receive the test bins, to compute the AUC over all sites.",
    ),
    "curves": ("Curves", "A round's mean losses, its numbers of images, and how many were classed rightly."),
    "description": (
        "Description",
        "Numbers of images by split and by reason for exclusion, the preprocessing, the processor and "
        "versions.",
    ),
    "receipt": ("Receipts", "Which step of the run a message answers."),
    "error": ("Errors", "The kind of a failure, from a fixed list."),
    "gate_log": ("Log totals", "The sums from which this table is made."),
}


def traffic_section(run: FinishedRun) -> Section:
    study = run.study
    logs = [{each.kind: each for each in run.record.traffic.get(site, [])} for site in study.all_sites]
    seen = dict.fromkeys(kind for log in logs for kind in log)
    kinds = [kind for kind in KINDS | seen if kind in seen]
    rows = [Row(KINDS.get(kind, [kind])[0], [_entry(log.get(kind)) for log in logs]) for kind in kinds]
    totals = [sum(each.bytes for each in log.values()) for log in logs]
    rows.append(Row("In all", [Entry(size(total), data={"bytes": total}) for total in totals], strong=True))
    cells = [whole(run.record.sites[site].min_cell) for site in study.all_sites]
    rows.append(Row("Minimum cell size, patients", cells))

    blocks: list[Block] = [
        Paragraph(
            "Every answer of a site passes one gate at that site, which lets out only the listed kinds of "
            "content and logs each with its size and checksum. None of the kinds holds an image, a file "
            "name, a patient id or a row per patient. The site keeps the full log, gate.jsonl."
        ),
        Table(
            "traffic",
            "What left each site",
            ("", "Kind"),
            [site_title(study, site) for site in study.all_sites],
            rows,
            "Sizes of the content, without FLARE's own framing and its messages for signing in and keeping "
            "the connection. Each site's last message, which carried these totals, is not in them.",
            "open",
        ),
        *(Paragraph(KINDS[kind][1], f"{KINDS[kind][0]}.", "term") for kind in kinds if kind in KINDS),
        Paragraph(
            "Weights and gradients are computed from patients' images, and can reveal something of them to "
            "a determined attacker. Ocufed applies neither differential privacy nor secure aggregation."
        ),
    ]
    if run.record.simulated:
        text = "This run was a simulation: all sites ran on one machine, and nothing crossed a network."
        if pooled := [name for name, arm in study.arms.items() if arm.strategy == "pooled"]:
            text += (
                f" The pooled {named('arm', pooled)} read every training site's images directly, past the "
                f"gates, and what it sent is counted under {min(study.sites)}. Real hospitals cannot run "
                "such an arm."
            )
        blocks.append(Paragraph(text))
    return Section("traffic", "What left each site", blocks)


def size(count: int) -> str:
    for unit, factor in (("TB", 1e12), ("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if count >= factor:
            return f"{count / factor:,.1f} {unit}"
    return f"{count} B"


def _entry(traffic: Traffic | None) -> Entry:
    if traffic is None:
        return Entry("none", data={"bytes": 0, "messages": 0})
    data = {"bytes": traffic.bytes, "messages": traffic.messages}
    return Entry(size(traffic.bytes), counted(traffic.messages, "message"), data=data)
