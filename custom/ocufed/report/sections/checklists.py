"""Where the run answers the items of TRIPOD+AI, STARD-AI and CLAIM, and what the authors must supply."""

from collections.abc import Container, Mapping, Sequence
from importlib.resources import files
from typing import NamedTuple

import yaml

from ocufed.evaluation.columns import SEVERITY
from ocufed.report.run import FinishedRun, Run
from ocufed.report.sections import EACH_FINDING, Block, Paragraph, Section
from ocufed.report.sections.performance import has_heterogeneity
from ocufed.report.table import Entry, Row, Table
from ocufed.report.wording import capital, has_grades

_NOTHING, _ALL = "nothing", "all of it"


class _Item(NamedTuple):
    number: str
    topic: str
    where: str
    supply: str


def _holds(run: FinishedRun) -> dict[str, bool]:
    """Return which of the items' conditions the run of one finding meets."""
    sites = run.evaluation.sites.values()
    return {
        "external": any(
            found.pooled.metrics["auc"].value is not None
            for site in run.study.external
            for model, found in run.tested_at(site).items()
            if not run.trained_at(site, model.arm)
        ),
        "external_cohort": bool(run.study.sites)
        and any(run.evaluation.sites[site].cohort for site in run.study.external),
        "external_sites": bool(run.study.external),
        "splits": any(cell.by_outcome for site in sites for fold in site.splits for cell in fold),
        "severity": has_grades(run.study)
        and any(c.column == SEVERITY and c.values for s in sites if s.cohort for c in s.cohort.cells),
        "graders": any(each and each.kind == "grades" for site in sites for each in site.compared),
        "primary": bool(run.study.primary_arm),
        **{key: bool(getattr(run.study, key)) for key in ("ethics_approval", "dates", "reference_standard")},
        "cohort": any(site.cohort for site in sites),
        "characteristics": any(c.column != SEVERITY for s in sites if s.cohort for c in s.cohort.cells),
        "subgroups": any(cell.column != SEVERITY for site in sites for cell in site.subgroups),
        "auc": run.has("auc"),
        "decisions": run.has("sensitivity") or run.has("accuracy"),
        "counts": run.has("accuracy"),
        "trained": bool(run.study.trained_arms),
        "internal": bool(run.study.trained_arms) and run.has("auc"),
        "several_sites": len(run.study.sites) > 1,
        "heterogeneity": has_heterogeneity(run),
        "ensemble": any(arm.model.ensemble > 1 for arm in run.study.arms.values()),
        "updated": bool(run.record.init) or any(arm.personalize for arm in run.study.arms.values()),
    }


def checklists_section(run: Run, others: Sequence[Section], by_finding: Sequence[Section] = ()) -> Section:
    """Return the checklists, with each item linked to the one of `others` that answers it.

    An item that only the findings' own sections answer, `by_finding`, is linked to where those begin.
    """
    links = {each.anchor: Entry(f"{each.title}, for each finding", link=EACH_FINDING) for each in by_finding}
    links |= {other.anchor: Entry(other.title, link=other.anchor) for other in others}
    met = [_holds(part) for part in run.parts]
    holds = {condition: any(each[condition] for each in met) for condition in met[0]}
    holds["patient_ids"] = not run.without_ids(run.study.sites)
    checklists = yaml.safe_load(files("ocufed.report").joinpath("checklists.yaml").read_text("utf-8"))
    blocks: list[Block] = []
    for name, checklist in checklists.items():
        items = [_item(number, item, holds, links) for number, item in checklist["items"].items()]
        blocks.append(Paragraph(_tally(items), f"{checklist['title']}."))
        rows = [
            Row(
                item.number,
                [
                    Entry(capital(item.topic)),
                    links.get(item.where, Entry()),
                    Entry(capital(item.supply)),
                ],
            )
            for item in items
        ]
        columns = ["Topic", "Answered under", "The authors supply"]
        title = f"{checklist['title']}, item by item"
        legend = f"Item numbers of {checklist['source']}, in our words."
        blocks.append(Table(name, title, ("", "Item"), columns, rows, legend, "folded", prose=True))
    return Section("checklists", "Reporting checklists", blocks)


def _item(number: str, item: dict[str, str], holds: Mapping[str, bool], anchors: Container[str]) -> _Item:
    """Return where the report answers one item of a checklist, and what the authors must add."""
    if "needs" in item and not holds[item["needs"]]:
        return _Item(number, item["topic"], "", "nothing: it does not apply")
    if item.get("where") in anchors and ("if" not in item or holds[item["if"]]):
        left = _NOTHING if "unless" in item and holds[item["unless"]] else item.get("supply", _NOTHING)
        return _Item(number, item["topic"], item["where"], left)
    return _Item(number, item["topic"], "", _ALL)


def _tally(items: list[_Item]) -> str:
    """Return the sentences that count the answered items, and list the unanswered ones."""
    whole = sum(item.supply == _NOTHING for item in items)
    part = sum(bool(item.where) for item in items) - whole
    left = "; ".join(f"{item.number}\N{NO-BREAK SPACE}{item.topic}" for item in items if item.supply == _ALL)
    return (
        f"Of {len(items)} items, this report answers {whole}, and part of {part} more. "
        f"The authors must complete those, and answer these in full: {left}."
    )
