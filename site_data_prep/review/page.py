"""review.html: one page that opens from disk, and draws only the photographs in view."""

import hashlib
from pathlib import Path

from jinja2 import Environment, PackageLoader

from site_data_prep.exclusions import Exclusion
from site_data_prep.files import write_atomically
from site_data_prep.manifest import Kept
from site_data_prep.outcome import Outcome
from site_data_prep.review.corrections import CORRECTIONS_FILE, Correction
from site_data_prep.site import REVIEW_FILE, SiteInfo

# A sheet for a whole archive, beside a folder of a few photographs, would otherwise swamp the page.
_MOST_WITHOUT_PICTURE = 5000


def write_review(
    site: Path,
    info: SiteInfo,
    kept: list[Kept],
    exclusions: list[Exclusion],
    outcomes: dict[str, Outcome],
    decisions: dict[str, Correction],
) -> None:
    """First come the photographs that need a box, then the doubtful, the sound, and what was left out."""
    shown = [each for each in exclusions if each.source in outcomes and outcomes[each.source].preview]
    pictured = {each.source for each in shown}
    unseen = [each for each in exclusions if each.source not in pictured]
    items = [
        _item(each.source, outcomes[each.source], [each.reason], kept=False)
        | {"doubtful": each.source not in decisions or decisions[each.source].action != "exclude"}
        for each in shown
    ]
    items += [
        _item(each.entry.source, each.outcome, list(each.doubts), kept=True)
        | {"label": each.entry.label, "patient": each.patient, "doubtful": bool(each.doubts)}
        for each in sorted(kept, key=lambda each: -len(each.doubts))
    ]
    items.sort(key=lambda item: not item["doubtful"])
    items += [{"source": each.source, "notes": [each.reason]} for each in unseen[:_MOST_WITHOUT_PICTURE]]
    corrections = [
        [source, {"action": each.action, "box": each.box, "turn": each.turn}]
        for source, each in decisions.items()
    ]
    # The browser keeps changes under this key until `prepare` has taken them in.
    draft_key = hashlib.sha256(bytes(site.resolve())).hexdigest()[:16]
    template = Environment(loader=PackageLoader("site_data_prep", "review"), autoescape=True).get_template(
        REVIEW_FILE
    )
    page = template.render(
        name=site.resolve().name,
        info=info,
        corrections_file=CORRECTIONS_FILE,
        not_listed=max(len(unseen) - _MOST_WITHOUT_PICTURE, 0),
        data={"items": items, "corrections": corrections, "draftKey": draft_key, "file": CORRECTIONS_FILE},
    )
    write_atomically(site / REVIEW_FILE, page.encode("utf-8", "backslashreplace"))


def _item(source: str, outcome: Outcome, notes: list[str], kept: bool) -> dict[str, object]:
    return {
        "source": source,
        "notes": notes,
        "image": outcome.image if kept else "",
        "preview": outcome.preview,
        "size": [outcome.width, outcome.height],
        "box": outcome.box if outcome.image else None,
    }
