"""A screening in words, for the app, the workbook and the command line alike."""

from ocufed.evaluation.estimates import Estimate
from ocufed.inference.decision import UsedThreshold, finding_weight
from ocufed.inference.screening.decisions import ALSO_REPORTED, NO_DECISION, NO_REFERRAL, REFER, RETAKE
from ocufed.inference.screening.records import EYE_NAMES
from ocufed.screenings.folder import State
from ocufed.screenings.records import WAITING, Day, ScreenedPatient, ScreenedPhotograph, Verdict

RESEARCH_ONLY = (
    "Ocufed is research software, not a medical device. No result may replace a clinician's judgement."
)
NOT_FINAL = "Not final"
DECISIONS = {
    REFER: "Refer",
    RETAKE: "Retake",
    NO_DECISION: "No decision",
    WAITING: "Waiting",
    NO_REFERRAL: "No referral",
}
STATES = {
    State.FINAL: "",
    State.UNFINISHED: "Not every file has been scored. Until then, no patient is cleared.",
    State.CHANGED: "The folder or its sheet has changed since it was screened. No patient is cleared until "
    "it is screened again.",
    State.MOVED: "The photographs are no longer in this folder. The results stand as they were.",
}


def outcome_in_words(outcome: str, can_clear: bool) -> str:
    """Return an outcome's name. A patient is called cleared only when every file is accounted for."""
    return NOT_FINAL if outcome == NO_REFERRAL and not can_clear else DECISIONS[outcome]


def grading_in_words(patient: ScreenedPatient) -> str:
    """Return who has graded the patient, and how, or "" if nobody has."""
    if verdict := patient.verdict:
        return f"{verb_of(verdict)} by {verdict.grader}"
    if earlier := patient.outdated:
        return f"Look again: {earlier.grader} said “{earlier.decision}” on other evidence"
    return ""


def verb_of(verdict: Verdict) -> str:
    if verdict.model_decision == NO_DECISION:
        return "Decided"
    return "Confirmed" if verdict.decision == verdict.model_decision else "Overruled"


def photograph_title(day: Day, photograph: ScreenedPhotograph) -> str:
    if not day.model.is_of_eyes:
        return "Face"
    return f"{EYE_NAMES[photograph.eye].capitalize()} eye" if photograph.eye in EYE_NAMES else "Eye not named"


def score_in_words(score: float, threshold: UsedThreshold) -> tuple[str, str]:
    """Return on which side of its threshold a score lies, and the two numbers."""
    if not threshold.is_chosen:
        return "No threshold", f"score {score:.2f}"
    # As many digits as tell the two apart.
    digits = next((n for n in range(2, 7) if round(score, n) != round(threshold.value, n)), 2)
    side = "Reaches" if threshold.is_reached_by(score) else "Below"
    return f"{side} the threshold", f"{score:.{digits}f} against {threshold.value:.{digits}f}"


def findings_by_weight(day: Day, photograph: ScreenedPhotograph) -> list[str]:
    """Return a photograph's findings, with the one that its map explains first."""
    scores = photograph.scores
    return sorted(scores, key=lambda name: finding_weight(scores[name], day.thresholds[name]), reverse=True)


def findings_of_patient(day: Day, patient: ScreenedPatient) -> list[str]:
    """Return the findings in one order for all of a patient's photographs, the weightiest in any first."""
    scored = [each.scores for each in patient.said.photographs if each.scores]
    highest = {name: max(scores[name] for scores in scored) for name in (scored[0] if scored else ())}
    return sorted(highest, key=lambda name: finding_weight(highest[name], day.thresholds[name]), reverse=True)


def reason_in_brief(day: Day, patient: ScreenedPatient) -> str:
    """Return the model's reason for a worklist: a referral by its eyes and findings, and others in full."""
    if patient.said.decision == NO_REFERRAL:
        why_cleared = patient.said.reason.partition(ALSO_REPORTED)[0]
        return " ".join([why_cleared, *_findings_reached(day, patient, refers=False)])
    if patient.said.decision != REFER:
        return patient.said.reason
    return " ".join([*_findings_reached(day, patient, refers=True), patient.said.still_open]).strip()


def _findings_reached(day: Day, patient: ScreenedPatient, refers: bool) -> list[str]:
    sentences = []
    for photograph in patient.said.photographs:
        titles = [
            day.model.findings[name].title
            for name in findings_by_weight(day, photograph)
            if day.thresholds[name].refers == refers
            and day.thresholds[name].is_reached_by(photograph.scores[name])
        ]
        if titles:
            only = "" if refers else " (reported only)"
            sentences.append(f"{photograph_title(day, photograph)}: {', '.join(titles)}{only}.")
    return list(dict.fromkeys(sentences))


def share_in_words(share: Estimate | None) -> str:
    """Return such words as "83% (61% to 94%)", or "" if there is no figure."""
    return f"{share.value:.0%} ({share.low:.0%} to {share.high:.0%})" if share else ""
