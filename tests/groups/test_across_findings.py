"""The curious reader, over synthetic sites whose findings overlap and whose labels have gaps."""

import numpy as np
import pandas as pd
import pytest

from groups.curious_reader import Reader
from groups.paper_sites import HEAD, Hospitals, draw_patients, study_of
from ocufed.messages import Refusal

FINDINGS = {
    "retinopathy": {},
    "oedema": {"column": "oedema", "positive": ["yes"]},
    "glaucoma": {"column": "glaucoma", "positive": ["yes"]},
}
TASK = {"task": {"images": "fundus", "findings": FINDINGS}}
MIN_CELL = 3


def hospital(name, count, rng, columns, without_oedema=0, glaucoma=0.3, suspected=0):
    """Oedema is in all referable patients but a few, and glaucoma is independent of both."""
    table = draw_patients(name, count, rng)
    has_oedema = (table["label"].astype(int) >= 2) & (table.index >= without_oedema)
    has_glaucoma = rng.permutation(count) < glaucoma * count
    more = pd.DataFrame({"oedema": has_oedema, "glaucoma": has_glaucoma}).map({True: "yes", False: "no"}.get)
    more.loc[rng.choice(count, suspected, replace=False), "glaucoma"] = "suspected"
    return table.join(more[columns])


def random_hospitals(rng):
    return {
        name: hospital(
            name,
            int(rng.integers(30, 50)),
            rng,
            columns,
            without_oedema=rng.choice([0, 1, 4, 6]),
            glaucoma=rng.choice([0.15, 0.3]),
            suspected=rng.choice([0, 1, 2, 5]),
        )
        for name, columns in {"a": ["oedema", "glaucoma"], "b": ["glaucoma"], "c": ["oedema"]}.items()
    }


@pytest.mark.parametrize("seed", range(6))
def test_no_few_patients_follow_from_two_findings(tmp_path, seed):
    rng = np.random.default_rng(seed)
    tables = random_hospitals(rng)
    more = {"evaluation": {"folds": [1, 2, 3][seed % 3]}, "privacy": {"secure_aggregation": seed < 4}}
    study = study_of(tables, **TASK, **HEAD, **more, final=seed % 2 == 0)
    guarded, open_ = Reader(), Reader()
    found, _ = Hospitals(tmp_path / "guarded", MIN_CELL).run(study, tables, guarded)
    Hospitals(tmp_path / "open", 1).run(study, tables, open_)
    assert guarded.small_group(MIN_CELL) is None
    assert open_.small_group(MIN_CELL)
    assert all(site.cohort.by_outcome for each in found.findings.values() for site in each.sites.values())


def test_a_few_missing_labels_hold_back_those_patients_and_more_of_them_share_a_fold(tmp_path):
    for suspected, held_back in ((2, 2), (7, 0)):
        tables = {
            name: hospital(name, 150, np.random.default_rng(1), ["glaucoma"], 0, 0.3, suspected)
            for name in "ab"
        }
        findings = {name: FINDINGS[name] for name in ("retinopathy", "glaucoma")}
        study = study_of(
            tables, task={"images": "fundus", "findings": findings}, **HEAD, evaluation={"folds": 5}
        )
        found, data = Hospitals(tmp_path / str(suspected), 5).run(study, tables)

        lacking = set(tables["a"]["patient"][tables["a"]["glaucoma"] == "suspected"])
        assert len(data["a"].held_back) == held_back and data["a"].held_back <= lacking
        tested = [len(lacking & set(data["a"].split(fold, "test")["patient"])) for fold in range(5)]
        assert sorted(tested) == [0, 0, 0, 0, suspected - held_back]
        for each in found.findings.values():
            assert all(fold.metrics["auc"].value for fold in each.sites["a"].models["fedavg/global"].folds)


def test_clinics_cover_for_a_rare_finding_only_if_they_label_it(tmp_path):
    def clinics(labelling):
        rng = np.random.default_rng(0)
        return {
            f"c{k}": hospital(f"c{k}", 40, rng, ["oedema", "glaucoma"][: 1 + (k < labelling)], glaucoma=0.2)
            for k in range(12)
        }

    study = study_of(clinics(0), **TASK, **HEAD, evaluation={"folds": 3})
    found, _ = Hospitals(tmp_path / "every", 5).run(study, clinics(12))
    assert len(found.findings["glaucoma"].sites) == 12
    with pytest.raises(Refusal) as refusal:
        Hospitals(tmp_path / "one", 5).run(study, clinics(1))
    assert refusal.value.cause == "rare_class" and "class glaucoma" in str(refusal.value)


def test_the_combined_decision_is_counted_on_patients_whose_labels_settle_it(tmp_path):
    rng = np.random.default_rng(3)
    tables = {
        "every": hospital("every", 200, rng, ["oedema", "glaucoma"], without_oedema=30, suspected=40),
        "one": hospital("one", 100, rng, []),
    }
    hospitals = Hospitals(tmp_path, 5)
    found, _ = hospitals.run(study_of(tables, **TASK, evaluation={"folds": 2}), tables)

    for site, labelled in (("every", list(FINDINGS)), ("one", ["retinopathy"])):
        rows = hospitals.tested[site].merge(tables[site], on="patient")
        glaucoma = rows.get("glaucoma", pd.Series("no", rows.index))
        ill = (rows["label"].astype(int) >= 2) | (glaucoma == "yes")
        well = ~ill & (glaucoma == "no")
        told = found.referrals[site]
        assert (told.findings, told.ill, told.well) == (labelled, ill.sum(), well.sum())
        figures = told.models["fedavg/global"]
        for decisions, findings in ((figures.labelled, labelled), (figures.whole, FINDINGS)):
            referred = rows[[f"called {name}" for name in findings]].any(axis=1)
            assert decisions.sensitivity.value == pytest.approx(referred[ill].mean())
            assert decisions.specificity.value == pytest.approx(1 - referred[well].mean())


@pytest.mark.parametrize("earlier", [{}, TASK], ids=["of one finding", "before a withdrawal"])
def test_an_earlier_study_gives_nobody_away_beside_one_of_several_findings(tmp_path, earlier):
    rng = np.random.default_rng(5)
    tables = {name: hospital(name, 70, rng, ["oedema", "glaucoma"], 9, suspected=1) for name in "ab"}
    hospitals, reader, more = Hospitals(tmp_path, MIN_CELL), Reader(), HEAD | {"evaluation": {"folds": 2}}
    hospitals.run(study_of(tables, **earlier, **more), tables, reader)
    tables["a"] = tables["a"].drop(index=[20] if earlier else [])
    found, data = hospitals.run(study_of(tables, **TASK, **more), tables, reader)
    assert reader.small_group(MIN_CELL) is None and len(data["a"].held_back) >= MIN_CELL
    assert all(each.sites["a"].models["fedavg/global"].confusion for each in found.findings.values())


def test_a_finding_that_only_the_diseased_have_a_label_of_keeps_its_figures(tmp_path):
    """So it is with the activity of thyroid eye disease. Six diseased patients lack that label too."""
    table = hospital("a", 160, np.random.default_rng(2), ["glaucoma"], glaucoma=0.5)
    table["glaucoma"] = table["glaucoma"].where((table["label"].astype(int) >= 2) & (table.index >= 6), "")
    findings = {name: FINDINGS[name] for name in ("retinopathy", "glaucoma")}
    study = study_of(["a"], task={"images": "fundus", "findings": findings}, **HEAD, evaluation={"folds": 3})
    found, data = Hospitals(tmp_path, MIN_CELL).run(study, {"a": table}, reader := Reader())
    assert reader.small_group(MIN_CELL) is None and not data["a"].held_back
    assert all(each.sites["a"].models["fedavg/global"].confusion for each in found.findings.values())
