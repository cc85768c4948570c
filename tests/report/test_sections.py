"""The content of the sections: curves, methods, traffic and checklists, also for unusual studies."""

import html

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

from evaluation.synthetic_scores import make_sites, make_study
from ocufed.evaluation.bins import bin_scores, calibration_points, net_benefit, roc_points
from ocufed.evaluation.models import Model
from ocufed.report import arm_sentences
from ocufed.report.arm_sentences import describe_arms
from ocufed.report.build import build_report
from ocufed.report.sections.rounds import MEASURES, mean_curve
from ocufed.report.styles import arm_groups, style_of
from ocufed.stored.runs import RoundRecord
from report.synthetic_run import write_run


def text_of(run):
    return html.unescape((run / "report.html").read_text("utf-8"))


def described(**arms):
    return " ".join(describe_arms(make_study(arms=arms)))


def test_curves_from_bins_agree_with_the_scores():
    rng = np.random.default_rng(0)
    score = expit(rng.normal(size=4000) * 1.5)
    truth = rng.random(4000) < score
    bins = bin_scores(truth, score, np.arange(4000), 5)

    called = score >= bins.edges[:, None]
    assert np.allclose(roc_points(bins), [called[:, ~truth].mean(axis=1), called[:, truth].mean(axis=1)])
    mean, share = calibration_points(bins)
    assert len(mean) == 10
    assert share == pytest.approx(mean, abs=0.06)
    thresholds = np.linspace(0.05, 0.8, 16)
    exact = [np.mean((score >= t) * np.where(truth, 1, -t / (1 - t))) for t in thresholds]
    assert net_benefit(bins, thresholds) == pytest.approx(exact, abs=0.003)


def test_a_rounds_curve_weighs_sites_by_their_images():
    def round_of(number, *parts):
        validation = {f"s{i}": {"loss": 1, "correct": c, "images": n} for i, (c, n) in enumerate(parts)}
        return RoundRecord(number=number, training={}, validation=validation, seconds=1)

    folds = [[round_of(1, (9, 10), (15, 30)), round_of(2, (7, 10))], [round_of(1, (8, 10)), round_of(2)]]
    # In the first fold's second round, the absent site keeps its 15 of 30.
    assert mean_curve(folds, MEASURES["Validation accuracy"]) == pytest.approx({1: 0.7, 2: 22 / 40})


def test_the_methods_give_versions_seed_and_the_study_file(built):
    text = text_of(built[0])
    assert "with seed 0, using Ocufed 0.0.7 and NVIDIA FLARE 2.9.0" in text
    assert "<pre>name: synthetic\n" in text
    assert "In training, the models chosen by validation loss came from round 8." in text


def test_the_methods_name_the_arms_that_a_sentence_holds_for():
    text = described(
        a={"strategy": "fedprox", "mu": 0.3, "train": {"loss": "focal"}},
        b={"strategy": "local", "pretrain": {"method": "mae", "mask_ratio": 0.6}},
    )
    assert text.startswith("The network was ResNet-18 at 224 pixels")
    of_a, of_b = text.split("In arm a, ")[1].split("In arm b, ")
    assert "mu of 0.3" in of_a and "focal loss (gamma 1.5), with class weights" in of_a
    assert "60% of patches" in of_b and "cross-entropy" in of_b


def test_a_convex_head_is_not_given_a_rate_or_augmentation():
    text = described(
        a={"strategy": "fedavg", "train": {"optimizer": "lbfgs", "penalty": 7}, "personalize": {}}
    )
    assert "L-BFGS" in text and "penalty of 7" in text
    assert not any(word in text for word in ("rate", "flips", "epoch", "validation loss"))


def test_a_setting_without_a_sentence_is_still_told(monkeypatch):
    monkeypatch.setattr(arm_sentences, "SENTENCES", arm_sentences.SENTENCES[-1:])
    monkeypatch.setattr(arm_sentences, "COVERED", {"strategy"})
    assert (
        described(a={"strategy": "local", "model": {"dropout": 0.4}}) == "The setting model.dropout was 0.4."
    )


def test_traffic_is_the_gates_log(built):
    table = pd.read_csv(built[0] / "tables" / "traffic.csv").set_index("Kind")
    assert table.loc["Model updates", ["north bytes", "north messages"]].tolist() == [1_074_000_000, 24]
    assert table.loc["In all", "west (external) bytes"] == 48_200 + 730
    assert "The pooled arm “pooled” read every training site's photographs directly" in text_of(built[0])


def test_the_flow_adds_up(built):
    flow = pd.read_csv(built[0] / "tables" / "flow.csv")
    stage = flow.groupby(flow["Stage"].fillna(flow["Images"]))["north"].sum()
    assert (
        stage["Files and sheet rows"] - stage["Excluded"]
        == stage["Labelled images analysed"]
        == stage["Split"]
    )
    assert stage["Split"] == 800


def test_checklists_are_whole_and_follow_the_run(built):
    tripod, claim = (
        pd.read_csv(built[0] / "tables" / f"{name}.csv", dtype=str).set_index("Item")
        for name in ("tripod-ai", "claim")
    )
    assert set(tripod.index.str.rstrip("abcdefg").astype(int)) == set(range(1, 28))
    assert claim.index.tolist() == [str(number) for number in range(1, 45)]
    assert claim.loc["33", "Answered under"] == "Arms by sites"
    assert claim.loc["27", "The authors supply"] == "Nothing: it does not apply"
    assert tripod.loc["17", "The authors supply"] == "All of it"


def test_many_arms_share_panels_by_their_start_and_never_a_colour():
    arms = {
        f"{s}{size}": {"strategy": s, "model": {"size": size}}
        for s in ("local", "fedavg")
        for size in range(64, 71)
    }
    study = make_study(arms=arms)
    for group in arm_groups(study):
        assert len({style_of(study, Model(arm, "global")).colour for arm in group}) == len(group)
        assert all(arm.replace("local", "fedavg") in group for arm in group)


@pytest.mark.parametrize(
    ("changes", "patients", "told", "absent"),
    [
        (
            {"task": {"images": "fundus", "labels": "grades"}, "evaluation": {"folds": 2}},
            150,
            [
                "Quadratic weighted kappa",
                "AUC of each class against the rest",
                "over the 2 folds",
                "Sensitivity",
            ],
            [],
        ),
        (
            {"task": {"images": "face", "labels": ["a", "b", "c"]}, "sites": ["north"], "external": []},
            150,
            ["mean over the classes", "Accuracy within each class"],
            ["ROC curves", "All sites", "Threshold"],
        ),
        ({}, 4, ["This run cannot tell", "The AUC is withheld"], ["ROC curves", "Joining helped"]),
        (
            {"sites": ["a", "b", "c"], "evaluation": {"subgroups": ["sex", "iris"]}},
            {"a": 200, "b": 9, "c": 200, "west": 4},
            ["Patients at b were too few to summarise", "by iris at a, b, c and west"],
            [],
        ),
    ],
)
def test_unusual_studies_get_a_page_that_says_what_it_lacks(tmp_path, changes, patients, told, absent):
    study = make_study(**changes)
    build_report(write_run(tmp_path, study, make_sites(study, patients=patients)))
    text = text_of(tmp_path)
    assert [phrase for phrase in told if phrase not in text] == []
    assert [phrase for phrase in [*absent, ">nan<", ">None<"] if phrase in text] == []
    table = pd.read_csv(tmp_path / "metrics.csv")
    assert table.loc[table["value"].isna(), "note"].notna().all()
