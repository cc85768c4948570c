"""How often an update study says replace, keep or not settled, where the truth is known.

    python benchmarks/update.py

Synthetic scores: four sites of 150 patients with one photograph each, of whom 30% have the disease. The two
models' errors correlate at 0.7. The old model has a sensitivity and a specificity of 0.85.
"""

from collections import Counter

import numpy as np
from scipy.special import expit, ndtri

from ocufed.evaluation.disclosure import Group
from ocufed.evaluation.scores import Sample
from ocufed.evaluation.update import compared_metrics, judge, site_update
from ocufed.study.schema import Update

SITES, PATIENTS, PREVALENCE, CORRELATION, STUDIES = 4, 150, 0.3, 0.7, 1000
OLD = (0.85, 0.85)
NEW = [(0.85, 0.85), (0.92, 0.92), (0.85, 0.93), (0.75, 0.95), (0.78, 0.78)]


def sample(ill: np.ndarray, noise: np.ndarray, sensitivity: float, specificity: float) -> Sample:
    score, each = expit(np.where(ill, ndtri(sensitivity), -ndtri(specificity)) + noise), np.arange(len(ill))
    probabilities = np.column_stack([1 - score, score])
    return Sample(each, 0 * each, each, ill.astype(int), probabilities, np.full(len(ill), 0.5), (1,))


def verdicts(new: tuple[float, float], studies: int) -> Counter[str]:
    """Return how often each verdict comes, if the new model has this sensitivity and specificity."""
    random, found = np.random.default_rng(0), Counter[str]()
    everyone = Group(np.ones(PATIENTS, bool), by_outcome=True)
    for _ in range(studies):
        sites = {}
        for site in range(SITES):
            ill = random.random(PATIENTS) < PREVALENCE
            first, own = random.normal(size=(2, PATIENTS))
            second = CORRELATION * first + np.sqrt(1 - CORRELATION**2) * own
            if told := site_update(sample(ill, first, *OLD), sample(ill, second, *new), everyone):
                sites[str(site)] = told
        found[judge(sites, compared_metrics(True), Update(old="a", new="b").margin)[0].verdict] += 1
    return found


if __name__ == "__main__":
    print("| The new model's sensitivity and specificity | Replace | Keep | Not settled |\n|---|---|---|---|")
    for new in NEW:
        counts = verdicts(new, STUDIES)
        shares = (f"{counts[each] / STUDIES:.1%}" for each in ("replace", "keep", "not settled"))
        print(f"| {new[0]}, {new[1]} | {' | '.join(shares)} |")
