"""Several findings under differential privacy: one budget covers them all."""

import math
import shutil
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import minimize_scalar
from scipy.special import expit, logit
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

from finding_sites import FINDINGS, POLICY, SCREENING
from in_process import PowerCut
from ocufed import load_study
from ocufed.checks.precision import expected_intervals, noise_on_counts
from ocufed.checks.privacy import size_problems
from ocufed.data.site import SiteData
from ocufed.data.targets import target_columns
from ocufed.errors import OcufedError
from ocufed.evaluation import private_findings
from ocufed.evaluation.private import HISTOGRAM_LENGTH
from ocufed.evaluation.record import read_evaluation
from ocufed.federation.shareables import pack_task, read_answer
from ocufed.messages import SIMULATION, TaskConfig
from ocufed.methods.head import BIAS, WEIGHT, blank_head
from ocufed.methods.private_head import PrivateHead
from ocufed.methods.public_basis import PublicPhotographs
from ocufed.recipe import TrainSettings
from ocufed.release import private
from ocufed.release.ledger import Ledger
from ocufed.release.ledger_setup import set_up_ledger
from ocufed.release.release import SiteRun
from ocufed.report.build import build_report
from ocufed.study.planner import plan_study
from ocufed.study.policy import Policy, SiteSettings
from ocufed.training.head import HeadFitter
from ocufed.training.shapes import layout_of
from ocufed.updates.noise import sigma_for
from site_data_prep.tables import read_csv, write_csv

PRIVATE = SCREENING | {
    "sites": ["north", "south", "coast"],
    "privacy": {"epsilon": 3},
    "train": {},
    "evaluation": {"operating_point": "youden"},
    "arms": {"a": {"strategy": "linear_probe", "steps": 10}},
}
SIGMA = 1 / math.sqrt(2 * 0.185)
"""Roughly, for epsilon 3 and delta 1e-6."""


def images_of(features, targets, sizes, patient=None):
    rows = pd.DataFrame(targets, columns=target_columns(list(map(str, range(len(sizes))))))
    rows["patient"] = np.arange(len(rows)) if patient is None else patient
    return HeadFitter(TrainSettings(), sizes, rows, SimpleNamespace(of=lambda _: np.float32(features)), False)


def scores_of(targets, scores, patient, split="test"):
    """A site's table of scores, for the three findings of `FINDINGS`."""
    table = pd.DataFrame(targets, columns=target_columns(list(FINDINGS))).assign(patient=patient, split=split)
    table[[f"p_{k}" for k in range(6)]] = np.stack([1 - scores, scores], axis=-1).reshape(-1, 6)
    return table


def test_one_patient_moves_a_sum_of_all_findings_by_at_most_one_whatever_the_server_sends():
    largest = dict.fromkeys(("moments", "gradient", "calibration"), 0.0)
    for seed in range(30):
        rng = np.random.default_rng(seed)
        sizes, scale = list(rng.integers(2, 5, 2 + seed % 4)), [1, 1e-12, 1e30, 1e300, np.nan][seed % 5]
        patient = rng.integers(5, size=12)
        targets = rng.integers(-(seed % 2), sizes, (12, len(sizes)))
        features = rng.normal(size=(12, 8)) * rng.choice([0, 1, 1e4], size=(12, 1))
        received = {
            "weights": {WEIGHT: rng.normal(size=(sum(sizes), 8)) * scale, BIAS: np.zeros(sum(sizes))},
            "frame": {"centre": np.zeros(8), "spread": np.array([1, 0, scale][seed % 3])},
            "classes": {"positive": rng.normal(size=sum(sizes)) * scale},
        }
        if seed >= 15:
            received["basis"] = {"components": rng.normal(size=(3, 8)) * scale}
            received["frame"]["centre"] = np.zeros(3)
        kept = [patient != gone for gone in range(-1, 5)] + [patient < 0]
        sites = [images_of(features[k], targets[k], sizes, patient[k]) for k in kept]
        for task in largest:
            whole, *less, nobody = (PrivateHead().answer(task, received, s).update["sum"] for s in sites)
            distances = np.linalg.norm(np.reshape(less - whole, (len(less), -1)), axis=1)
            assert (distances <= 1 + 1e-9).all() and not nobody.any()
            largest[task] = max(largest[task], distances.max())
    # No budget is wasted on a bound that no patient reaches.
    assert min(largest.values()) > 0.99


def test_an_unknown_label_adds_nothing_to_its_finding():
    rng, method, sizes = np.random.default_rng(0), PrivateHead(), [2, 3, 2]
    features, targets = rng.normal(size=(9, 4)), rng.integers(2, size=(9, 3))
    targets[:, 1] = -1
    head = {WEIGHT: rng.normal(size=(7, 4)), BIAS: np.zeros(7)}
    frame = {"centre": np.zeros(4), "spread": np.array(2.0)}
    received = {"weights": head, "frame": frame, "classes": {"positive": np.array([0.0, 1, 0, 0, 1, 0, 1])}}
    for task, blank in (("gradient", [0, 1, 1, 0]), ("calibration", [0, 0, 1, 1, 0, 0])):
        total = method.answer(task, received, images_of(features, targets, sizes)).update["sum"]
        assert list(~total.any(axis=1)) == blank == list(method.rows_about(task, sizes, [False, True, False]))


def test_one_patient_moves_a_sites_counts_of_all_findings_and_the_decision_by_at_most_one():
    study, rng, distances = load_study(PRIVATE), np.random.default_rng(0), []
    for draw in range(12):
        split, labelled = ("test", "validation")[draw % 2], list(FINDINGS)[draw % 3 :]
        patient, thresholds = (
            np.array([*range(4), 3, 3, 4, 4]),
            dict(zip(FINDINGS, rng.random(3), strict=True)),
        )
        table = scores_of(rng.integers(-(draw > 5), 2, (8, 3)), rng.random((8, 3)).round(1), patient, split)
        whole, *less, nobody = (
            private_findings.site_counts(study, labelled, table[kept], split, thresholds)
            for kept in [patient != gone for gone in range(-1, 5)] + [patient < 0]
        )
        distances += [np.linalg.norm(whole - each) for each in less]
        assert not nobody.any()
    assert max(distances) == pytest.approx(1, abs=1e-12)


def test_the_server_recovers_each_findings_figures_and_the_decisions_as_worked_out_by_hand():
    study = load_study(PRIVATE, ["sites=[north, south]", "evaluation.operating_point=default"])
    labelled = {"north": ["retinopathy", "glaucoma"], "south": ["retinopathy", "oedema"]}
    # Each row stands for so many patients: their classes, and then their scores. Glaucoma refers nobody.
    kinds = {
        "north": [
            (600, [1, -1, 0], [0.9, 0.1, 0.1]),
            (300, [1, -1, 1], [0.1, 0.9, 0.9]),
            (100, [1, -1, 1], [0.1, 0.1, 0.1]),
            (700, [0, -1, 0], [0.1, 0.1, 0.9]),
            (200, [0, -1, -1], [0.1, 0.9, 0.1]),
            (100, [0, -1, 0], [0.9, 0.1, 0.1]),
            (50, [-1, -1, 0], [0.9, 0.1, 0.1]),
        ],
        "south": [(400, [0, 1, -1], [0.1, 0.9, 0.1]), (400, [0, 0, -1], [0.1, 0.1, 0.1])],
    }

    def ask(sites, thresholds):
        counts = {}
        for site in sites:
            sizes, targets, scores = zip(*kinds[site], strict=True)
            table = scores_of(np.repeat(targets, sizes, 0), np.repeat(scores, sizes, 0), range(sum(sizes)))
            sent = private_findings.site_counts(study, labelled[site], table, "test", thresholds["a"])
            counts[site] = {"a": sent}
        return counts

    labellers = {name: [site for site in labelled if name in labelled[site]] for name in FINDINGS}
    found = private_findings.evaluate(study, labellers, ask)
    for name, site, expected in (
        ("retinopathy", "north", (0.6, 0.9)),
        ("glaucoma", "north", (0.75, 15 / 29)),
    ):
        metrics = found.findings[name].sites[site].models["a/global"].pooled.metrics
        assert (metrics["sensitivity"].value, metrics["specificity"].value) == pytest.approx(expected)
    assert found.findings["oedema"].noise == pytest.approx({"south": sigma_for(3, 1e-6) * 2.5**0.5})
    north = found.referrals["north"]
    assert (north.findings, north.ill, north.well) == (["retinopathy"], None, None)
    decisions = [each for _, kind in north.models["a/global"] for _, each in kind]
    assert [each.value for each in decisions] == pytest.approx([0.6, 0.9, 0.9, 0.7])
    assert all(each.low < each.value < each.high for each in decisions)

    with pytest.raises(OcufedError, match="finite numbers"):
        private_findings.evaluate(study, labellers | {"oedema": ["north", "south"]}, ask)


def test_each_finding_is_learned_and_calibrated_and_patients_without_its_label_do_not_slow_it():
    rng, method, sizes = np.random.default_rng(0), PrivateHead(steps=40), [2, 2]
    targets = (rng.random((9000, 2)) < [0.5, 0.25]).astype(int)
    features = rng.normal(size=(9000, 12)) + np.repeat(targets * [0.8, 1.1], 6, axis=1)

    def second_finding(patients):
        """Only the first 700 patients have the second finding's label."""
        known = np.where(np.arange(patients)[:, None] < [patients, 700], targets[:patients], -1)
        images = images_of(features[:patients], known, sizes)

        def next_round(task, tensors):
            exact = method.answer(task, tensors, images).update["sum"]
            return 0, {"sum": rng.normal(exact, SIGMA / method.share(task) ** 0.5)}

        sites = SimpleNamespace(count=1, sigma=SIGMA, sizes=sizes, positive=(1, 3), next_round=next_round)
        sites.may_calibrate = False
        plain = method.solve(sites, blank_head(4, 12), TrainSettings()).weights
        sites.may_calibrate = True
        return np.linalg.norm(plain[WEIGHT][3]), method.solve(
            sites, blank_head(4, 12), TrainSettings()
        ).weights

    (alone, _), (among_others, head) = second_finding(700), second_finding(5000)
    assert among_others == pytest.approx(alone, rel=0.15)
    logits = features[5000:] @ head[WEIGHT].T + head[BIAS]
    # The best possible AUCs are 0.917 and 0.972.
    for at, least in enumerate((0.9, 0.95)):
        ill, log_odds = targets[5000:, at], logits[:, 2 * at + 1] - logits[:, 2 * at]
        assert roc_auc_score(ill, log_odds) > least
        assert 0.65 < LogisticRegression(C=np.inf).fit(log_odds[:, None], ill).coef_.item() < 1.5
        assert abs(logit(expit(log_odds).mean()) - logit(ill.mean())) < 0.3


def test_a_public_set_gives_a_head_to_just_the_findings_of_which_it_has_every_class():
    rng = np.random.default_rng(0)
    features = rng.normal(size=(60, 5))
    targets = np.column_stack([features[:, 0] > 0, features[:, 1] > 0, np.full(60, -1)]).astype(int)
    public = PublicPhotographs(name="open")
    found = public.summary(features, images_of(features, targets, [2, 3, 2]))
    alone = public.summary(features, images_of(features, targets[:, :1], [2]))
    np.testing.assert_allclose(found[WEIGHT][:2], alone[WEIGHT], atol=1e-4)
    assert alone[WEIGHT].any() and not found[WEIGHT][2:].any() and not found[BIAS][2:].any()


def opened(study, folder, tmp_path, name="north"):
    """A site's release of a new run, and the run."""
    settings = SiteSettings(
        folder=folder, output=tmp_path / "output", ledger=tmp_path / "ledger", policy=Policy(**POLICY)
    )
    set_up_ledger(settings)
    return private.PrivateRelease(study), SiteRun(name, settings, SIMULATION)


@pytest.mark.parametrize(("masks", "on_lacking_rows"), [(True, 0.5**0.5), (False, 0)])
def test_a_finding_that_a_site_lacks_gets_only_the_noise_that_its_peers_count_on(
    finding_sites, tmp_path, monkeypatch, masks, on_lacking_rows
):
    monkeypatch.setattr(private, "add_noise", lambda values, sigma: values + sigma)
    study = load_study(PRIVATE, [f"privacy.secure_aggregation={masks}"])
    (release, site), stage = opened(study, finding_sites["north"], tmp_path), plan_study(study).steps[0]
    release.open_data(site)
    exact = {"sum": np.ones(layout_of(study, stage, "noised_gradient")["sum"][0])}
    config = TaskConfig(run=SIMULATION, step=0, round=5)
    sent = release.head_update(site, stage, "gradient", config, lambda: exact)["sum"]
    whole = sigma_for(3, 1e-6) * (10 / 0.85) ** 0.5
    assert sent[:, 0] == pytest.approx([1 + whole, 1 + whole, on_lacking_rows * whole])


def test_no_cell_decides_what_a_site_says_of_itself_or_whether_it_fails(finding_sites, tmp_path):
    findings = {
        "retinopathy": {"column": "dr grade", "labels": "grades"},
        "oedema": {"column": "oedema", "positive": ["swollen"]},
        "glaucoma": {"column": "glaucoma", "labels": "referable"},
    }
    study = load_study(PRIVATE | {"task": {"images": "fundus", "findings": findings}})
    folder = shutil.copytree(finding_sites["coast"], tmp_path / "site")
    manifest = read_csv(folder / "manifest.csv")
    release, site = opened(study, folder, tmp_path)
    policy = Policy(label_columns=[each["column"] for each in findings.values()])
    site = SiteRun(site.name, site.settings.model_copy(update={"policy": policy}), site.run)
    # Without the first patient's, the grades could be no and yes, and nobody has oedema or a glaucoma label.
    others = {"dr grade": ["0", "1"] * 25, "oedema": ["dry", "flat"] * 25, "glaucoma": [""] * 50}
    for first in (["3", "swollen", "2"], ["", "", ""], ["7", "swolen", "referable"]):
        cells = {name: [cell, *others[name][1:]] for name, cell in zip(others, first, strict=True)}
        write_csv(folder / "manifest.csv", manifest.assign(**cells))
        release.check_site(site)
        data = release.open_data(site)
        assert (data.findings, data.info.grading_scale) == (list(findings), "icdr")
        assert data.rows.iloc[1:, 2:].to_numpy().tolist() == [[k % 2, 0, -1] for k in range(1, 50)]
        # A number under that heading is no retinopathy grade.
        assert data.rows["target:glaucoma"][0] == (1 if first[2] == "referable" else -1)


def test_each_finding_is_judged_with_its_share_of_the_budget(finding_sites):
    def problems(epsilon, *names):
        """Whether each problem is only a warning, at sites of six times the patients."""
        task = {"images": "fundus", "findings": {name: FINDINGS[name] for name in names}}
        study = load_study(PRIVATE | {"task": task}, [f"privacy.epsilon={epsilon}"])
        sites = [SiteData(folder, study) for folder in finding_sites.values()]
        for data in sites:
            copies = [data.rows.assign(patient=data.rows["patient"] + f"/{k}") for k in range(6)]
            data.rows = pd.concat(copies, ignore_index=True)
        return {each.where: each.warning for each in size_problems(study, sites)}

    assert problems(2, "glaucoma") == {"privacy, glaucoma": True}
    assert problems(2, *FINDINGS)["privacy, glaucoma"] is False
    assert not problems(50, *FINDINGS)

    data = SiteData(finding_sites["south"], load_study(PRIVATE))
    noise = [noise_on_counts(data, "glaucoma", split) for split in ("validation", "test")]
    assert np.square(noise) == pytest.approx(np.multiply([2, 2.5], sigma_for(3, 1e-6) ** 2))
    assert "lost in the noise" in expected_intervals(data, 5, "glaucoma")


def epsilon_of(rho, delta=1e-6):
    """By Canonne, Kamath and Steinke 2020, proposition 12."""

    def at(alpha):
        return alpha * rho + math.log(1 - 1 / alpha) - math.log(alpha * delta) / (alpha - 1)

    return minimize_scalar(at, bounds=(1.01, 500), method="bounded").fun


def test_a_resumed_run_of_three_findings_spends_its_epsilon_once(federation, finding_sites, monkeypatch):
    hospitals, rng, drawn, now, refused = (
        federation(finding_sites, policy=POLICY),
        np.random.default_rng(0),
        [],
        {},
        [],
    )

    def seeded_noise(values, sigma):
        # Noise on zeros alone is for the findings that a site lacks.
        if values.any():
            drawn.append(now | {"rho": 1 / (2 * sigma**2), "size": values.size})
        return values + rng.normal(0, sigma, values.shape)

    def note(site, task, config, data):
        now.update(
            site=site, split="train" if config.round else "test" if config.thresholds else "validation"
        )

    def lose_a_test_answer(site, task, config, answer):
        if config.thresholds:
            engine, executor, _ = hospitals._executors[site]
            other = config.model_copy(
                update={"thresholds": {"a": config.thresholds["a"] | {"oedema": 0.123}}}
            )
            again = executor.execute(task, pack_task(other, {}), engine.new_context(), engine.abort)
            refused.append(read_answer(again).documents["error"].cause)
            raise PowerCut

    monkeypatch.setattr(private, "add_noise", seeded_noise)
    hospitals.before, hospitals.outside = note, lose_a_test_answer
    with pytest.raises(PowerCut):
        hospitals.run(PRIVATE, "privacy.epsilon=50")
    hospitals.outside = hospitals.inside
    assert hospitals.run(PRIVATE, "privacy.epsilon=50", resume=True).finished and refused == ["repeated"]

    spent = pd.DataFrame(drawn).groupby(["site", "split"])
    assert list(map(epsilon_of, spent["rho"].sum())) == pytest.approx([50] * 9, rel=1e-3)
    assert spent["size"].sum()["coast", "test"] == 3 * HISTOGRAM_LENGTH + 6
    for site in finding_sites:
        assert [charge.epsilon for charge in Ledger(hospitals.settings(site)).charges()] == [50]
    found = read_evaluation(hospitals.download)
    assert list(found.findings["oedema"].sites) == ["north", "coast"]
    assert all(each.private for each in found.findings.values())
    assert found.referrals["south"].findings == ["retinopathy"]
    assert "how many patients the model would refer" in build_report(hospitals.download).read_text()
