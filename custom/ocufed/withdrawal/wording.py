"""What a withdrawal says: beforehand, with names, and afterwards in a receipt that names nobody."""

from collections.abc import Iterator
from datetime import UTC, datetime

from ocufed.withdrawal.plan import Plan
from ocufed.withdrawal.runs import Run
from site_data_prep.questions import Question, as_question
from site_data_prep.spelling import as_typed

_UNCHANGED = (
    "These studies, their reports and their models are unchanged, here and wherever they were sent. What a "
    "model learned from the patient stays in it: only a study that is run afresh leaves the patient out."
)
_UNKNOWN = Question(
    "The site does not know the runs that Ocufed 0.2.0 or older made.",
    "results",
    "If there are any, run the command again with --kit or --results.",
    "If there are any, ask whoever ran them to withdraw the patient there too.",
)
_NOT_TOUCHED = (
    "Not touched: your own photographs and sheet, backups, copies of the site or of a run, downloaded "
    "corrections, and predictions."
)


def describe(plan: Plan) -> str:
    """Return whom the plan is about and what would go. It names the patient and their photographs."""
    removal = plan.removal
    lines = [f"Patient {', '.join(removal.ids)}" if removal.ids else "This patient is not in the manifest."]
    if len(set(map(as_typed, removal.ids))) > 1:
        lines.append("Identical photographs made these ids one patient, so all of them go.")
    lines += [f"  {source}" for source in removal.sources]
    lines += [
        f"The site also has a patient '{other}', who stays. If that is the same person, withdraw them too."
        for other in removal.similar_ids
    ]
    lines += ["This will go:", *_counts(plan)]
    if places := [*(part.site for part in plan.parts), *(run.folder for run in plan.traces.runs)]:
        lines += ["From the site, and from:", *(f"  {place}" for place in places)]
    if plan.problems:
        lines += ["This cannot be done:", *(f"  {problem}" for problem in plan.problems)]
    return "\n".join(lines)


def receipt_text(plan: Plan, problems: list[str], in_a_form: bool) -> str:
    """Return the receipt of a plan that was carried out but for `problems`, for the app or a terminal."""

    def worded(sentences: str) -> str:
        return as_question(sentences).in_a_form if in_a_form else sentences

    removal = plan.removal
    lines = [f"Withdrawal {removal.number} from {removal.site.resolve()}, {now()}. Removed:", *_counts(plan)]
    lines += [f"The partition {part.site} had the patient too." for part in plan.parts]
    lines.append("The patient stays out when this site is prepared again.")
    if removal.unattributed:
        lines.append("Prepare it once now: it does not yet record whose its left-out photographs are.")
    if removal.similar_ids:
        lines.append("A patient with a similar id stays in the site.")
    if studies := list(_studies(plan)):
        lines += ["Studies and models:", *studies, _UNCHANGED]
    elif plan.traces.searched:
        lines.append(f"No study in {', '.join(map(str, plan.traces.searched))} had used the patient.")
    else:
        lines.append("The site records no study that used the patient.")
    lines += [
        f"{each.use.place} was not found, so nothing in it was searched."
        for each in plan.records.of_kind("kit", "folder", "home")
        if each.use.images is None and not (each.place or each.original or each.use.deleted)
    ]
    lines += [
        f"{site} {how}, and has a patient with this id too. Withdraw them there, which clears its runs."
        for site, how in plan.elsewhere.items()
    ]
    lines += [worded(_UNKNOWN), _NOT_TOUCHED]
    if problems:
        lines += ["NOT DONE, whatever is counted above:", *(f"  {worded(problem)}" for problem in problems)]
    return "\n".join(lines)


def now() -> str:
    """Return the time, as a receipt gives it."""
    return f"{datetime.now(UTC):%Y-%m-%d %H:%M} UTC"


def _counts(plan: Plan) -> list[str]:
    return [f"  {what}: {count:,}" for what, count in plan.counts().items()] or ["  nothing is left"]


def _studies(plan: Plan) -> Iterator[str]:
    for run in plan.traces.runs:
        yield from _run_lines(run)
    for each in plan.records.of_kind("run"):
        if each.place is None:
            had = "used" if each.had_patient else "may have used"
            state = "is not there now"
            if each.use.deleted:
                state = "was deleted"
            elif each.original:
                state = f"belongs to the site {each.original} and was not changed"
            yield f"  Study {each.use.study} {had} the patient's photographs: {each.use.place}, which {state}"
    for each in plan.records.of_kind("model"):
        where = each.place or f"{each.use.place}, which was not found there"
        yield f"  A model was adapted to the patient's photographs: {where}"


def _run_lines(run: Run) -> Iterator[str]:
    study = f"Study {run.study}" if run.study else "A study"
    if not run.is_certain:
        did = "may have had"
    elif run.usage is None:
        did = "had"
    else:
        did = "only tested its models on" if run.usage.external else "used"
    yield f"  {study} {did} the patient's photographs: {run.folder}"
    if run.usage:
        yield f"    the models of its arms {', '.join(run.usage.arms)}, also at the study's server"
    yield from (f"    {model}" for model in run.models)
    if run.is_unfinished:
        yield "    It is unfinished, and cannot resume without the patient. Start it afresh."
        yield "    If it is still running, stop it and withdraw the patient again."
