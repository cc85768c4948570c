"""Under `min_sites`, a study ends without a site that is gone, and says so."""

import re

import pandas as pd
import pytest

from ocufed.evaluation.record import read_evaluation
from ocufed.report.build import build_report
from ocufed.study.schema import UNNAMED
from small_sites import UNMASKED, write_study

ARMS = {
    "local": {"strategy": "local"},
    "fedavg": {"strategy": "fedavg", "personalize": {"epochs": 1}},
    "probe": {"strategy": "linear_probe", "train": {"rounds": 3}},
}


def gone_from(hospitals, name, moment):
    gone = []

    def hook(site, task, config, data):
        if site == name and (gone or moment(task, config)):
            gone.append(task)
            return False

    hospitals.before = hook
    return gone


def at_figures(task, config):
    return any(
        each.body.kind == "figures" for asked in config.requests.values() for each in asked.findings.values()
    )


def test_a_site_lost_between_two_exchanges_leaves_no_trace_in_the_figures(federation, all_sites, tmp_path):
    settings = {
        "federation": {"min_sites": 2},
        "privacy": UNMASKED,
        "evaluation": {"operating_point": "youden"},
    }
    study, found = write_study(tmp_path, sites=list(all_sites), train={"rounds": 1}, **settings), []
    for moment in (lambda task, config: task == "score", at_figures):
        hospitals = federation(all_sites, policy={"min_cell": 1})
        gone = gone_from(hospitals, "north", moment)
        assert hospitals.run(study).missing == ["north"] and len(gone) == 1
        found.append(read_evaluation(hospitals.download).findings[UNNAMED])
    assert found[0] == found[1] and found[0].overall["fedavg/global"].sites == ["south", "coast"]


def test_the_report_names_a_site_that_left_in_the_second_fold(federation, all_sites, tmp_path):
    settings = {
        "federation": {"min_sites": 2},
        "privacy": UNMASKED,
        "share_local_models": True,
        "final": True,
    }
    evaluation = {"folds": 2, "operating_point": "sensitivity"}
    study = write_study(
        tmp_path, sites=list(all_sites), arms=ARMS, train={"rounds": 1}, evaluation=evaluation, **settings
    )
    hospitals = federation(all_sites, policy={"share_local_models": True, "min_cell": 2})
    gone_from(hospitals, "coast", lambda task, config: config.step == 2)
    assert hospitals.run(study).finished
    page = re.sub(r"\s+", " ", build_report(hospitals.download).read_text())
    assert "Site coast stopped answering" in page and "without coast, which stopped answering" in page
    assert not re.search(r"at coast[^.<]*too few|too few[^.<]*coast", page)
    metrics = pd.read_csv(hospitals.download / "metrics.csv")
    assert set(metrics["site"]) == {"north", "south", "all sites"} and "local:coast" not in set(
        metrics["model"]
    )
    assert {"server/fedavg/final", "server/probe/final", "server/local/north/final"} < set(
        hospitals.weights()
    )


@pytest.mark.parametrize(("fewest", "cause"), [("null", "task 'score' within"), (2, "leaves fewer than 2")])
def test_below_min_sites_it_ends_and_resumes_with_every_site(federation, tmp_path, fewest, cause):
    study, hospitals = write_study(tmp_path, train={"rounds": 1}), federation()
    usual = hospitals.before
    gone_from(hospitals, "south", lambda task, config: task == "score")
    failure = hospitals.run(study, f"federation.min_sites={fewest}").failure
    assert failure.startswith("Site south did not answer") and cause in failure
    hospitals.before = usual
    record = hospitals.run(study, resume=True)
    assert record.finished and not record.missing


def test_a_site_lost_at_the_last_task_keeps_its_figures(federation, tmp_path):
    hospitals = federation()
    gone_from(hospitals, "south", lambda task, config: task == "finish")
    hospitals.run(write_study(tmp_path, train={"rounds": 1}, federation={"min_sites": 1}, privacy=UNMASKED))
    assert "Site south sent its figures, but never confirmed" in build_report(hospitals.download).read_text()
    assert "south" in set(pd.read_csv(hospitals.download / "metrics.csv")["site"])
