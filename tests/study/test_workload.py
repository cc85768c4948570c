from ocufed.study.loading import load_study
from ocufed.study.planner import plan_study
from ocufed.study.records import SplitSizes
from ocufed.study.workload import Workload

SIZES = {
    "idrid": [SplitSizes(train=100, validation=10, test=1, pretrain=150)],
    "rahim": [SplitSizes(train=200, validation=20, test=2, pretrain=200)],
    "odir": [SplitSizes(train=400, validation=40, test=4, pretrain=400)],
    "aptos": [SplitSizes(train=0, validation=0, test=1000)],
}


def test_scoring_counts_each_model_at_each_site_that_scores_it():
    study = load_study("three-hospitals")
    work = Workload(study, SIZES, releasing=["rahim"])
    scored = {fitted.kind: work.scored(fitted) for fitted in plan_study(study).models}
    assert scored == {"global": 70 + 1007, "personalized": 70 + 7, "local": 70 + 7 + 1005}


def test_a_round_counts_epochs_arriving_subsets_and_unlabelled_images():
    changes = ["train={rounds: 7, local_epochs: 3, arriving: true}", "pretrain={method: simclr}"]
    study = load_study("three-hospitals", changes)
    pretraining, training = plan_study(study).steps[:2]
    work = Workload(study, SIZES, releasing=[])
    assert (work.trained(pretraining), work.trained(training), work.validated(training)) == (750, 300, 70)
