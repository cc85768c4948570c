"""A private head with a public set: what it gains, what leaves, and which sets are refused."""

import json
import shutil
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from sklearn.decomposition import PCA
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.preprocessing import StandardScaler

from in_process import PowerCut
from ocufed import OcufedError, load_study
from ocufed.checks.study import simulation_problems
from ocufed.cli.main import main
from ocufed.federation.shareables import pack_answer, pack_task, read_answer, read_config, read_tensors
from ocufed.methods.head import BIAS, WEIGHT, blank_head
from ocufed.methods.private_head import PrivateHead
from ocufed.methods.public_basis import PublicPhotographs
from ocufed.recipe import TrainSettings
from ocufed.report.build import build_report
from ocufed.report.ethics.amounts import amounts_of
from ocufed.report.ethics.facts import facts_of
from ocufed.report.ethics.pages import as_text
from ocufed.study.loading import read_study_file
from ocufed.study.proposal import Proposal
from ocufed.training.head import HeadFitter
from ocufed.updates.noise import sigma_for
from small_sites import make_site, site_flags, write_study

ARM = {"strategy": "linear_probe", "steps": 10, "public": {"name": "open", "components": 8}}


@pytest.fixture
def study(tmp_path):
    return write_study(tmp_path, privacy={"epsilon": 50}, train={}, arms={"a": ARM})


@pytest.fixture(scope="module")
def public(tmp_path_factory):
    return {"open": make_site(tmp_path_factory.mktemp("open"), [0, 2] * 10, seed=77)}


def images_of(features, targets):
    rows = pd.DataFrame({"target": targets, "patient": np.arange(len(targets))})
    return HeadFitter(TrainSettings(), [2], rows, SimpleNamespace(of=lambda _: np.float32(features)))


def summaries(hospitals):
    answers = [(site, read_answer(answer)) for site, *_, answer in hospitals.answers]
    return [(site, each.tensors["public_basis"]) for site, each in answers if "public_basis" in each.tensors]


def test_the_summary_is_scikit_learns_components_and_logistic_regression():
    rng = np.random.default_rng(0)
    features = np.float32(rng.normal(size=(200, 14)) @ rng.normal(size=(14, 14)) * 30 + 5)
    targets = (features[:, 0] + rng.normal(0, 100, 200) > 0).astype(int)
    found = PublicPhotographs(name="open", components=8).summary(features, images_of(features, targets))

    standard = StandardScaler().fit_transform(np.float64(features))
    expected, ours = PCA(8).fit_transform(standard), features @ found["components"].T - found["centre"]
    assert [abs(np.corrcoef(a, b)[0, 1]) for a, b in zip(expected.T, ours.T, strict=True)] == pytest.approx(
        [1] * 8
    )
    capped = np.minimum(expected.var(axis=0), expected.var(axis=0)[5])
    np.testing.assert_allclose(np.square(ours).mean(axis=0), capped / capped.mean(), rtol=1e-4)
    logits = features @ found[WEIGHT].T + found[BIAS]
    theirs = LogisticRegression(C=7 / 14, tol=1e-8).fit(standard, targets).decision_function(standard)
    np.testing.assert_allclose(logits[:, 1] - logits[:, 0], theirs, atol=0.03)


@pytest.mark.parametrize(("features", "defined"), [(np.eye(3, 6), 2), (np.ones((4, 6)), 0)])
def test_a_set_of_few_or_equal_photographs_of_one_class_gives_zeros_for_what_it_lacks(features, defined):
    found = PublicPhotographs(name="open").summary(features, images_of(features, [0] * len(features)))
    assert list(found["components"].any(axis=1)) == [True] * defined + [False] * (6 - defined)
    assert not found[WEIGHT].any()


@pytest.mark.parametrize("labelled", [True, False])
def test_public_photographs_help_where_idle_features_would_use_up_the_clipped_norm(labelled):
    rng, sigma = np.random.default_rng(0), sigma_for(3, 1e-6)
    targets = rng.integers(2, size=2600)
    # Ten features share the sign of the disease, and two hundred larger ones have none.
    signs = (2 * targets + rng.normal(size=2600))[:, None] + rng.normal(0, 0.5, (2600, 10))
    features = np.hstack([signs, rng.normal(0, 10, (2600, 200))])
    method, own = (
        PrivateHead(public={"name": "open", "components": 4}),
        images_of(features[:300], targets[:300]),
    )
    basis = method.public.summary(
        features[300:600], images_of(features[300:600], targets[300:600] * labelled)
    )

    def next_round(task, tensors):
        exact = method.answer(task, tensors, own).update["sum"]
        return 0, {"sum": rng.normal(exact, sigma / method.share(task) ** 0.5)}

    def auc(basis):
        sites = SimpleNamespace(
            count=1, sigma=sigma, sizes=[2], positive=(1,), may_calibrate=True, next_round=next_round
        )
        sites.public_basis = lambda name: basis
        head = method.solve(sites, blank_head(2, 210), TrainSettings()).weights
        return roc_auc_score(targets[600:], features[600:] @ (head[WEIGHT][1] - head[WEIGHT][0]))

    # The best possible is 0.92.
    assert auc(basis) > 0.88 and auc(None) < 0.7


def test_one_site_summarises_the_set_once_and_the_pages_say_so(federation, study, public):
    hospitals, sent = federation(public=public), []

    def cut_once(site, task, config, data):
        if task == "gradient":
            sent.append(read_tensors(data)["basis"]["components"])
            if len(sent) == 3:
                raise PowerCut

    hospitals.before = cut_once
    with pytest.raises(PowerCut):
        hospitals.run(study)
    record = hospitals.run(study, resume=True)
    assert record.finished, record.failure
    ((site, summary),) = summaries(hospitals)
    assert site == "north" and summary[WEIGHT].any()
    assert all(np.array_equal(each, summary["components"]) for each in sent)
    assert (
        "8 principal components of the public set open at north"
        in build_report(hospitals.download).read_text()
    )

    log = map(json.loads, (hospitals.folder / "north/results/gate.jsonl").read_text().splitlines())
    said, logged = amounts_of(record.study, "north", False), pd.DataFrame(log).groupby("kind")["bytes"].sum()
    assert all(logged[kind] == said[kind].bytes for kind in ("public_basis", "noised_calibration"))
    page = " ".join(as_text(facts_of(Proposal.of(record.study))).split())
    assert "Summary of public photographs" in page and "none of the study's patients" in page


def test_the_summary_is_the_same_whoever_the_sites_patients_are(federation, two_sites, study, public):
    swapped = {"north": two_sites["south"], "south": two_sites["north"]}
    first, second = federation(public=public), federation(swapped, public=public)
    assert all(each.run(study, "arms.a.steps=1").finished for each in (first, second))
    np.testing.assert_equal(summaries(first), summaries(second))


def test_without_the_set_the_study_runs_and_says_so(federation, two_sites, study):
    problems = simulation_problems(read_study_file(study), two_sites, {}, None)
    (missing,) = [problem for problem in problems if problem.where == "public set open"]
    assert missing.warning and "--public open=FOLDER" in missing.text
    hospitals = federation()
    assert hospitals.run(study).finished and not summaries(hospitals)
    page = build_report(hospitals.download).read_text()
    assert "o training site held the public set open" in page and "was then calibrated" in page


def test_a_public_set_with_a_sites_own_photograph_is_refused(federation, two_sites, study, tmp_path):
    # The same seed draws the same first photograph, and the public copy gets another size.
    sites = two_sites | {"south": make_site(tmp_path / "south", [0, 2] * 12, seed=5)}
    mixed = make_site(tmp_path / "mixed", [0, 0, 0], seed=5, size=48)
    checked = CliRunner().invoke(main, ["check", str(study), *site_flags(sites), f"--public=open={mixed}"])
    assert checked.exit_code == 1 and "of site south (Zebulon-file-0-0.jpg)" in checked.output
    hospitals = federation(sites, public={"open": mixed})
    assert "Site south failed: the study's public set holds photographs" in hospitals.run(study).failure
    assert not summaries(hospitals)

    pretrain = "arms.a={strategy: fedavg, pretrain: {method: simclr, public: {name: open, site: south}}}"
    assert "public set holds photographs" in hospitals.run(study, "privacy={}", pretrain).failure


@pytest.mark.parametrize(
    ("held", "changes", "cause"),
    [("own", [], "public_overlap"), ("none", [], "public"), ("open", ["arms.a.public=null"], "public")],
)
def test_a_server_that_skips_the_enrolment_gets_no_summary_that_it_should_not(
    federation, two_sites, study, public, tmp_path, held, changes, cause
):
    sets = {
        "own": {"open": shutil.copytree(two_sites["south"], tmp_path / "copy")},
        "none": {},
        "open": public,
    }
    hospitals, answers = federation(public=sets[held]), []

    def ask_first(site, task, config, data):
        engine, executor, _ = hospitals._executors[site]
        asked = pack_task(read_config(data), {})
        answers.append(
            read_answer(executor.execute("public_basis", asked, engine.new_context(), engine.abort))
        )
        raise PowerCut

    hospitals.before = ask_first
    with pytest.raises(PowerCut):
        hospitals.run(study, *changes)
    assert not answers[0].tensors and answers[0].documents["error"].cause == cause


def test_the_gate_lets_no_summary_ride_along_with_a_round(federation, study, public):
    hospitals = federation(public=public)

    def add_summary(site, task, config, answer):
        if task == "moments":
            message = read_answer(answer)
            message.tensors["public_basis"] = summaries(hospitals)[0][1]
            return pack_answer(message)

    hospitals.inside = add_summary
    assert "its gate refused" in hospitals.run(study).failure


def test_a_public_set_on_another_grading_scale_is_refused(federation, study, tmp_path):
    other = make_site(tmp_path / "other", [0, 3] * 2, seed=78, grading_scale="messidor")
    failure = federation(public={"open": other}).run(study, "task.labels=grade_3_and_up").failure
    assert "does not fit the study" in failure


def test_only_a_private_head_takes_the_setting(study):
    with pytest.raises(OcufedError, match="public has no effect under linear_probe"):
        load_study(study, ["privacy={}", "arms.a={strategy: linear_probe, public: {name: open}}"])
