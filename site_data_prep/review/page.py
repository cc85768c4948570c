"""review.html: one page that opens from disk, and draws only the photographs in view."""

from dataclasses import asdict
from importlib.resources import files
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader

from site_data_prep.digests import digest
from site_data_prep.exclusions import Category
from site_data_prep.files import write_atomically
from site_data_prep.image_record import ImageRecord
from site_data_prep.manifest import Tables
from site_data_prep.review.corrections import CORRECTIONS_FILE, Corrections
from site_data_prep.site import REVIEW_FILE, SiteInfo

# A sheet for a whole archive, beside a folder of a few photographs, would otherwise swamp the page.
_MOST_WITHOUT_PICTURE = 5000


def write_review(
    site: Path, info: SiteInfo, tables: Tables, records: dict[str, ImageRecord], decisions: Corrections
) -> None:
    """First come the photographs that need a box, then the doubtful, the sound, and what was left out."""
    items, by_hand, unseen = [], [], []
    for source, reason, category in tables.excluded[["source", "reason", "category"]].to_numpy():
        item = {"source": source, "notes": [reason]}
        if source in records and records[source].preview:
            items.append(
                item
                | _pictures(records[source])
                | {
                    "doubtful": True,
                    "boxSuffices": category != Category.POOR_QUALITY and source not in decisions,
                }
            )
        elif category == Category.BY_REVIEWER and source in decisions:
            by_hand.append(item | {"mark": decisions[source].photograph})
        else:
            unseen.append(item)
    kept: list[dict[str, Any]] = []
    for row in tables.manifest.to_dict("records"):
        record = records.get(row["source"], ImageRecord())
        notes = row["review"].split("; ") if row["review"] else []
        item = {name: row[name] for name in ("source", "image", "label", "patient")} | _pictures(record)
        kept.append(
            item
            | {"notes": notes, "doubtful": bool(notes), "boxSuffices": set(notes) <= set(record.crop_doubts)}
        )
    items += [*sorted(kept, key=lambda item: -len(item["notes"])), *by_hand, *unseen[:_MOST_WITHOUT_PICTURE]]
    data = {
        "items": items,
        "corrections": [[source, asdict(each)] for source, each in decisions.items()],
        # The browser keeps changes under this key until `prepare` has taken them in.
        "draftKey": digest(str(site.resolve())),
        "file": CORRECTIONS_FILE,
    }
    templates = Environment(loader=PackageLoader("site_data_prep", "review"), autoescape=True)
    # Jinja would take longer to parse the scripts than all the rest takes.
    templates.globals["text_of"] = lambda name: (files(__package__) / name).read_text("utf-8")
    page = templates.get_template(REVIEW_FILE).render(
        name=site.resolve().name, info=info, not_listed=max(len(unseen) - _MOST_WITHOUT_PICTURE, 0), data=data
    )
    write_atomically(site / REVIEW_FILE, page.encode("utf-8", "backslashreplace"))


def _pictures(record: ImageRecord) -> dict[str, Any]:
    return {
        "preview": record.preview,
        "mark": record.mark,
        "size": [record.width, record.height],
        "box": record.turned_box or (record.box if record.image else None),
        "angle": record.angle if record.turned_box else 0,
        "aperture": record.aperture,
    }
