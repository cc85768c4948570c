"""What each patient has earned. Whatever is missing, doubtful or unsettled gives a retake."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ocufed.inference.decision import FindingScore, UsedThreshold, highest_score
from ocufed.inference.screening.like_ids import possible_slips
from ocufed.inference.screening.records import EYE_NAMES, Patient, Photograph, Roster
from site_data_prep.labels.visits import Visit, two_visits
from site_data_prep.questions import Question

REFER, NO_REFERRAL, RETAKE = "refer", "no referral", "retake"
NO_DECISION = ""
ALSO_REPORTED = " Reported, without referring for it: "
_MOST_NAMED = 3


@dataclass(frozen=True)
class Outcome:
    """What came of one file. A blank picture has no score, and hides nothing."""

    # By finding.
    scores: Mapping[str, float] | None
    # Why the scores should not be trusted, or why there are none.
    caution: str = ""
    blank: bool = False


class Decision(NamedTuple):
    patient: str
    decision: str
    # By finding, the highest among the photographs that are the patient's alone.
    scores: dict[str, FindingScore]
    reason: str
    # What is missing or unsettled. It is the reason of a retake, and a referred patient may have it too.
    still_open: str


def decide(
    roster: Roster,
    outcomes: Mapping[str, Outcome],
    copies: Sequence[Sequence[str]],
    thresholds: Mapping[str, UsedThreshold],
    both_eyes: bool,
) -> list[Decision]:
    """Return each patient's decision. `copies` are the sets of identical photographs.

    With `both_eyes`, a photograph shows one eye, so a patient needs two.
    """
    judge = _Judge(roster, outcomes, copies, thresholds, both_eyes)
    return [judge.decision(each) for each in roster.patients.values()]


def why_nobody_is_cleared(thresholds: Mapping[str, UsedThreshold]) -> str:
    """Return the cause and the remedy if a referring finding lacks a chosen threshold, or else ""."""
    lacking = [name for name, each in thresholds.items() if each.refers and not each.is_chosen]
    if not lacking:
        return ""
    return Question(
        f"No decision: the model has no threshold{_for(lacking)} that was chosen on data.",
        "threshold",
        "Choose one with `ocufed adapt`, or give --threshold.",
    )


class _Judge:
    def __init__(
        self,
        roster: Roster,
        outcomes: Mapping[str, Outcome],
        copies: Sequence[Sequence[str]],
        thresholds: Mapping[str, UsedThreshold],
        both_eyes: bool,
    ) -> None:
        self.roster, self.outcomes, self.thresholds, self.both_eyes = roster, outcomes, thresholds, both_eyes
        self.referring = [name for name, each in thresholds.items() if each.refers]
        self.only_reported = [name for name in thresholds if name not in self.referring]
        self.no_threshold = why_nobody_is_cleared(thresholds)
        by_source = {each.source: each for each in roster.photographs if each.present}
        self.copies_of = {
            by_source[source]: [by_source[each] for each in group if each in by_source]
            for group in copies
            for source in group
            if source in by_source
        }
        self.alarming_strays = [each for each in roster.strays if self._may_show_disease(each)]
        self.mistyped = possible_slips(list(roster.patients.values()), self._may_show_disease)

    def decision(self, patient: Patient) -> Decision:
        own = [each for each in patient.photographs if len(each.owners) == 1]
        scored = [scores for each in own if (scores := self._outcome(each).scores)]
        highest = {
            name: highest_score([each[name] for each in scored], threshold)
            for name, threshold in self.thresholds.items()
        }
        problems = list(dict.fromkeys([*self._missing(patient), *self._open_questions(patient)]))
        still_open = _sentences(problems or list(self._slips(patient)))
        decision, reason = self._earned(patient, own, still_open)
        if reported := self._findings_in(own, self.only_reported):
            reason += ALSO_REPORTED + reported
        return Decision(patient.id, decision, highest, reason, still_open)

    def _earned(self, patient: Patient, own: list[Photograph], still_open: str) -> tuple[str, str]:
        """Return the decision and its reason. `own` are the photographs that are the patient's alone."""
        if found := self._findings_in(own, self.referring):
            return REFER, found
        if self.no_threshold:
            return NO_DECISION, self.no_threshold
        if still_open:
            return RETAKE, still_open
        return NO_REFERRAL, self._why_cleared(patient)

    def _findings_in(self, photographs: list[Photograph], findings: list[str]) -> str:
        """Return a sentence for each photograph that reaches a threshold of these findings."""
        reached = {each: self._reached(each, findings) for each in photographs}
        return _sentences([self._why_positive(each, names) for each, names in reached.items() if names])

    # One photograph.

    def _outcome(self, photograph: Photograph) -> Outcome:
        return self.outcomes[photograph.source] if photograph.present else Outcome(None)

    def _reached(self, photograph: Photograph, findings: list[str]) -> list[str]:
        """Return those of the findings whose threshold the photograph reaches."""
        scores = self._outcome(photograph).scores
        return [name for name in findings if scores and self.thresholds[name].is_reached_by(scores[name])]

    def _is_positive(self, photograph: Photograph) -> bool:
        return bool(self._reached(photograph, self.referring))

    def _reaches(self, photograph: Photograph) -> str:
        return f"reaches the threshold{_for(self._reached(photograph, self.referring))}"

    def _may_show_disease(self, photograph: Photograph) -> bool:
        outcome = self._outcome(photograph)
        return self._is_positive(photograph) or (outcome.scores is None and not outcome.blank)

    def _flaw(self, photograph: Photograph) -> str:
        """Return why the photograph cannot help to clear its patient, or "" if it can."""
        outcome = self._outcome(photograph)
        if photograph.present and outcome.scores is None:
            return f"{photograph.source} has no score ({outcome.caution})"
        if photograph.unsettled:
            also = f", and {self._reaches(photograph)}" if self._is_positive(photograph) else ""
            return f"{photograph.source} {photograph.unsettled}{also}"
        if outcome.caution:
            return f"{photograph.source} is doubted ({outcome.caution})"
        for other in self.copies_of.get(photograph, []):
            if other.owners and other.owners != photograph.owners:
                return f"{photograph.source} is the same picture as {other.source}, of another patient"
            if {other.eye, photograph.eye} == EYE_NAMES.keys():
                return f"{photograph.source} is the same picture as {other.source}, of the other eye"
        return ""

    def _about(self, photograph: Photograph, text: str) -> str:
        eye = EYE_NAMES.get(photograph.eye) if self.both_eyes else None
        return f"{eye.capitalize()} eye: {text}" if eye else text

    def _why_positive(self, photograph: Photograph, findings: list[str]) -> str:
        text = f"{photograph.source} reaches the threshold{_for(findings)}"
        if photograph.unsettled:
            text += f", though it {photograph.unsettled}"
        elif caution := self._outcome(photograph).caution:
            text += f", though it is doubted ({caution})"
        return self._about(photograph, text)

    # One patient.

    def _missing(self, patient: Patient) -> Iterator[str]:
        """Yield what the patient lacks at the latest visit, or in any folder that is kept apart."""
        if not patient.photographs:
            where = f", though {next(iter(patient.rows))} names the patient" if patient.rows else ""
            yield f"{'Neither eye has a' if self.both_eyes else 'There is no'} photograph{where}"
            return
        for place, visit in patient.rows.items():
            if all(visit.is_same(each.visit) is False for each in patient.photographs):
                yield f"No photograph is of {visit}, the visit in {place}"
        for name, photographs in _sessions(patient.photographs).items():
            lacking = self._lacking(photographs, patient.only_eye)
            whole = len(photographs) == len(patient.photographs)
            yield from (text if whole else f"{text} ({name})" for text in lacking)

    def _lacking(self, photographs: list[Photograph], only_eye: str) -> Iterator[str]:
        sound = [each for each in photographs if not self._flaw(each)]
        flawed = [each for each in photographs if each not in sound]
        if self.both_eyes and any(each.eye in EYE_NAMES for each in photographs):
            for eye in only_eye or EYE_NAMES:
                if not any(each.eye == eye for each in sound):
                    yield from self._lacking_eye(eye, photographs)
            return
        needed = 2 if self.both_eyes and not only_eye else 1
        # A doubted photograph may be of the eye that the sound ones do not show.
        if needed == 2 or not sound:
            yield from map(self._flaw, flawed)
        if self._distinct(sound) < needed and not flawed:
            found = "there is one" if len(sound) == 1 else f"these {len(sound)} are of the same eye"
            yield f"The eyes are not named, so two sound photographs are needed, and {found}"

    def _lacking_eye(self, eye: str, photographs: list[Photograph]) -> Iterator[str]:
        if own := [each for each in photographs if each.eye == eye]:
            yield from (self._about(each, self._flaw(each)) for each in own)
            return
        yield f"{EYE_NAMES[eye].capitalize()} eye: no photograph"
        for each in (each for each in photographs if each.eye not in EYE_NAMES):
            yield self._flaw(each) or f"Nothing says which eye {each.source} shows"

    def _distinct(self, photographs: list[Photograph]) -> int:
        """Return how many eyes these show at most. Copies show one, as do those with one code for it."""
        pictures = {self.copies_of.get(each, [each])[0] for each in photographs}
        return min(len(pictures), len({each.eye or each for each in photographs}))

    def _open_questions(self, patient: Patient) -> Iterator[str]:
        """Yield the files that may show this patient's disease, however sound their other photographs are."""
        yield from patient.doubts
        for photograph in filter(self._may_show_disease, patient.photographs):
            if flaw := self._flaw(photograph):
                yield self._about(photograph, flaw)
        for stray in self.alarming_strays[:_MOST_NAMED]:
            yield f"{stray.source} {self._alarm(stray)}, and may be anybody's. Give it an id, or move it out"

    def _slips(self, patient: Patient) -> Iterator[str]:
        for each in self.mistyped.get(patient, [])[:_MOST_NAMED]:
            yield f"{each.source} {self._alarm(each)}, and its id {each.owners[0]} may be a slip for this one"

    def _alarm(self, photograph: Photograph) -> str:
        if not photograph.present:
            return "is missing"
        return self._reaches(photograph) if self._is_positive(photograph) else "has no score"

    def _why_cleared(self, patient: Patient) -> str:
        below = f"below the threshold{_for(self.referring)}"
        if not self.both_eyes:
            return f"A sound photograph is {below}."
        if patient.only_eye:
            eye = EYE_NAMES[patient.only_eye]
            return f"The {eye} eye is {below}, and is recorded as the only one."
        sessions = _sessions(patient.photographs).values()
        if all(any(each.eye in EYE_NAMES for each in photographs) for photographs in sessions):
            return f"Both eyes are {below}."
        return f"The photographs are {below}. They name no eyes, and were assumed to show both."


def _sessions(photographs: list[Photograph]) -> dict[str, list[Photograph]]:
    """Return the groups of photographs that must each be complete, by the name of their visit and folder.

    A visit that is known to be earlier than another is left out: a retake replaces it.
    """
    several = two_visits(each.visit for each in photographs)
    sessions = defaultdict(list)
    for each in photographs:
        visit = (Visit(name=each.visit.name) if each.visit.name else each.visit) if several else Visit()
        later = (other for other in photographs if other.place == each.place and not other.visit.name)
        if not any(visit.is_before(other.visit) for other in later):
            folder = f"in {each.place}" if each.place else ""
            sessions[", ".join(filter(None, (str(visit), folder))) or "visit unknown"].append(each)
    return sessions


def _sentences(texts: list[str]) -> str:
    return " ".join(f"{text}." for text in texts)


def _for(findings: list[str]) -> str:
    """Return the words that say whose threshold is meant. An unnamed finding needs none."""
    return f" for {', '.join(findings)}" if any(findings) else ""
