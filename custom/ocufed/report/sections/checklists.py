"""Where the run answers the items of TRIPOD+AI and CLAIM, and what the authors must still supply."""

from collections.abc import Mapping, Sequence
from importlib.resources import files

import yaml

from ocufed.report.run import FinishedRun
from ocufed.report.section import Block, Paragraph, Section
from ocufed.report.table import Entry, Row, Table
from ocufed.report.wording import capital


def section(run: FinishedRun, others: Sequence[Section]) -> Section:
    titles = {other.anchor: other.title for other in others}
    sites = run.evaluation.sites.values()
    holds = {
        "external": any(run.tested_at(site) for site in run.study.external),
        "several_sites": len(run.study.sites) > 1,
        "subgroups": any(site.subgroups for site in sites),
        "characteristics": any(c.column != "label" for s in sites if s.cohort for c in s.cohort.cells),
        "ensemble": any(arm.model.ensemble > 1 for arm in run.study.arms.values()),
        "personalized": any(arm.personalize for arm in run.study.arms.values()),
        "patient_ids": all(site.has_patient_ids for site in run.record.sites.values()),
    }
    checklists = yaml.safe_load(files("ocufed.report").joinpath("checklists.yaml").read_text("utf-8"))
    blocks: list[Block] = []
    for name, checklist in checklists.items():
        items = {number: _settled(item, holds, titles) for number, item in checklist["items"].items()}
        answered = {number: item for number, item in items.items() if "where" in item}
        left = [f"{number} {item['topic']}" for number, item in items.items() if number not in answered]
        whole = sum("supply" not in item for item in answered.values())
        text = (
            f"Of {len(items)} items, this report answers {whole} and part of {len(answered) - whole} more. "
            f"The authors must supply the rest of those, and all of these: {'; '.join(left)}."
        )
        rows = [
            Row(
                number,
                [
                    Entry(capital(item["topic"])),
                    Entry(titles[item["where"]], link=item["where"]) if number in answered else Entry(),
                    Entry(capital(item.get("supply", "nothing") if number in answered else "all of it")),
                ],
            )
            for number, item in items.items()
        ]
        columns = ["Topic", "Answered under", "The authors supply"]
        title, legend = (
            f"{checklist['title']}, item by item",
            f"Item numbers of {checklist['source']}, in our words.",
        )
        blocks.append(Paragraph(text, f"{checklist['title']}."))
        blocks.append(Table(name, title, ("", "Item"), columns, rows, legend, "folded", prose=True))
    return Section("checklists", "Reporting checklists", blocks)


def _settled(item: dict[str, str], holds: Mapping[str, bool], titles: Mapping[str, str]) -> dict[str, str]:
    """An item is the authors' alone where the run lacks what would answer it."""
    answered = item.get("where") in titles and ("if" not in item or holds[item["if"]])
    return item if answered else {"topic": item["topic"]}
