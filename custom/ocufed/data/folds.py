"""Patient-level splits. They depend on the seed and the site's manifest alone, so all arms share them."""

import hmac
from collections import Counter
from collections.abc import Mapping, Sequence

from ocufed.study.seeds import seed_for

HELD_OUT_PARTS = 5
VALIDATION_PARTS = 8
SPLITS = ("train", "validation", "test")
SPLIT_WORDS = {name: name for name in SPLITS} | {
    "training": "train",
    "val": "validation",
    "valid": "validation",
    "testing": "test",
}


def key_of(seed: int) -> bytes:
    """Return the key for `stable_split`. It holds no name, so a renamed site or study keeps its test set."""
    return f"split {seed}".encode()


def stable_split(patient: str, key: bytes, folds: int = 1, fold: int = 0) -> str:
    """Return a patient's split from their id alone, unstratified, so that no other patient changes it."""
    rest, part = divmod(_draw(patient, key), folds if folds > 1 else HELD_OUT_PARTS)
    return "test" if part == fold else "train" if (rest + fold) % VALIDATION_PARTS else "validation"


def named_splits(words: Mapping[str, set[str]], key: bytes) -> dict[str, str]:
    """Return each patient's split from a column's words. If it names none for validation, some are drawn.

    A patient without a word trains, and one with several is unused. The checks let neither have a label.
    """
    splits = {}
    for patient, written in words.items():
        first, *others = {SPLIT_WORDS.get(word, "unused") for word in written} or {"train"}
        splits[patient] = "unused" if others else first
    if "validation" not in splits.values():
        for patient in (patient for patient in splits if splits[patient] == "train"):
            splits[patient] = "train" if _draw(patient, key) % VALIDATION_PARTS else "validation"
    return splits


def _draw(patient: str, key: bytes) -> int:
    return int.from_bytes(hmac.digest(key, patient.encode(), "sha256"))


def split_patients(classes: Mapping[str, frozenset[int]], folds: int, fold: int, seed: int) -> dict[str, str]:
    """Return each patient's split (`train`, `validation` or `test`), given the classes of their images.

    Patients are lined up by their classes, at random within each, and dealt out in turn. That stratifies
    every split, and keeps the folds within one patient of each other in size.
    """
    line = sorted(
        (patient for patient in classes if classes[patient]),
        key=lambda patient: (sorted(classes[patient], reverse=True), seed_for(seed, patient), patient),
    )
    splits = dict.fromkeys(classes, "train")
    splits.update(dict.fromkeys(line[fold :: folds if folds > 1 else HELD_OUT_PARTS], "test"))
    others = [patient for patient in line if splits[patient] != "test"]
    splits.update(
        dict.fromkeys(
            others[(fold + VALIDATION_PARTS // 2) % VALIDATION_PARTS :: VALIDATION_PARTS], "validation"
        )
    )
    return splits


def balance_patients(
    classes: Mapping[str, frozenset[int]], folds: int, fold: int, seed: int
) -> dict[str, str]:
    """Return the same as `split_patients`, for the classes of several findings, which overlap."""
    line = sorted((each for each in classes if classes[each]), key=lambda each: (seed_for(seed, each), each))
    splits = dict.fromkeys(classes, "train")
    splits |= dict.fromkeys(_deal(line, classes, folds if folds > 1 else HELD_OUT_PARTS)[fold], "test")
    others = [patient for patient in line if splits[patient] != "test"]
    parts = _deal(others, classes, VALIDATION_PARTS)
    return splits | dict.fromkeys(parts[(fold + VALIDATION_PARTS // 2) % VALIDATION_PARTS], "validation")


def _deal(line: Sequence[str], classes: Mapping[str, frozenset[int]], parts: int) -> list[list[str]]:
    """Return the patients in so many parts, by iterative stratification (Sechidis et al. 2011).

    Patients of the rarest classes go first, each to the part that has the fewest of their rarest class, then
    of their next rarest, and so on.
    """
    totals = Counter(target for patient in line for target in classes[patient])
    rarest_first = {patient: sorted((totals[k], k) for k in classes[patient]) for patient in line}
    dealt: list[list[str]] = [[] for _ in range(parts)]
    held = {target: [0] * parts for target in totals}
    for patient in sorted(line, key=rarest_first.__getitem__):
        counts = [held[target] for _, target in rarest_first[patient]]
        *_, part = min(zip(*counts, map(len, dealt), range(parts), strict=True))
        dealt[part].append(patient)
        for of_class in counts:
            of_class[part] += 1
    return dealt
