"""The model that the first screen recommends, its file and its figures, and the abstract."""

import html
import re

import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

from evaluation.synthetic_scores import auc_within_folds, gathered, make_sites, make_study, run_private
from ocufed.models.model_file import load_model
from ocufed.report.answers import answer_for
from ocufed.report.build import page
from ocufed.report.model_files import model_file
from ocufed.report.recommendation import recommendations
from ocufed.report.results import headline
from ocufed.report.run import open_run
from ocufed.report.sections.abstract import abstract_section
from ocufed.study.plan import FINAL
from report.synthetic_run import write_run
from small_sites import write_study

LOCAL, FEDAVG, FEDPROX = ({"strategy": name} for name in ("local", "fedavg", "fedprox"))
TARGET = {"operating_point": "sensitivity", "target": 0.8}


def finished(folder, skill=None, patients=200, edit=None, **changes):
    study = make_study(**{"arms": {"joint": FEDAVG}, "share_local_models": False} | changes)
    sites = make_sites(study, patients=patients, skill=skill)
    return open_run(write_run(folder, study, sites, edit)), sites


def top(run):
    """The text of the page's first screen and of its abstract."""
    body = page(run, [abstract_section(run)]).partition("<main>")[2]
    return " ".join(html.unescape(re.sub("<[^>]*>", "", body)).split())


def values(row):
    return [entry.data[""] for entry in row.entries[:3]]


def test_the_final_file_is_named_with_its_own_figures_at_the_unseen_hospital_first(tmp_path):
    run, sites = finished(tmp_path, final=True, evaluation=TARGET | {"folds": 5})
    (found,) = recommendations(run)
    assert (found.heading, found.file.path) == ("Use “joint”", "models/joint/final.safetensors")
    assert [row.label for row in found.table.rows] == ["west", "All together", "north", "south"]
    west, _, north, _ = found.table.rows
    assert (west.group, north.group) == (
        "Hospitals that it never saw",
        "Hospitals that trained it (estimated from models like it)",
    )

    threshold = found.shipped.point.threshold
    scores = gathered(sites["west"], "joint", "global").query(f"fold == {FINAL}")
    patients = scores.groupby("patient")[["target", "p_1"]].max()
    called, ill = patients["p_1"] >= threshold, patients["target"] == 1
    expected = [roc_auc_score(scores["target"], scores["p_1"]), called[ill].mean(), (~called[~ill]).mean()]
    assert values(west) == pytest.approx(expected)
    assert values(north)[0] == pytest.approx(auc_within_folds(gathered(sites["north"], "joint", "global")))

    text = top(run)
    assert f"positive at {threshold:.3g} or more" in text and "flatter" not in text
    assert f"At west (external), “joint” had an AUC of {expected[0]:.3f}" in text
    assert f"a sensitivity of {expected[1]:.0%}" in text and "is estimated to have" in text
    assert "with 800 photographs of 400 patients" in text
    assert "Its file is models/joint/final.safetensors" in headline(tmp_path)


def test_the_training_sites_choose_among_arms_and_the_page_says_that_it_flatters(tmp_path):
    arms = {"a": FEDAVG, "b": FEDPROX, "ceiling": {"strategy": "pooled"}}
    study = make_study(arms=arms)
    sites = make_sites(study, skill=lambda model: {"a": 1.0, "b": 2.0, "ceiling": 3.0}[model.arm])
    sites["west"] = make_sites(study, skill=lambda model: 3.0 if model.arm == "a" else 0.8)["west"]
    run = open_run(write_run(tmp_path, study, sites))
    (found,) = recommendations(run)
    assert found.model.arm == "b" and "At west, “a” had a clearly higher AUC." in found.warnings
    text = top(run)
    assert "Picking the best flatters its figures there. The external hospitals had no part" in text
    assert "at the training sites, which flatters those." in text

    named = open_run(write_run(tmp_path / "named", make_study(arms=arms, primary_arm="a"), sites))
    assert recommendations(named)[0].model.arm == "a" and "flatter" not in top(named)


def test_a_card_keeps_the_recommended_model_unless_another_did_better_there(tmp_path):
    study = make_study(arms={"alone": LOCAL, "joint": FEDAVG | {"personalize": {"epochs": 1}}}, external=[])
    sites = make_sites(
        study, patients=800, skill=lambda model: {"local": 0.5, "global": 1.3}.get(model.kind, 3)
    )
    rows = sites["south"].predictions
    shared = rows.loc[rows["model"] == "global", ["p_0", "p_1"]].to_numpy()
    rows.loc[rows["model"] == "personalized", ["p_0", "p_1"]] = shared * 0.9 + [0.04, 0.06]
    run = open_run(write_run(tmp_path, study, sites))
    north, south = (answer_for(run, site) for site in study.sites)
    assert (north.model.kind, south.model.kind) == ("personalized", "global")
    assert "This is not the model recommended above, “joint”" in " ".join(north.sentences)
    assert north.file[1].path == "models/joint/north/fold-0.safetensors"


@pytest.mark.parametrize(
    ("folds", "told"),
    [(1, "This very model was tested"), (3, "This file is the first of the 3 models")],
)
def test_without_final_the_first_folds_file_is_named_for_what_it_is(tmp_path, folds, told):
    run, _ = finished(tmp_path, external=[], evaluation={"folds": folds})
    (found,) = recommendations(run)
    assert found.file.path == "models/joint/fold-0.safetensors"
    assert found.heading == "Use “joint”, but set its threshold first"
    text = top(run)
    assert told in text and "final: true" in text and "No other hospital has tested it" in text
    assert folds > 1 or not re.search(r"\bfolds\b", text)


def test_where_nothing_was_trained_together_each_hospital_is_given_its_own_file(tmp_path):
    def edit(record):
        record.simulated = False

    run, _ = finished(tmp_path, edit=edit, arms={"alone": LOCAL}, final=True, evaluation=TARGET)
    north, south = recommendations(run)
    assert north.heading.startswith("At north, use its own model")
    assert (south.file.path, south.file.kept_at) == ("models/alone/local-final.safetensors", "south")
    assert [row.label for row in south.table.rows] == ["south"]


@pytest.mark.parametrize(
    ("skill", "patients", "heading"),
    [
        (0.01, 200, "None yet: “joint” is not shown to be better than guessing"),
        (2, 4, "None yet: these data cannot say how good “joint” is"),
    ],
)
def test_a_model_that_is_not_shown_to_work_is_not_recommended(tmp_path, skill, patients, heading):
    run, _ = finished(tmp_path, lambda _: skill, patients)
    assert heading in top(run) and "Use “" not in top(run)


def test_a_private_study_has_its_figures_with_the_noise_and_no_sizes(tmp_path):
    arms = {"joint": {"strategy": "private_probe"}}
    study = make_study(arms=arms, privacy={"epsilon": 3}, evaluation=TARGET)
    sites = make_sites(study, patients=1000)
    run = open_run(write_run(tmp_path, study, sites, evaluation=run_private(study, sites)))
    (found,) = recommendations(run)
    scores = gathered(sites["west"], "joint", "global")
    assert values(found.table.rows[0])[0] == pytest.approx(
        roc_auc_score(scores["target"], scores["p_1"]), abs=0.03
    )
    text = top(run)
    assert "Use “joint” models/joint/fold-0.safetensors" in text and "added random errors" in text
    assert "epsilon 3" in text and "Tested on" not in text and "final: true" not in text


@pytest.mark.parametrize("released", [True, False])
def test_every_path_on_the_page_is_a_file_of_that_model(federation, tmp_path, released):
    arms = {"alone": LOCAL, "all": {"strategy": "pooled"}, "joint": FEDAVG | {"personalize": {"epochs": 1}}}
    hospitals = federation(policy={"share_local_models": released})
    study = write_study(tmp_path, arms=arms, final=True, share_local_models=True)
    hospitals.run(study, "train.rounds=1")
    run = open_run(hospitals.download)
    for model in run.models:
        for site in [model.owner] if model.owner else run.study.sites:
            file = model_file(run, model, site)
            assert (file.kept_at is None) == (released or model.kind == "global")
            _, info = load_model((hospitals.output(site) if file.kept_at else run.folder) / file.path)
            assert (info.arm, info.kind, info.fold) == (model.arm, model.kind, None)
            assert info.site == (None if model.kind == "global" else site)


def test_a_missed_target_is_told_with_its_figure_also_in_the_abstract(tmp_path):
    study = make_study(arms={"joint": FEDAVG}, evaluation=TARGET)
    sites = make_sites(study, patients=400)
    scores = sites["west"].predictions
    scores["p_1"] /= 1 + 30 * scores["p_0"]
    scores["p_0"] = 1 - scores["p_1"]
    run = open_run(write_run(tmp_path, study, sites))
    found = run.evaluation.sites["west"].models["joint/global"].pooled.metrics["patient_sensitivity"].value
    assert top(run).count(f"misses its target of 80% sensitivity, with {found:.0%} at west") == 2


def test_each_figure_counts_what_the_page_says_where_sites_lack_patient_ids(tmp_path):
    # Copies of one photograph are one patient there, so the two ways of counting still differ.
    def edit(record):
        record.sites["west"].has_patient_ids = record.sites["south"].has_patient_ids = False

    run, sites = finished(tmp_path, lambda _: 1.0, patients=600, edit=edit, evaluation=TARGET)
    (found,) = recommendations(run)
    west, together, _, _ = found.table.rows

    def called(site):
        scores = gathered(sites[site], "joint", "global")
        return scores.assign(called=scores["p_1"] >= found.shipped.point.threshold)

    def rates(rows):
        ill = rows["target"] == 1
        return [rows["called"][ill].mean(), 1 - rows["called"][~ill].mean()]

    def patients(site):
        return called(site).groupby("patient")[["target", "called"]].max()

    assert values(west)[1:] == pytest.approx(rates(called("west")))
    assert rates(called("west")) != pytest.approx(rates(patients("west")), abs=0.01)
    assert west.entries[1].note == "this figure counts photographs, and not patients"
    assert values(together)[1:] == pytest.approx(
        rates(pd.concat(map(patients, ["north", "south"]))), abs=0.01
    )
    assert together.entries[1].note == "each photograph at south counts as a patient"
    text = top(run)
    assert re.search(rf"At west .*? a specificity of {values(west)[2]:.0%} \S+, counting photographs\.", text)
    assert "counting patients, but photographs at south." in text
