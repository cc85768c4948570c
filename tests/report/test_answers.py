"""The answer for each hospital, and the cautions beside it."""

import pytest
from sklearn.metrics import roc_auc_score

from evaluation.synthetic_scores import gathered, make_sites, make_study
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
        (2.0, 3.0, "Joining helped", "2 clearly beat training alone, and none clearly"),
        (0.2, 3.0, "It depends on the method", "1 clearly beat training alone, and 1 clearly"),
        (0.2, 1.2, "Not settled by these data", "none clearly beat training alone, and 1 clearly"),
        (0.1, 0.4, "Training alone did better", "none clearly beat training alone, and 2 clearly"),
    ],
)
def test_the_verdict_follows_the_corrected_intervals(tmp_path, fedavg, fedprox, heading, counts):
    run, sites = run_with(
        tmp_path, {"local": 1.2, "fedavg": fedavg, "fedprox": fedprox}, sites=["north"], external=[]
    )
    answer = answer_for(run, "north")
    joined, alone = (
        roc_auc_score(rows["target"], rows["p_1"])
        for rows in (
            gathered(sites["north"], *key) for key in (("fedprox", "global"), ("local", "local:north"))
        )
    )
    assert (answer.heading, answer.model.arm) == (heading, "fedprox")
    assert answer.span[1] == pytest.approx(joined - alone)
    assert answer.sentences[0] == f"AUC {joined:.3f} with “fedprox”, against {alone:.3f} for training alone."
    assert counts in answer.sentences[1]


def test_at_an_external_site_the_best_local_model_is_the_one_to_beat(tmp_path):
    run, _ = run_with(tmp_path, {"north": 0.5, "south": 3.0, "fedavg": 1.5, "fedprox": 1.4})
    answer = answer_for(run, "west")
    assert (answer.heading, answer.comparison.baseline.owner) == ("A single site did better", "south")
    assert answer_for(run, "north").heading == "Joining helped"


def test_few_patients_weaken_the_verdict(tmp_path):
    run, _ = run_with(tmp_path, {"local": 0.1, "fedavg": 3.0, "fedprox": 3.0}, 140)
    answer = answer_for(run, "north")
    assert answer.heading == "Joining helped, on weak evidence"
    assert answer.warnings[0].startswith("Unreliable interval")


def test_another_start_and_a_better_local_arm_are_told(tmp_path):
    arms = {
        "small": {"strategy": "local", "model": {"size": 64}},
        "vit": {"strategy": "local", "model": {"name": "tiny_vit"}},
        "fedavg": {"strategy": "fedavg"},
    }
    run, _ = run_with(tmp_path, {"small": 0.6, "vit": 3.0, "fedavg": 1.6}, arms=arms)
    answer = answer_for(run, "north")
    assert answer.sentences[-1].startswith("Trained alone in another way, “vit” reached")
    assert answer.warnings == ["The two also differ in input size, so this is not federation alone."]
    assert (
        "did not all start from the same weights: they differ in network and input size" in cautions(run)[0]
    )


@pytest.mark.parametrize(
    ("changes", "site", "reason"),
    [
        ({"arms": {"fedavg": ARMS["fedavg"]}}, "north", "no local arm"),
        ({"arms": {"local": ARMS["local"]}}, "north", "no federated arm"),
        ({"share_local_models": False}, "west", "stayed at their own sites"),
        ({"share_local_models": False, "arms": {"local": ARMS["local"]}}, "west", "No model was tested"),
    ],
)
def test_without_a_comparison_nothing_is_claimed(tmp_path, changes, site, reason):
    answer = answer_for(run_with(tmp_path, dict.fromkeys(ARMS, 1.5), 100, **changes)[0], site)
    assert (answer.heading, answer.gain) == ("This run cannot tell", "")
    assert reason in answer.sentences[0]


def test_cautions_tell_what_was_irregular(built, tmp_path):
    assert cautions(open_run(built[0])) == []

    def edit(record):
        record.left_out, record.init = ["ceiling"], "a model file"
        record.sites["south"].has_patient_ids = False
        _, fedavg, fedprox = record.phases.values()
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
        "to report a loss for arm fedprox,",
        "too few to choose a threshold for local (north); local (south); fedavg; fedprox,",
    ):
        assert told in text
