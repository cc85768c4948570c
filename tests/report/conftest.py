import pytest

from evaluation.synthetic_scores import make_sites, make_study
from ocufed.report.build import build_report
from report.synthetic_run import write_run

HOSTILE = '=<script>alert("x")</script> & 5% of $_#{}\\'


@pytest.fixture(scope="session")
def built(tmp_path_factory):
    """A run whose report is written, with a user's text in its note and in a column."""
    arms = {
        "local": {"strategy": "local"},
        "pooled": {"strategy": "pooled"},
        "fedavg": {"strategy": "fedavg", "personalize": {"epochs": 2}},
    }
    study = make_study(arms=arms, data_note=f"{HOSTILE} Synthetic scores.")
    sites = make_sites(study, patients=400)
    for scores in sites.values():
        scores.cases["camera"] = [f"{HOSTILE}\x01" if patient % 3 else "カメラ" for patient in scores.patient]
    run = write_run(tmp_path_factory.mktemp("built"), study, sites)
    build_report(run)
    return run, sites
