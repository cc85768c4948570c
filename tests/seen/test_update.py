"""Whether a new model should replace an old one, and each site's list of changed decisions."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from scipy.stats import chi2
from sklearn.metrics import roc_auc_score

from evaluation.synthetic_scores import make_study, run_exchanges, scores_from
from in_process import Federation
from ocufed.evaluation.update import compared_metrics, judge
from ocufed.models.model_file import load_model, save_model
from ocufed.report.build import build_report
from ocufed.report.results import headline
from ocufed.report.run import open_run
from ocufed.report.update import update_answer
from ocufed.study.loading import read_study_file
from ocufed.withdrawal.plan import Request
from ocufed.withdrawal.task import withdraw
from report.synthetic_run import write_run
from small_sites import UNMASKED, make_site, marked_files, write_study

EXAMPLE = Path(__file__).parents[2] / "examples/update.yaml"
GIVEN = {"strategy": "given", "source": {"sha256": "0" * 64, "threshold": 0.5}}
UPDATE = {"old": "v1", "new": "v2"}


def study_at(*sites, **update):
    other = {"strategy": "given", "source": {"sha256": "1" * 64, "threshold": 0.5}}
    return make_study(sites=[], external=sites, arms={"v1": GIVEN, "v2": other}, update=UPDATE | update)


def site(old, new, patients=300, seed=0, eyes=1):
    """Synthetic scores. `old` and `new` are the mean log odds of the diseased and of the others."""
    random = np.random.default_rng(seed)
    ill = np.repeat(np.arange(patients) % 3 == 0, eyes)
    shared, scores = random.normal(size=len(ill)), {}
    for key, means in (("v1/global", old), ("v2/global", new)):
        scores[key] = expit(np.where(ill, *means) + 0.9 * shared + 0.4 * random.normal(size=len(ill)))
    return scores_from(ill, scores, np.arange(len(ill)) // eyes)


GOOD, FAIR = (1.8, -1.8), (0.8, -0.8)


@pytest.mark.parametrize(
    ("a", "b", "verdict", "words"),
    [
        ((FAIR, GOOD), (FAIR, GOOD), "replace", "clearly higher AUC, sensitivity and specificity"),
        ((GOOD, FAIR), (GOOD, FAIR), "keep", "clearly lower AUC"),
        ((FAIR, FAIR), (FAIR, FAIR), "not settled", "Neither model is clearly better"),
        # A higher AUC, under a threshold that misses more cases.
        ((FAIR, (0, -3.5)), (FAIR, (0, -3.5)), "not settled", "but clearly lower sensitivity"),
        # It refers nearly everyone.
        ((FAIR, (2.5, 2)), (FAIR, (2.5, 2)), "keep", "but clearly lower AUC and specificity"),
        (((0, 0), GOOD, 900), (GOOD, FAIR, 200), "not settled", "At b, it has clearly lower"),
        (
            ((0.8, 0), (0.8, -3), 36),
            ((0.8, 0), (0.8, -3), 36),
            "not settled",
            "may lose 10 percentage points",
        ),
        ((FAIR, GOOD, 9), (FAIR, GOOD, 9), "not settled", "No site had enough patients"),
        ((FAIR, GOOD), (FAIR, GOOD, 9), "replace", "No comparison came from b"),
    ],
)
def test_the_verdict_and_its_reason(tmp_path, a, b, verdict, words):
    study = study_at("a", "b")
    write_run(tmp_path, study, {"a": site(*a), "b": site(*b, seed=1)})
    answer = update_answer(open_run(tmp_path))
    assert answer.verdict == verdict and words in " ".join(answer.sentences)


def test_the_differences_are_paired_and_by_patient():
    scores = site(FAIR, (1.1, -0.8), eyes=2)
    told = run_exchanges(study_at("a"), {"a": scores}).sites["a"].update
    table = scores.predictions.join(scores.cases, on="case")
    highest = table.query("target == 1").groupby(["arm", "patient"])["p_1"].max()
    was, now = highest["v1"] >= 0.5, highest["v2"] >= 0.5
    gained, lost = (now & ~was).sum(), (was & ~now).sum()
    change = told.changes["sensitivity"]
    assert told.by_patient and (change.old, change.new, change.among) == (was.mean(), now.mean(), 100)
    assert told.changes["auc"].new == pytest.approx(
        roc_auc_score(*table.query("arm == 'v2'")[["target", "p_1"]].T.values)
    )

    # McNemar's test, with one more disagreement each way.
    test = judge({"a": told}, compared_metrics(True), 0.1)[0].shifts["sensitivity"].test
    assert gained + lost and test.p == pytest.approx(chi2.sf((gained - lost) ** 2 / (gained + lost + 2), 1))


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        (["update.old=v3"], "no arm 'v3' with strategy: given"),
        (["update.new=v1"], "Name one of: v2"),
        (["update.margin=5"], "update.margin"),
        (["sites=[hub]", "arms.v2.strategy=local"], "Add a given or a federated arm"),
        (["sites=[hub]", "evaluation.folds=2"], "Remove evaluation.folds"),
        (["sites=[hub]", "evaluation.folds=2", "arms.v2.strategy=fedavg"], "Set final to true"),
    ],
)
def test_a_question_that_has_no_answer_is_refused(changes, words):
    assert not read_study_file(EXAMPLE).problems
    assert any(words in str(each) for each in read_study_file(EXAMPLE, changes).problems if not each.warning)


def test_a_hospital_joins_and_each_site_gets_its_own_list(tmp_path):
    sizes = {"north": 10, "west": 20, "later": 20}
    sites = {
        name: make_site(tmp_path / name, [0, 3] * sizes[name], 90 + i, eyes=2) for i, name in enumerate(sizes)
    }
    settings = {"final": True, "privacy": UNMASKED, "train": {"rounds": 1, "lr": 1e-6}}
    first = Federation(tmp_path / "first", {"north": sites["north"]})
    first.run(write_study(tmp_path, sites=["north"], **settings))
    members, info = load_model(first.download / "models/fedavg/final.safetensors")
    # Version 1 refers nobody.
    save_model(v1 := tmp_path / "v1.safetensors", members, info.with_finding("", threshold=0.999))

    settings |= {
        "train": {"rounds": 4, "lr": 0.01, "batch_size": 8},
        "evaluation": {"folds": 2},
        "update": UPDATE,
    }
    arms = {"v1": {"strategy": "given"}, "v2": {"strategy": "fedavg"}}
    second = Federation(tmp_path / "second", {name: sites[name] for name in ("north", "west")})
    record = second.run(
        write_study(tmp_path, sites=["north", "west"], arms=arms, **settings), given={"v1": v1}
    )
    assert record.finished, record.failure
    text = headline(second.download)
    assert "Should “v2” replace “v1”?" in text and "No comparison came from north" in text

    third = Federation(tmp_path / "third", sites)
    given = {"v1": v1, "v2": second.download / "models/v2/final.safetensors"}
    record = third.run(EXAMPLE, "external=[north, west, later]", "preprocessing.method=none", given=given)
    assert [told.set_aside for told in record.sites.values()] == [40, 80, 0]
    page = build_report(third.download).read_text()
    assert page.index("Should “v2” replace “v1”?") < page.index("Does it work here?")
    assert (third.download / "tables/update.csv").is_file() and not marked_files(third.download)

    scores = pd.read_csv(third.output("later") / "scores/v2/global-fold-0.csv").groupby("patient")
    referred = scores["target"].max()[scores["p_1"].max() >= 0.5]
    changed = pd.read_csv(path := third.output("later") / "changed-decisions.csv", index_col="patient")
    assert (
        len(changed)
        and changed["outcome"].to_dict() == referred.map({0: "now wrong", 1: "now right"}).to_dict()
    )
    assert set(zip(changed["old_decision"], changed["new_decision"], strict=True)) == {
        ("no referral", "refer")
    }

    withdraw(Request(sites["later"], changed.index[0]))
    assert list(pd.read_csv(path)["patient"]) == list(changed.index[1:])
