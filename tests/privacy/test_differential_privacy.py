"""What a private study releases, and what it costs. benchmarks/privacy_audit.py holds the audit."""

import math
import shutil
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import brentq, minimize_scalar
from scipy.stats import kstest, norm

from in_process import PowerCut, identity
from ocufed import OcufedError, load_study, read_results
from ocufed.federation.shareables import pack_answer, pack_task, read_answer, read_tensors
from ocufed.inference.export import model_card
from ocufed.messages import Curves
from ocufed.methods.private_head import PrivateHead
from ocufed.models.model_file import load_model
from ocufed.recipe import TrainSettings
from ocufed.release import ledger, private
from ocufed.release.ledger import Ledger
from ocufed.release.ledger_setup import set_up_ledger
from ocufed.report.build import build_report
from ocufed.study.records import Training
from ocufed.training.head import HeadFitter
from ocufed.updates.keys import fingerprint_of
from ocufed.updates.noise import add_noise, sigma_for
from site_data_prep.tables import read_csv, write_csv
from small_sites import make_site, write_study

PRIVATE = {
    "privacy": {"epsilon": 3, "secure_aggregation": False},
    "train": {},
    "evaluation": {"operating_point": "youden"},
    "arms": {"a": {"strategy": "linear_probe", "steps": 3}},
}
ON = "privacy.secure_aggregation=true"


@pytest.fixture
def study(tmp_path):
    return write_study(tmp_path, **PRIVATE)


def releases(hospitals, site):
    """Every number that left the site, by task."""
    found = {}
    for name, task, config, answer in hospitals.answers:
        message = read_answer(answer)
        numbers = [array for arrays in message.tensors.values() for array in arrays.values()]
        numbers += (
            message.documents["histograms"].counts.values() if "histograms" in message.documents else []
        )
        if name == site and numbers:
            found[task, config.step, config.round, bool(config.thresholds)] = np.ravel(numbers)
    return found


def spent(hospitals, site="north"):
    return [charge.epsilon for charge in Ledger(hospitals.settings(site)).charges()]


@pytest.mark.parametrize(("epsilon", "delta"), [(1, 1e-6), (3, 1e-6), (8, 1e-5)])
def test_epsilon_agrees_with_two_other_accountants(epsilon, delta):
    mu = 1 / sigma_for(epsilon, delta)

    def by_renyi(alpha):  # Canonne, Kamath and Steinke 2020, proposition 12
        return alpha * mu**2 / 2 + math.log(1 - 1 / alpha) - math.log(alpha * delta) / (alpha - 1)

    def exact_delta(e):  # of a continuous Gaussian: Balle and Wang 2018, theorem 8
        return norm.cdf(mu / 2 - e / mu) - math.exp(e) * norm.cdf(-mu / 2 - e / mu)

    assert minimize_scalar(by_renyi, bounds=(1.01, 500), method="bounded").fun == pytest.approx(
        epsilon, rel=1e-3
    )
    assert 0.9 * epsilon < brentq(lambda e: exact_delta(e) - delta, 0, 50) < epsilon


def test_the_noise_is_gaussian_with_the_stated_variance_and_never_repeats():
    values = np.linspace(-5, 5, 20_000)
    noise, again = (add_noise(values, 2.5) - values for _ in range(2))
    assert noise.std() == pytest.approx(2.5, rel=0.035) and kstest(noise / 2.5, "norm").pvalue > 1e-9
    assert abs(np.corrcoef(noise, again)[0, 1]) < 0.05


@pytest.mark.parametrize("seed", range(20))
def test_one_patient_moves_a_sum_by_at_most_one_whatever_the_server_sends(seed):
    rng, classes = np.random.default_rng(seed), 2 + seed % 4
    scale = [1, 1e-12, 1e30, 1e300, np.nan][seed % 5]
    patient, targets = rng.integers(6, size=30), rng.integers(classes, size=30)
    features = np.float32(rng.normal(size=(30, 8)) * rng.choice([0, 1, 1e4], size=(30, 1)))
    received = {
        "weights": {"head.weight": rng.normal(size=(classes, 8)) * scale, "head.bias": np.zeros(classes)},
        "frame": {"centre": np.zeros(8), "spread": np.array([1, 0, scale][seed % 3])},
        "classes": {"positive": rng.normal(size=classes) * scale},
    }
    if seed >= 10:
        received["basis"] = {"components": rng.normal(size=(3, 8)) * scale}
        received["frame"]["centre"] = np.zeros(3)
    rows, cache = pd.DataFrame({"target": targets, "patient": patient}), SimpleNamespace()
    cache.of = lambda rows: features[rows.index]

    def exact_sum(task, rows):
        images = HeadFitter(TrainSettings(), [classes], rows, cache, may_fail=False)
        return PrivateHead().answer(task, received, images).update["sum"]

    for task in ("moments", "gradient", "calibration"):
        whole = exact_sum(task, rows)
        for gone in (patient == each for each in range(7)):
            assert np.linalg.norm(whole - exact_sum(task, rows[~gone])) <= 1 + 1e-9
        assert not exact_sum(task, rows[:0]).any()


@pytest.mark.parametrize("patient", range(4))
def test_a_replay_on_a_neighbouring_site_stays_within_epsilon(
    federation, two_sites, study, tmp_path, monkeypatch, patient
):
    """With the noise off and the same tasks, the messages' distances in sigmas add up to the study's rho."""
    sigmas = []
    monkeypatch.setattr(private, "add_noise", lambda values, sigma: sigmas.append(sigma) or values)
    monkeypatch.setattr(ledger.secrets, "token_bytes", lambda count: bytes(count))
    smaller = shutil.copytree(two_sites["south"], tmp_path / "south")
    manifest = read_csv(smaller / "manifest.csv")
    gone = manifest["patient"].unique()[patient]
    write_csv(smaller / "manifest.csv", manifest[manifest["patient"] != gone])

    first, second, tasks = federation({"south": two_sites["south"]}), federation({"south": smaller}), []
    first.before = lambda site, task, config, data: tasks.append((config, read_tensors(data)))

    def replay(site, task, config, data):
        earlier, tensors = tasks.pop(0)
        data.update(pack_task(earlier.model_copy(update={"run": config.run}), tensors))

    second.before = replay
    assert first.run(study, "sites=[south]").finished and second.run(study, "sites=[south]").finished
    pairs = zip(releases(first, "south").values(), releases(second, "south").values(), strict=True)
    distances = np.array([np.linalg.norm(a - b) for a, b in pairs])
    assert len(distances) == 4 + 3 + 2 and 0.1 < distances.max() <= 1 + 1e-9
    # One of training, validation and test holds the patient, and no other patient changed sides.
    assert sum(part.max() > 1e-9 for part in np.split(distances, [7, 8])) == 1
    for part in np.split(np.array(sigmas[:9]), [7, 8]):
        assert np.sum(part**-2.0) == pytest.approx(sigma_for(3, 1e-6) ** -2)

    def documents(hospitals):
        found = [read_answer(answer).documents for *_, answer in hospitals.answers]
        return [
            {k: v for k, v in each.items() if k not in ("task_id", "histograms", "gate_log")}
            for each in found
        ]

    assert documents(first) == documents(second)


def peers(**owners):
    """`policy.peers`, with under each name the key of its owner."""
    return {name: fingerprint_of(identity(owner)[1]) for name, owner in owners.items()}


@pytest.mark.parametrize(
    ("approved", "whole_noise", "factors"),
    [
        ({}, False, (1, 1, 1)),
        ({"north": "north", "south": "south", "coast": "coast"}, False, (2, 2, 2)),
        ({"north": "north", "south": "south", "coast": "coast"}, True, (1, 1, 1)),
        # Only coast has approved both of its peers, or their true keys.
        ({"north": "north", "south": "south"}, False, (1, 1, 2)),
        ({"north": "north", "south": "south", "coast": "north"}, False, (1, 1, 2)),
    ],
)
def test_arms_share_epsilon_and_only_approved_peers_share_the_noise(
    federation, all_sites, study, monkeypatch, approved, whole_noise, factors
):
    sigmas, policy = [], {"peers": peers(**approved), "whole_noise": whole_noise}
    monkeypatch.setattr(private, "add_noise", lambda values, sigma: sigmas.append(sigma) or values)
    changes = [ON, "sites=[north, south, coast]", "arms.b={strategy: linear_probe, steps: 2}"]
    assert federation(all_sites, policy=policy).run(study, *changes).finished
    costs, whole = np.array(sigmas) ** -2.0, sigma_for(3, 1e-6) ** -2
    # The sites answer in the order south, north, coast.
    assert costs[: 3 * (7 + 6)].reshape(-1, 3).sum(axis=0) == pytest.approx(np.multiply(factors, whole))
    assert costs[3 * (7 + 6) :].sum() / 3 == pytest.approx(2 * whole)


def test_an_answer_with_a_share_of_the_noise_is_repeated_only_among_approved_peers(
    federation, all_sites, study
):
    approved = {"peers": peers(north="north", south="south", coast="coast")}
    hospitals, changes = federation(all_sites, policy=approved), [ON, "sites=[north, south, coast]"]

    def lose_the_answer(site, task, config, answer):
        if config.round == 2:
            raise PowerCut

    hospitals.outside = lose_the_answer
    with pytest.raises(PowerCut):
        hospitals.run(study, *changes)
    hospitals.outside, hospitals.policy = hospitals.inside, {}
    assert "whose keys it has not approved" in hospitals.run(study, *changes, resume=True).failure
    hospitals.policy = approved
    assert hospitals.run(study, *changes, resume=True).finished


def test_a_private_study_learns_and_reports(federation, tmp_path):
    sites = {
        name: make_site(tmp_path / name, [0, 2] * 100, seed=i) for i, name in enumerate(("north", "south"))
    }
    hospitals = federation(sites)
    changes = [ON, "privacy.epsilon=30", "arms.a.steps=30"]
    record = hospitals.run(write_study(tmp_path, **PRIVATE), *changes)
    assert not record.sites["north"].folds and not any(
        r.training for p in record.stages.values() for r in p.rounds
    )
    page = build_report(hospitals.download).read_text()
    results = (
        read_results(hospitals.download).query("site == 'all sites' and fold == 'all'").set_index("metric")
    )
    assert results.loc["auc", "value"] > 0.7
    assert results.loc[["auc", "sensitivity", "specificity"], ["ci_low", "ci_high"]].notna().all(axis=None)
    assert "epsilon 30" in page and "secure aggregation" in page
    model = hospitals.download / "models/a/fold-0.safetensors"
    _, info = load_model(model)
    assert "Epsilon 30 and delta 1e-06" in model_card(model, info, 1, model, 0)
    assert (info.privacy.epsilon, info.trained_at) == (30, ("north", "south"))


def test_the_ledger_charges_a_run_once_repeats_its_answers_and_refuses_to_overspend(federation, study):
    hospitals, seen = federation(policy={"total_epsilon": 7}), []

    def lose_the_answer(site, task, config, answer):
        if (site, config.round) == ("north", 5):
            seen.append(read_answer(answer).tensors)
            if len(seen) == 1:
                raise PowerCut

    hospitals.outside = lose_the_answer
    with pytest.raises(PowerCut):
        hospitals.run(study)
    assert spent(hospitals) == [3]
    assert hospitals.run(study, resume=True).finished and hospitals.run(study).finished
    np.testing.assert_equal(seen[0], seen[1])
    assert spent(hospitals) == [3, 3] and not np.array_equal(
        *(each["noised_gradient"]["sum"] for each in seen[1:])
    )

    hospitals.answers.clear()
    assert "its privacy budget does not cover" in hospitals.run(study).failure
    assert {kind for *_, answer in hospitals.answers for kind in read_answer(answer).documents} == {
        "task_id",
        "error",
    }
    assert hospitals.run(study, "privacy.epsilon=1").finished and spent(hospitals) == [3, 3, 1]


@pytest.mark.parametrize(
    ("policy", "changes"),
    [
        ({"epsilon": 2}, []),
        ({"epsilon": 3, "delta": 1e-7}, []),
        ({"total_epsilon": 9}, ["privacy={}", "arms.a={strategy: fedavg}"]),
    ],
)
def test_a_policy_refuses_too_little_privacy_at_no_cost(federation, study, policy, changes):
    hospitals = federation(policy=policy)
    assert "its policy does not accept" in hospitals.run(study, *changes).failure
    set_up_ledger(hospitals.settings("north"))
    assert not spent(hospitals)


@pytest.mark.parametrize("forged", [{"round": 8}, {"round": 1}, {"run": "simulation"}])
def test_a_round_that_was_not_paid_for_is_refused(federation, study, forged):
    def forge(site, task, config, data):
        if task == "gradient":
            data.update(pack_task(config.model_copy(update=forged), read_tensors(data)))

    hospitals = federation()
    hospitals.before = forge
    assert "Site south failed" in hospitals.run(study).failure
    assert not any(task == "gradient" for task, *_ in releases(hospitals, "south"))


def exact_loss(message):
    message.documents["curves"] = Curves(training=Training(loss=1, images=34))


def exact_count(message):
    message.documents["description"].kept = 48


def other_numbers(message):
    message.tensors["noised_gradient"]["sum"] += 1


def other_counts(message):
    message.documents["histograms"].counts["a"][0] = 0


@pytest.mark.parametrize(
    ("task", "spoil"),
    [
        ("gradient", exact_loss),
        ("describe", exact_count),
        ("gradient", other_numbers),
        ("summarise", other_counts),
    ],
)
def test_the_gate_lets_out_nothing_that_was_not_paid_for(federation, study, task, spoil):
    def spoiled(site, name, config, answer):
        if name == task:
            spoil(message := read_answer(answer))
            return pack_answer(message)

    hospitals = federation()
    hospitals.inside = spoiled
    assert "its gate refused" in hospitals.run(study).failure


def test_a_site_answers_alike_with_one_class_one_patient_or_a_strange_label(
    federation, two_sites, study, tmp_path
):
    tiny = make_site(tmp_path / "tiny", [2], grading_scale="icdr")
    odd = shutil.copytree(two_sites["south"], tmp_path / "odd")
    manifest = read_csv(odd / "manifest.csv")
    write_csv(odd / "manifest.csv", manifest.assign(label=["scar", *manifest["label"][1:]]))
    hospitals = federation({"north": tiny, "south": odd})
    assert hospitals.run(study, ON).finished
    build_report(hospitals.download)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ("arms.a={strategy: fedavg}", "is for heads on frozen features"),
        ("arms.b={strategy: local, model: {trainable: head}}", "does not cover local arms"),
        ("arms.a.personalize={}", "personalized models"),
        ("evaluation.folds=5", "every fold would spend"),
        ("train.balance=class_weights", "class counts"),
        ("arms.a.clip=1.0e-180", "greater than or equal to 0.001"),
        ("privacy.epsilon=0", "greater than"),
    ],
)
def test_what_the_guarantee_does_not_cover_is_refused(study, change, words):
    with pytest.raises(OcufedError, match=words):
        load_study(study, [change])


def resized(kind, name, shape):
    def change(config, tensors):
        arrays = tensors[kind] if kind else next(iter(tensors.values()))
        arrays[name] = np.zeros(shape, arrays[name].dtype)
        return config

    return change


@pytest.mark.parametrize(
    ("task", "change"),
    [
        ("gradient", lambda config, tensors: config.model_copy(update={"step": -2})),
        ("gradient", resized("weights", "head.bias", 1)),
        ("moments", resized("frame", "centre", (1, 64))),
        ("score", resized(None, "head.bias", (1, 2))),
        ("receive", resized("weights", "encoder.mean", 3)),
    ],
)
def test_a_task_whose_failure_or_answer_could_tell_of_patients_is_refused_unread(
    federation, study, task, change
):
    def forge(site, name, config, data):
        if name == task:
            tensors = read_tensors(data)
            data.update(pack_task(change(config, tensors), tensors))

    hospitals = federation()
    hospitals.before = forge
    assert "its policy does not accept" in hospitals.run(study).failure


def test_a_private_run_cannot_count_the_scores_of_a_plain_one(federation, study):
    hospitals = federation()
    assert hospitals.run(study, "privacy={}", "arms.a={strategy: linear_probe}", "train.rounds=1").finished
    plain, asked = hospitals.run_id, []

    def as_the_plain_run(site, task, config, data):
        engine, executor, _ = hospitals._executors[site]
        forged = pack_task(config.model_copy(update={"run": plain, "thresholds": {"a": 0.5}}), {})
        asked.append(read_answer(executor.execute("summarise", forged, engine.new_context(), engine.abort)))
        raise PowerCut

    hospitals.before = as_the_plain_run
    with pytest.raises(PowerCut):
        hospitals.run(study)
    assert asked[0].documents.keys() == {"task_id", "error"}
