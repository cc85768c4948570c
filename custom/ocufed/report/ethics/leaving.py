"""The table of what will leave a site: each kind of content, how much of it, and who sees it."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from ocufed.methods.head_method import PUBLIC_BASIS
from ocufed.release import release_of
from ocufed.report.ethics.amounts import Amount, amounts_of
from ocufed.report.sections.traffic import KINDS, meanings, size
from ocufed.study.plan import sent_in, trainers
from ocufed.study.planner import plan_study
from ocufed.study.schema import Study
from ocufed.updates.masks import Masks

_BOOKKEEPING = ("key", "task_id", "error", "gate_log")
# A dozen numbers, or their masked form, with their names.
_MOST_CURVES_BYTES = 300
_READERS = "The server, and the report's readers."


@dataclass(frozen=True)
class Outflow:
    """One row of the table."""

    kinds: tuple[str, ...]
    """The names under which the gate logs it."""
    title: str
    what: str
    amount: str
    seen_by: str


def outflows(study: Study, sites: Sequence[str], releases_models: bool) -> list[Outflow]:
    """Return the table's rows. Where the sites differ, a row has the most that any of them sends."""
    by_site = {site: amounts_of(study, site, releases_models) for site in sites}
    kinds = dict.fromkeys(kind for amounts in by_site.values() for kind in amounts)
    meaning, rows = meanings(study), []
    # Model-sized content comes first.
    for kind in sorted(kinds, key=lambda kind: _most(by_site, kind).bytes is None):
        if kind not in _BOOKKEEPING:
            senders = [site for site in sites if kind in by_site[site]]
            amount = _in_words(kind, _most(by_site, kind))
            if kind == PUBLIC_BASIS:
                amount += " Only the first training hospital that holds those photographs."
            elif len(senders) < len(sites):
                amount += " Training hospitals only."
            title = KINDS.get(kind, (kind,))[0]
            rows.append(Outflow((kind,), title, meaning.get(kind, ""), amount, _seen_by(study, kind, sites)))
    small = tuple(kind for kind in _BOOKKEEPING if kind != "key" or kind in kinds)
    what = "Which request a message answers, the totals sent, and on a failure its kind from a fixed list."
    seen_by = "The server."
    if "key" in small:
        what += " At the start, a public key, from which the hospitals make their masks."
        seen_by = "The server; the key also goes to the other hospitals."
    return [*rows, Outflow(small, "Bookkeeping", what, "A line with each message.", seen_by)]


def total_sentence(study: Study, sites: Sequence[str], releases_models: bool) -> str:
    """Return how much leaves a site in all, and when."""
    most = max(
        sum(amount.bytes or 0 for amount in amounts_of(study, site, releases_models).values())
        for site in sites
    )
    total = f"at most {size(most)} of a model's numbers, and" if most else "none of a model's numbers, only"
    return (
        f"In one run, a hospital sends {total} the text and tables above. A round that is cut off is sent "
        "again. The server can ask again, and run the whole study again, until the hospital revokes its "
        "approval. The hospital's own log shows each message that really left."
    )


def _most(by_site: Mapping[str, Mapping[str, Amount]], kind: str) -> Amount:
    sent = [amounts[kind] for amounts in by_site.values() if kind in amounts]
    return max(sent, key=lambda amount: (amount.bytes or 0, amount.messages))


def _in_words(kind: str, amount: Amount) -> str:
    often = "Once" if amount.messages == 1 else f"At most {amount.messages:,} times"
    if amount.bytes is not None:
        return f"{often}, {size(amount.bytes)} in all."
    if kind == "curves":
        return f"{often}, under {size(amount.messages * _MOST_CURVES_BYTES)} of text in all."
    if kind == "description":
        return f"{often}, a paragraph of text."
    return f"{often}, as tables of numbers."


def _seen_by(study: Study, kind: str, sites: Sequence[str]) -> str:
    if kind in ("local_model", PUBLIC_BASIS):
        return "The server, and the other hospitals."
    if kind == "curves" and study.privacy.secure_aggregation and not study.privacy.epsilon:
        return (
            "The server and the report's readers, only as a sum over the training hospitals. Of a hospital's "
            "own models, only the round that it kept leaves."
        )
    if not (hidden := set(_whether_masked(study, kind, sites))):
        return _READERS
    if hidden == {True}:
        return "The server, only as a sum over the training hospitals."
    if hidden == {False}:
        return "The server, hospital by hospital."
    return "The server, only as a sum, except where one hospital trains on public photographs."


def _whether_masked(study: Study, kind: str, sites: Sequence[str]) -> Iterator[bool]:
    """Yield, for each stage in which one of the sites sends this kind of update, whether masks hide it."""
    release = release_of(study)
    for stage in plan_study(study).stages.values():
        sent = any(kind in kinds for kinds in sent_in(study, stage).values())
        if sent and not stage.at_sites and set(sites) & set(trainers(study, stage)):
            yield isinstance(release.codec(stage), Masks)
