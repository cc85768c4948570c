"""review.html, which opens from disk and draws only the photographs in view, and its list for the app."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import asdict
from importlib.resources import files
from itertools import islice
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader

from site_data_prep.digests import digest
from site_data_prep.errors import PrepError
from site_data_prep.exclusions import Category
from site_data_prep.files import write_atomically
from site_data_prep.image_record import ImageRecord
from site_data_prep.manifest import Tables, own_doubts
from site_data_prep.options import remembered
from site_data_prep.review.corrections import CORRECTIONS_FILE, Decisions, applied_corrections, doubt_key
from site_data_prep.site import REVIEW_FILE, REVIEW_LIST_FILE, SiteInfo

# A sheet for a whole archive, beside a folder of a few photographs, would otherwise swamp the page.
_MOST_WITHOUT_PICTURE = 5000
_LIST_FORMAT = 1

Item = dict[str, Any]


def write_review(
    site: Path,
    info: SiteInfo,
    tables: Tables,
    records: dict[str, ImageRecord],
    decisions: Decisions,
    accepted: Mapping[str, tuple[str, ...]] | None = None,
) -> None:
    """Write the page. `accepted` has, by source, the doubts that the manifest no longer lists.

    First come the photographs that need a box, then the doubtful, the sound, and what was left out.
    """
    items, by_hand, unseen = [], [], []
    for source, reason, category in tables.excluded[["source", "reason", "category"]].to_numpy():
        if source in records and records[source].preview:
            items.append(_item(source, records[source], ()))
        elif category == Category.BY_REVIEWER and source in decisions:
            by_hand.append({"source": source, "mark": decisions[source].photograph})
        else:
            unseen.append({"source": source, "reason": reason})
    kept = []
    for row in sorted(tables.manifest.to_dict("records"), key=lambda row: -len(_listed(row["review"]))):
        source = row["source"]
        doubts = [*_listed(row["review"]), *(accepted or {}).get(source, ())]
        item = _item(source, records.get(source, ImageRecord()), doubts)
        kept.append(item | {name: row[name] for name in ("image", "label", "patient")})
    items += [*kept, *by_hand, *unseen[:_MOST_WITHOUT_PICTURE]]
    head = {
        "format_version": _LIST_FORMAT,
        "corrections": as_rows(decisions),
        "excludesPoorQuality": remembered(site, {}).get("exclude_poor_quality", False),
        "notListed": max(len(unseen) - _MOST_WITHOUT_PICTURE, 0),
    }
    write_atomically(site / REVIEW_LIST_FILE, *(f"{json.dumps(line)}\n".encode() for line in [head, *items]))
    # The browser keeps changes under `draftKey` until `prepare` has taken them in.
    data = head | {"items": items, "draftKey": digest(str(site.resolve())), "file": CORRECTIONS_FILE}
    templates = Environment(loader=PackageLoader(__package__), autoescape=True)
    # Jinja would take longer to parse the scripts than all the rest takes.
    templates.globals["text_of"] = lambda name: (files(__package__) / "static" / name).read_text("utf-8")
    page = templates.get_template(REVIEW_FILE).render(name=site.resolve().name, info=info, data=data)
    write_atomically(site / REVIEW_FILE, page.encode("utf-8", "backslashreplace"))


def rewrite_review(site: Path, info: SiteInfo, tables: Tables, records: dict[str, ImageRecord]) -> None:
    """Write the page from what the site has stored, without looking at the originals."""
    by_hand = set(tables.excluded.loc[tables.excluded["category"] == Category.BY_REVIEWER, "source"])
    decisions = {}
    for (source, mark), each in sorted(applied_corrections(site).items(), key=lambda item: item[1].time):
        was_prepared = source in records and records[source].mark == mark
        if was_prepared or (source in by_hand and each.action == "exclude"):
            decisions[source] = each
    write_review(site, info, tables, records, decisions)


def as_rows(decisions: Decisions) -> list[list[Any]]:
    """Return decisions as the page's script reads them."""
    return [[source, asdict(each)] for source, each in sorted(decisions.items())]


def read_review(site: Path, count: int) -> Item:
    """Return the data of the page with only its first `count` items. The rest of the list is not read."""
    with (site / REVIEW_LIST_FILE).open("rb") as lines:
        head, *items = map(json.loads, islice(lines, 1 + count))
    if head["format_version"] > _LIST_FORMAT:
        raise PrepError(f"The site {site} was prepared by a newer Ocufed. Install that one.")
    return dict(head, items=items)


def is_listed(site: Path, source: str, mark: str) -> bool:
    """Whether the site's review shows this very photograph."""
    name = json.dumps(source).encode()
    with (site / REVIEW_LIST_FILE).open("rb") as lines:
        items = (json.loads(line) for line in lines if name in line)
        return any((item.get("source"), item.get("mark")) == (source, mark) for item in items)


def _listed(review: str) -> list[str]:
    return review.split("; ") if review else []


def _item(source: str, record: ImageRecord, doubts: Iterable[str]) -> Item:
    """Return what the page knows of a photograph. `doubts` may repeat those of the picture itself."""
    own = own_doubts(record)
    item = {
        "source": source,
        "preview": record.preview,
        "mark": record.mark,
        "size": [record.width, record.height],
        "crop": _crop(record),
        "doubts": [{"text": doubt, "key": doubt_key(doubt)} for doubt in doubts if doubt not in own],
    }
    if record.automatic:
        item["automatic"] = _crop(record.automatic)
    return item


def _crop(record: ImageRecord) -> Item:
    """Return one way of cropping a photograph: its place and its doubts, or the reason why it fails."""
    return {
        "box": None if record.category else record.turned_box or record.box,
        "angle": record.angle if record.turned_box else 0,
        "aperture": record.aperture,
        "reason": record.reason,
        "doubts": [
            {
                "text": doubt,
                "key": doubt_key(doubt),
                "ofCrop": doubt in record.crop_doubts,
                "ofQuality": doubt in record.faults,
            }
            for doubt in own_doubts(record)
        ],
    }
