"""The answer for each hospital, and the cautions beside it."""

import numpy as np
import pytest
from scipy.special import expit
from sklearn.metrics import roc_auc_score

from evaluation.synthetic_scores import gathered, make_sites, make_study, scores_from
from ocufed.report.answers import answer_for
from ocufed.report.cautions import cautions
from ocufed.report.run import open_run
from report.synthetic_run import write_run

ARMS = {"local": {"strategy": "local"}, "fedavg": {"strategy": "fedavg"}, "fedprox": {"strategy": "fedprox"}}


def run_with(folder, skills, patients=600, **changes):
    """`skills` is by a local model's site, or else by arm."""
    study = make_study(**{"arms": ARMS} | changes)
    sites = make_sites(study, 1, patients, lambda model: skills.get(model.owner) or skills[model.arm])
    return open_run(write_run(folder, study, sites)), sites


@pytest.mark.parametrize(
    ("fedavg", "fedprox", "heading", "counts"),
    [
        (2.0, 3.0, "Joining helped", "2 clearly beat training alone in AUC, and none had"),
        (
            0.2,
            3.0,
            "It depends on the method",
            "1 clearly beat training alone in AUC, and 1 had",
        ),
        (
            0.2,
            1.2,
            "Not settled by these data",
            "none clearly beat training alone in AUC, and 1 had",
        ),
        (
            0.1,
            0.4,
            "Training alone did better",
            "none clearly beat training alone in AUC, and 2 had",
        ),
    ],
)
def test_the_verdict_follows_the_corrected_intervals(tmp_path, fedavg, fedprox, heading, counts):
    run, sites = run_with(tmp_path, {"local": 1.2, "fedavg": fedavg, "fedprox": fedprox}, external=[])
    answer = answer_for(run, "north")
    joined, alone = (
        roc_auc_score(rows["target"], rows["p_1"])
        for rows in (
            gathered(sites["north"], *key) for key in (("fedprox", "global"), ("local", "local:north"))
        )
    )
    assert (answer.heading, answer.model.arm) == (heading, "fedprox")
    assert answer.span[1] == pytest.approx(joined - alone)
    assert answer.figures[0] == ("AUC", [f"{joined:.3f}", f"{alone:.3f}"])
    assert counts in answer.sentences[-1]


def test_at_an_external_site_the_best_local_model_is_the_one_to_beat(tmp_path):
    run, _ = run_with(tmp_path, {"north": 0.5, "south": 3.0, "fedavg": 1.5, "fedprox": 1.4})
    answer = answer_for(run, "west")
    assert (answer.heading, answer.comparison.baseline.owner) == ("A single site did better", "south")
    assert answer_for(run, "north").heading == "Joining helped"


def test_few_patients_weaken_the_verdict(tmp_path):
    run, _ = run_with(tmp_path, {"local": 0.1, "fedavg": 3.0, "fedprox": 3.0}, 140)
    answer = answer_for(run, "north")
    assert answer.heading == "Joining helped, on weak evidence"
    assert answer.warnings[0].startswith("The difference in AUC has an unreliable interval")


def test_a_gain_over_an_arm_with_another_method_is_not_credited_to_joining(tmp_path):
    head = {"model": {"trainable": "head"}}
    arms = {
        "local": head | {"strategy": "local"},
        "probe": head | {"strategy": "fedavg", "train": {"optimizer": "lbfgs"}},
    }
    run, _ = run_with(tmp_path, {"local": 0.6, "probe": 1.6}, arms=arms)
    (warning,) = answer_for(run, "north").warnings
    assert "differ in method (one is an exact head" in warning and "may not come from joining" in warning


def test_another_start_and_a_better_local_arm_are_told(tmp_path):
    arms = {
        "small": {"strategy": "local", "model": {"size": 64}},
        "vit": {"strategy": "local", "model": {"name": "tiny_vit"}},
        "fedavg": {"strategy": "fedavg"},
    }
    run, _ = run_with(tmp_path, {"small": 0.6, "vit": 3.0, "fedavg": 1.6}, arms=arms)
    answer = answer_for(run, "north")
    assert answer.other_models[0].startswith("At north, “vit” was trained alone in another way, and reached")
    assert answer.warnings == [
        "The two models also differ in input size, so the difference in AUC may not come from joining."
    ]
    assert "did not all start alike: they differ in network and input size" in cautions(run)[0]


@pytest.mark.parametrize(
    ("changes", "site", "reason"),
    [
        ({"arms": {"fedavg": ARMS["fedavg"]}}, "north", "No hospital trained a model alone"),
        ({"arms": {"local": ARMS["local"]}}, "north", "no federated arm"),
        ({"sites": ["north"]}, "north", "one training site, so nobody joined"),
        ({"share_local_models": False}, "west", "own models stayed with them"),
        ({"share_local_models": False, "arms": {"local": ARMS["local"]}}, "west", "No model was tested"),
    ],
)
def test_without_a_comparison_nothing_is_claimed(tmp_path, changes, site, reason):
    answer = answer_for(run_with(tmp_path, dict.fromkeys(ARMS, 1.5), 100, **changes)[0], site)
    assert (answer.heading, answer.gain) == ("This run cannot tell", None)
    assert reason in answer.sentences[0]


def paired_run(folder, alone, joined, arms=("fedavg",)):
    """`alone` and `joined` turn an image's true position, in standard deviations, into a model's log odds."""
    study = make_study(external=[], arms={name: ARMS[name] for name in ("local", *arms)})
    rng = np.random.default_rng(0)
    truth = np.arange(400) % 2
    position = rng.normal(size=400) + 3.5 * (truth - 0.5)
    scores = {f"{arm}/global": expit(each(position)) for arm, each in zip(arms, joined, strict=True)}
    sites = {
        site: scores_from(truth, {f"local/local:{site}": expit(alone(position))} | scores)
        for site in study.sites
    }
    return answer_for(open_run(write_run(folder, study, sites)), "north"), truth, position


def test_a_fall_at_the_threshold_is_told_though_the_auc_holds(tmp_path):
    answer, truth, position = paired_run(tmp_path, lambda x: x, [lambda x: x + 1.9])
    before, after = ((position[truth == 0] < cut).mean() for cut in (0, -1.9))
    assert before > 0.95 and after < 0.5
    assert (answer.heading, answer.verdict) == ("No clear gain in AUC, and more false alarms", "mixed")
    assert answer.gain == ("0.000", "difference in AUC")
    assert f"specificity falls from {before:.0%} to {after:.0%}." in answer.warnings[0]
    assert answer.figures[2] == ("Others cleared (specificity)", [f"{after:.0%}", f"{before:.0%}"])

    answer, _, _ = paired_run(tmp_path / "reversed", lambda x: x + 1.9, [lambda x: x])
    assert f"fewer false alarms: specificity rises from {after:.0%} to {before:.0%}." in answer.sentences[1]


def test_a_fall_of_a_model_that_is_not_shown_is_told_and_one_within_chance_is_not(tmp_path):
    joined = [lambda x: x + 0.1, lambda x: x - 1.9]
    answer, _, _ = paired_run(tmp_path, lambda x: x, joined, ("fedavg", "fedprox"))
    assert (answer.heading, answer.model.arm) == ("Not settled by these data", "fedavg")
    (fall,) = answer.other_models
    assert fall.startswith("At north, “fedprox” clearly gives more missed cases")
    told = [text for text in answer.sentences + answer.warnings if not text.startswith("Of 2 joined models")]
    assert [text for text in told if "fedprox" in text or "falls" in text] == []


def test_on_a_tie_in_auc_the_card_shows_the_model_with_the_better_decisions(tmp_path):
    blur = np.random.default_rng(2).normal(scale=0.3, size=400)
    joined = [lambda x: x + 2.2, lambda x: x + 0.5 + blur]
    answer, truth, position = paired_run(tmp_path, lambda x: x, joined, ("fedavg", "fedprox"))
    first, second = (roc_auc_score(truth, each(position)) for each in joined)
    assert 0 < first - second < 0.005
    poor, good = ((each(position)[truth == 0] < 0).mean() for each in joined)
    assert poor < 0.45 and good > 0.85
    assert (answer.model.arm, answer.figures[2][1][0]) == ("fedprox", f"{good:.0%}")
    assert "Joined and alone have almost the same AUC." in answer.sentences


@pytest.mark.parametrize("others_alone", [40, 95])
def test_cases_that_are_lost_are_told_though_they_may_be_chance(tmp_path, others_alone):
    study = make_study(external=[], arms={name: ARMS[name] for name in ("local", "fedavg")})
    truth = np.arange(109) < 9
    alone = np.r_[np.linspace(0.8, 0.9, 9), np.where(np.arange(100) < others_alone, 0.2, 0.6)]
    joined = np.r_[np.where(np.arange(9) < 2, 0.4, 0.9), np.where(np.arange(100) < 95, 0.2, 0.6)]
    sites = {
        site: scores_from(truth, {f"local/local:{site}": alone, "fedavg/global": joined})
        for site in study.sites
    }
    answer = answer_for(open_run(write_run(tmp_path, study, sites)), "north")
    assert ("fewer false alarms" in " ".join(answer.sentences)) == (others_alone == 40)
    assert answer.warnings[0] == (
        "In use, joining may give more missed cases: sensitivity falls from 100% to 78%, though that "
        "could be chance."
    )


def test_federation_is_not_said_to_beat_a_site_that_kept_its_model(tmp_path):
    study = make_study(arms=ARMS)
    sites = make_sites(study, 1, 300, lambda model: 0.5 if model.owner else 3.0)
    for site in ("north", "west"):
        sites[site].predictions.query("model != 'local:south'", inplace=True)

    def edit(record):
        record.sites["south"].releases_models = False
        list(record.stages.values())[1].rounds[0].absent = ["north"]
        list(record.stages.values())[2].rounds[0].absent = ["north"]

    run = open_run(write_run(tmp_path, study, sites, edit))
    answer = answer_for(run, "west")
    assert answer.heading == "Federation beat the sites compared"
    assert "No model of south was released, so none was compared." in answer.warnings
    assert "This site missed 1 round of the joint training." in answer_for(run, "north").warnings


def test_cautions_tell_what_was_irregular(built, tmp_path):
    assert cautions(open_run(built[0])) == []

    def edit(record):
        record.left_out, record.init = ["ceiling"], "a model file"
        record.sites["south"].has_patient_ids = False
        _, fedavg, fedprox = record.stages.values()
        for number in (2, 3, 4, 7):
            fedavg.rounds[number - 1].absent = ["north"]
        for each in fedprox.rounds:
            each.validation = {}

    study = make_study(arms=ARMS, evaluation={"operating_point": "youden"})
    text = "\n".join(cautions(open_run(write_run(tmp_path, study, make_sites(study, patients=4), edit))))
    for told in (
        "started from another study's model",
        "no patient ids at south,",
        "Site north was absent in rounds 2 to 4 and 7 of fedavg (fold 0, train)",
        "Left out: the pooled arm ceiling",
        "so the AUC over all sites cannot be given",
        "fedprox, so the last was kept",
        "too few to choose a threshold for local (north); local (south); fedavg; fedprox,",
    ):
        assert told in text
