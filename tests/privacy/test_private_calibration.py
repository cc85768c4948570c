"""A private head's calibration: that it finds Platt's answer, and what it costs."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, logit
from sklearn.linear_model import LogisticRegression

from in_process import PowerCut
from ocufed.federation.shareables import pack_task, read_answer, read_tensors
from ocufed.methods.head import blank_head
from ocufed.methods.private_calibration import Calibration, calibration_sum
from ocufed.methods.private_head import PrivateHead
from ocufed.recipe import TrainSettings
from ocufed.release import private
from ocufed.report.build import build_report
from ocufed.stored.runs import RUN_FILE, read_run, write_run
from ocufed.training.head import HeadFitter
from ocufed.updates.noise import sigma_for
from small_sites import write_study

PRIVATE = {"privacy": {"epsilon": 3}, "train": {}, "arms": {"a": {"strategy": "linear_probe", "steps": 10}}}


def platt(log_odds, ill):
    fit = LogisticRegression(C=np.inf).fit(log_odds[:, None], ill)
    return fit.coef_.item(), fit.intercept_.item()


def test_the_sum_by_hand():
    # The second patient has two photographs, and each counts half.
    found = calibration_sum(np.array([0.2, 0.9, 0.4]), np.array([1, 0, 0]), np.array(["a", "b", "b"]))
    np.testing.assert_allclose(found, [[-0.8 + 0.4 / 2, 3 * (0.16 + 0.24 / 2)], [0.9 / 2, 3 * 0.09 / 2]])


def test_no_score_is_clipped_since_that_would_bias_the_calibration():
    for score in np.linspace(0, 1, 201):
        for ill in (0, 1):
            found = calibration_sum(np.array([score]), np.array([ill]), np.zeros(1))
            assert found[:, 0].sum() == pytest.approx(score - ill)


@pytest.mark.parametrize(("slope", "intercept"), [(0.25, 0), (0.5, -1), (1, 0), (1.6, 0.7)])
def test_six_rounds_find_the_slope_and_intercept_that_made_the_labels(slope, intercept):
    rng, found = np.random.default_rng(0), Calibration()
    true = rng.normal(-1, 3, 20_000)
    ill, raw = rng.random(len(true)) < expit(true), (true - intercept) / slope
    for _ in range(6):
        scores = expit(found.slope * raw + found.intercept)
        found = found.improved(calibration_sum(scores, ill, np.arange(len(ill))), noise=1)
    assert found.slope == pytest.approx(slope, rel=0.07)
    assert found.intercept == pytest.approx(intercept, abs=0.1)


def test_noise_alone_leaves_the_head_much_as_it_is():
    rng, slopes = np.random.default_rng(0), []
    for _ in range(200):
        found = Calibration()
        for _ in range(6):
            found = found.improved(rng.normal(0, 25, (2, 2)), noise=25)
        slopes.append(found.slope)
    assert np.log(slopes).std() < 0.6


@pytest.mark.parametrize(("classes", "positive"), [(2, (1,)), (4, (2, 3))])
def test_at_epsilon_3_the_score_of_disease_is_calibrated_and_without_those_rounds_it_is_not(
    classes, positive
):
    rng, method = np.random.default_rng(0), PrivateHead()
    targets = rng.integers(classes, size=8000)
    ill = np.isin(targets, positive)
    features = np.float32(rng.normal(size=(len(ill), 20)) + 0.45 * ill[:, None])
    rows = pd.DataFrame({"target": targets, "patient": np.arange(len(ill))})
    cache, sigma = SimpleNamespace(of=lambda rows: features[rows.index]), sigma_for(3, 1e-6)
    images = HeadFitter(TrainSettings(), [classes], rows[:2000], cache)

    def next_round(task, tensors):
        exact = method.answer(task, tensors, images).update["sum"]
        return 0, {"sum": rng.normal(exact, sigma / method.share(task) ** 0.5)}

    def on_other_patients(may_calibrate):
        sites = SimpleNamespace(
            count=1,
            sigma=sigma,
            sizes=[classes],
            positive=positive,
            may_calibrate=may_calibrate,
            next_round=next_round,
        )
        head = method.solve(sites, blank_head(classes, 20), TrainSettings()).weights
        scores = images.probabilities(head, rows[2000:])[:, positive].sum(axis=1)
        return platt(logit(scores.clip(1e-15, 1 - 1e-15)), ill[2000:])

    slope, intercept = on_other_patients(may_calibrate=True)
    assert 0.8 < slope < 1.25 and abs(intercept) < 0.2
    assert on_other_patients(may_calibrate=False)[0] < 0.7


def test_a_run_pays_for_its_calibration_within_epsilon_and_reports_it(federation, tmp_path, monkeypatch):
    sigmas = []
    monkeypatch.setattr(private, "add_noise", lambda values, sigma: sigmas.append(sigma) or values)
    hospitals = federation()
    assert hospitals.run(write_study(tmp_path, **PRIVATE)).finished
    rounds = [task for site, task, config, _ in hospitals.answers if site == "north" and config.round]
    assert rounds == ["moments"] * 4 + ["gradient"] * 9 + ["calibration"]
    assert np.sum(np.array(sigmas[: 2 * 14 : 2]) ** -2.0) == pytest.approx(sigma_for(3, 1e-6) ** -2)
    assert "took 9 steps, and was then calibrated" in build_report(hospitals.download).read_text()


def test_a_stage_that_began_uncalibrated_ends_so(federation, tmp_path):
    hospitals, study = federation(), write_study(tmp_path, **PRIVATE)

    def cut(site, task, config, data):
        if config.round == 6:
            raise PowerCut

    hospitals.before = cut
    with pytest.raises(PowerCut):
        hospitals.run(study)
    # As the upgrade marks the stages of an earlier release.
    for path in (hospitals.folder / "server").rglob(RUN_FILE.name):
        record = read_run(path.parents[1])
        for stage in record.stages.values():
            stage.uncalibrated = True
        write_run(path.parents[1], record)
    hospitals.before = hospitals.inside
    assert hospitals.run(study, resume=True).finished
    assert "calibration" not in {task for _, task, *_ in hospitals.answers}
    assert "took 10 steps, and was not calibrated" in build_report(hospitals.download).read_text()


@pytest.mark.parametrize(("number", "cause"), [(13, "repeated"), (14, "repeated"), (15, "budget")])
def test_no_round_is_answered_both_as_a_step_and_as_a_calibration(federation, tmp_path, number, cause):
    hospitals, last_step, answers = federation(), {}, []

    def ask_more(site, task, config, data):
        if task == "gradient":
            last_step.update(read_tensors(data))
        elif task == "calibration" and site == "south":
            engine, executor, _ = hospitals._executors[site]
            for name, at, tensors in (("gradient", 14, last_step), (task, number, read_tensors(data))):
                asked = pack_task(config.model_copy(update={"round": at}), tensors)
                answers.append(read_answer(executor.execute(name, asked, engine.new_context(), engine.abort)))

    hospitals.before = ask_more
    assert not hospitals.run(write_study(tmp_path, **PRIVATE)).finished
    step, calibration = answers
    assert "noised_gradient" in step.tensors
    assert not calibration.tensors and calibration.documents["error"].cause == cause
