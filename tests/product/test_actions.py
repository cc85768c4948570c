"""A user's task is a function that returns its result or its problems, and prints nothing."""

import pickle

import pytest

from ocufed.actions.check import check_study
from ocufed.actions.job import make_job
from ocufed.actions.options import SiteFolders, StudyOptions
from ocufed.actions.presets import copy_preset
from ocufed.actions.report import make_report
from ocufed.actions.simulation import RunOptions, run_simulation
from ocufed.inference.adaptation import AdaptOptions, adapt
from ocufed.study.problems import Refused
from small_sites import write_study

TWO_SLIPS = ["train.rounds=0", "model.sise=32"]


@pytest.fixture(autouse=True)
def nothing_is_printed(capsys):
    yield
    assert capsys.readouterr() == ("", "")


def test_check_returns_every_problem_and_writes_nothing(two_sites, tmp_path):
    options, page = StudyOptions(write_study(tmp_path), TWO_SLIPS), tmp_path / "ethics.html"
    result = check_study(options, SiteFolders({"north": two_sites["north"]}), ethics_page=page)
    stopping = {problem.where for problem in result.problems if not problem.warning}
    assert stopping == {"train.rounds", "model.sise", "site south"}
    assert result.study is None and not page.exists()


def test_check_returns_what_to_expect_at_each_site(two_sites, tmp_path):
    result = check_study(StudyOptions(write_study(tmp_path)), SiteFolders(two_sites), estimate_cost=False)
    assert result.study.name == "trial" and result.cost is None
    assert result.intervals["north"].startswith("tests 11 patients") and "south" in result.intervals


def test_a_task_that_cannot_begin_raises_its_problems_one_by_one(two_sites, tmp_path):
    options, out = StudyOptions(write_study(tmp_path), TWO_SLIPS), tmp_path / "out"
    for task in (
        lambda: make_job(options, out),
        lambda: run_simulation(options, SiteFolders(two_sites), RunOptions(out)),
    ):
        with pytest.raises(Refused, match="2 problems to mend first") as refusal:
            task()
        assert {problem.where for problem in refusal.value.problems} == {"train.rounds", "model.sise"}
        assert str(pickle.loads(pickle.dumps(refusal.value))) == str(refusal.value)
    assert not out.exists()


def test_a_job_names_the_arms_that_it_lost(tmp_path):
    study = copy_preset("three-hospitals", tmp_path / "study.yaml")
    job = make_job(StudyOptions(study), tmp_path / "job")
    assert job.left_out == ["pooled"] and (job.folder / "meta.json").is_file()


def test_a_run_is_reported_and_its_model_adapted(federation, all_sites, tmp_path):
    hospitals, steps = federation(), []
    hospitals.run(write_study(tmp_path, train={"rounds": 1}))
    report = make_report(hospitals.download)
    assert report.page.is_file() and "fedavg" in report.headline

    model, options = hospitals.download / "models/fedavg/fold-0.safetensors", AdaptOptions(name="north")
    result = adapt(model, all_sites["coast"], options, steps.append)
    assert (result.gains[""].patients, result.gains[""].diseased, result.model) == (20, 10, None)
    assert [(step.done, step.total) for step in steps] == [(done, 20) for done in range(1, 21)]
    # It is the patients that tell whom the model has seen, and not the name that their site goes by.
    at_home = adapt(model, all_sites["north"], AdaptOptions(name="coast"))
    assert not result.problems and at_home.gains[""].patients == 55 // 5
