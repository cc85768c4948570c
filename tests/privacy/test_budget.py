"""The budget fails shut: a lost ledger, a changed question, blank patient ids and too small a study."""

import shutil
import sqlite3
from contextlib import closing
from itertools import pairwise

import numpy as np
import pandas as pd
import pytest

from in_process import PowerCut
from ocufed import OcufedError, load_study
from ocufed.checks.privacy import size_problems
from ocufed.checks.study import simulation_problems
from ocufed.data.site import SiteData
from ocufed.federation.shareables import pack_task, read_answer, read_tensors
from ocufed.inference.adaptation import AdaptOptions, adapt
from ocufed.inference.export import model_card
from ocufed.messages import Refusal
from ocufed.models.model_file import load_model, save_model
from ocufed.release.ledger import Ledger, sketch_of
from ocufed.release.ledger_file import SUMMARY_FILE, ledger_path
from ocufed.release.ledger_setup import set_up_ledger
from ocufed.study.loading import read_study_file
from ocufed.study.policy import Policy, SiteSettings
from site_data_prep.options import Options
from site_data_prep.prepare import prepare_site
from small_sites import make_site, write_study

ARMS = {"a": {"strategy": "linear_probe", "steps": 3}}


@pytest.fixture
def study(tmp_path):
    privacy = {"epsilon": 3, "secure_aggregation": False}
    return write_study(tmp_path, privacy=privacy, train={}, arms=ARMS)


@pytest.fixture
def settings(tmp_path):
    policy = Policy(total_epsilon=5)
    return SiteSettings(folder=".", output=tmp_path / "results", ledger=tmp_path / "ledger", policy=policy)


def spend(settings, study, *questions):
    ledger = Ledger(settings)
    ledger.open_run(load_study(study), "first")
    for question in questions:
        ledger.release(load_study(study), "first", question, lambda: np.ones(2))


def execute(statement):
    def lose(path, copies):
        with closing(sqlite3.connect(path)) as ledger, ledger:
            ledger.execute(statement)

    return lose


LOSSES = {
    "deleted": lambda path, copies: path.unlink(),
    "its folder deleted": lambda path, copies: shutil.rmtree(path.parent),
    "emptied": lambda path, copies: path.write_bytes(b""),
    "overwritten": lambda path, copies: path.write_text("no database" * 100),
    "a copy from before the run": lambda path, copies: path.write_bytes(copies[0]),
    "a copy from before the last answer": lambda path, copies: path.write_bytes(copies[1]),
    "its runs deleted": execute("DELETE FROM runs"),
    "its answers deleted": execute("DELETE FROM answers"),
    "its charge cleared": execute("UPDATE runs SET charged = NULL"),
}


@pytest.mark.parametrize("loss", LOSSES)
def test_a_ledger_that_lost_anything_is_refused_and_a_rebuilt_one_keeps_what_was_spent(settings, study, loss):
    path = ledger_path(settings)
    set_up_ledger(settings)
    copies = [path.read_bytes()]
    spend(settings, study, "one")
    copies.append(path.read_bytes())
    spend(settings, study, "two")
    LOSSES[loss](path, copies)

    with pytest.raises(Refusal, match="ocufed site setup"):
        spend(settings, study, "two")
    with pytest.raises(OcufedError, match="epsilon 3 was spent"):
        set_up_ledger(settings)
    set_up_ledger(settings, rebuild=True)
    assert "3 of policy.total_epsilon 5 is spent" in Ledger(settings).overspending(load_study(study))
    with pytest.raises(Refusal, match="cannot resume"):
        spend(settings, study, "two")


def test_no_job_makes_a_ledger_and_a_new_kit_finds_the_old_one(settings, study):
    with pytest.raises(Refusal, match="is missing"):
        spend(settings, study, "one")
    assert not settings.ledger.exists()

    set_up_ledger(settings)
    spend(settings, study, "one")
    shutil.rmtree(settings.output)
    with pytest.raises(Refusal, match="has not been set up"):
        Ledger(settings).charges()
    set_up_ledger(settings)
    assert [charge.epsilon for charge in Ledger(settings).charges()] == [3]


def test_a_run_does_not_resume_on_a_new_ledger(federation, study):
    hospitals = federation()

    def cut(site, task, config, data):
        if config.round == 6:
            raise PowerCut

    hospitals.before = cut
    with pytest.raises(PowerCut):
        hospitals.run(study)
    hospitals.before, settings = hospitals.inside, hospitals.settings("south")
    ledger_path(settings).unlink()
    assert "its privacy ledger is missing" in hospitals.run(study, resume=True).failure

    (settings.output / SUMMARY_FILE).unlink()
    with pytest.raises(OcufedError, match="has had a privacy ledger"):
        set_up_ledger(settings)
    set_up_ledger(settings, rebuild=True)
    assert "its privacy ledger is missing" in hospitals.run(study, resume=True).failure


@pytest.mark.parametrize("task", ["receive", "moments", "gradient", "score", "summarise"])
def test_a_repeated_task_gets_its_answer_again_and_one_about_other_numbers_is_refused(
    federation, study, task
):
    hospitals, errors = federation(), []

    def ask_again(site, name, config, answer):
        if name != task:
            return
        engine, executor, _ = hospitals._executors[site]
        for factor in (1 + 1e-7, 1.01):
            tensors = {
                kind: {key: np.asarray(array * factor).astype(array.dtype) for key, array in arrays.items()}
                for kind, arrays in sent.items()
            }
            thresholds = {arm: each * round(factor, 2) for arm, each in config.thresholds.items()}
            data = pack_task(config.model_copy(update={"thresholds": thresholds}), tensors)
            again = read_answer(executor.execute(name, data, engine.new_context(), engine.abort))
            errors.append(again.documents.get("error"))
            if not errors[-1]:
                np.testing.assert_equal(again.tensors, read_answer(answer).tensors)
        raise PowerCut

    def note(site, name, config, data):
        nonlocal sent
        sent = read_tensors(data)

    sent = {}
    # The first gradient is asked of a head of zeros, but its frame differs too.
    hospitals.before, hospitals.inside = note, ask_again
    with pytest.raises(PowerCut):
        hospitals.run(study)
    assert errors[0] is None and errors[1].cause == "repeated"


def test_a_question_is_told_from_one_of_the_same_norm(settings):
    set_up_ledger(settings)
    ledger, head = Ledger(settings), np.arange(6.0)
    ledger.require_same("run", "round 1", sketch_of([head]))
    for other in ([-head], [head[::-1]], [head * np.nan], [head, head], []):
        with pytest.raises(Refusal, match="with other numbers"):
            ledger.require_same("run", "round 1", sketch_of(other))


def without_ids(folder, blank):
    """A site of 20 people with two photographs each, of whom `blank` have no id."""
    make_site(folder, [0, 2] * 10, eyes=2)
    sheet = pd.read_csv(folder / "labels.csv")
    sheet.loc[: 2 * blank - 1, "patient"] = ""
    sheet.to_csv(folder / "labels.csv", index=False)
    options = Options(labels=folder / "labels.csv", label_column="label", method="none", size=32)
    prepare_site("fundus", folder / "photographs", folder / "blank", options)
    return folder / "blank"


@pytest.mark.parametrize("blank", [1, 9])
def test_a_site_that_says_it_has_ids_and_lacks_some_spends_nothing(
    federation, two_sites, study, tmp_path, blank
):
    sites = two_sites | {"south": without_ids(tmp_path / "south", blank)}
    problems = simulation_problems(read_study_file(study), sites, {}, None)
    assert any(f"no patient id for {2 * blank} of" in each.text and not each.warning for each in problems)
    hospitals = federation(sites)
    assert "have no patient id" in hospitals.run(study).failure
    assert not any(Ledger(hospitals.settings(site)).charges() for site in sites)


def test_a_study_too_small_to_show_anything_is_refused(two_sites, study):
    def refusals(*changes):
        problems = simulation_problems(read_study_file(study, changes), two_sites, {}, None)
        return [each.text for each in problems if not each.warning]

    (text,) = refusals()
    assert "too small: it has 34 patients with the disease and 45 without" in text
    assert not refusals("privacy.epsilon=100")


@pytest.mark.parametrize(("times", "refused"), [(1, True), (10, False)])
def test_a_hospital_takes_the_other_sites_to_be_like_it(two_sites, study, times, refused):
    data = SiteData(two_sites["north"], load_study(study))
    data.rows = pd.concat(
        [data.rows.assign(patient=data.rows["patient"] + f"/{i}") for i in range(times)], ignore_index=True
    )
    problems = list(size_problems(load_study(study), [data]))
    assert ["2 sites like this one is too small" in each.text for each in problems] == [True] * refused


def test_an_adapted_model_says_what_is_no_longer_private(federation, two_sites, study, tmp_path):
    hospitals = federation()
    assert hospitals.run(study).finished
    files = [hospitals.download / "models/a/fold-0.safetensors", tmp_path / "once", tmp_path / "twice"]
    for model, out in pairwise(files):
        result = adapt(model, two_sites["north"], AdaptOptions(out, name="clinic", device="cpu"))
        assert any("does not cover the patients" in each.text for each in result.problems)

    # As release 0.2.0 wrote it.
    members, info = load_model(files[1])
    record = {key: value for key, value in info.finding.adapted.items() if key != "privacy"}
    earlier = info.with_finding("", adapted=record).model_copy(
        update={"privacy": load_model(files[0])[1].privacy}
    )
    save_model(tmp_path / "earlier", members, earlier)
    for model in (*files[1:], tmp_path / "earlier"):
        _, info = load_model(model)
        card = model_card(model, info, 1, model, 0)
        assert info.privacy.epsilon is None and "within that epsilon" not in card
        for text in (info.finding.adapted["privacy"], card):
            assert "does not cover the patients that the model was adapted to" in text and "Epsilon 3" in text
