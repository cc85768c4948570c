"""A site remembers what it released, and in the next study holds back, withholds or refuses."""

import shutil
import uuid

import numpy as np
import pandas as pd
import pytest

from groups.curious_reader import Reader, isolated
from groups.paper_sites import HEAD, Hospitals, draw_patients, study_of
from ocufed.data.site import SiteData
from ocufed.messages import Refusal
from ocufed.study.records import Cover
from small_sites import UNMASKED

FOLDS = {"evaluation": {"folds": 5}, "final": True}


def sites(**patients_and_prevalence):
    rng = np.random.default_rng(0)
    tables = {
        name: draw_patients(name, count, rng, share)
        for name, (count, share) in patients_and_prevalence.items()
    }
    return {name: table.drop(columns="eye") for name, table in tables.items()}


def without(tables, *patients):
    return {name: table[~table["patient"].isin(patients)] for name, table in tables.items()}


def refusal(hospitals, study, tables, **options):
    with pytest.raises(Refusal) as caught:
        hospitals.run(study, tables, **options)
    return caught.value.cause


@pytest.fixture
def hospitals(tmp_path):
    return Hospitals(tmp_path, 5)


@pytest.mark.parametrize("gone", [f"north-{k}" for k in (0, 1, 2, 150)])
def test_a_withdrawal_is_hidden_among_five_of_each_class_and_in_no_table(hospitals, gone):
    tables = sites(north=(300, 0.4), south=(100, 0.5))
    study = study_of(tables, **HEAD, **FOLDS)
    first, before = hospitals.run(study, tables)
    second, after = hospitals.run(study, without(tables, gone))
    before, after = before["north"], after["north"]
    for fold in (0, 1, 2, 3, 4, -1):
        old, new = (each.split(fold, "train").set_index("patient")["target"] for each in (before, after))
        assert set(old.drop(new.index).value_counts()) <= {5}
    old, new = (each.sites["north"] for each in (first, second))
    assert [
        a.images - b.images for a, b in zip(old.cohort.by_outcome, new.cohort.by_outcome, strict=True)
    ] == [5, 5]
    assert old.cohort.cells and old.subgroups and not new.cohort.cells and not new.subgroups
    assert second.sites["south"].cohort == first.sites["south"].cohort

    # A third study of the same patients repeats the second.
    third, again = hospitals.run(study, without(tables, gone))
    assert third == second and again["north"].held_back == after.held_back


def test_tables_return_once_many_patients_have_joined(hospitals):
    tables = sites(north=(100, 0.4))
    study, rest = study_of(tables, **FOLDS), without(tables, "north-70")["north"]
    hospitals.run(study, tables)
    many = pd.concat(
        [rest, draw_patients("north", 100, np.random.default_rng(1), first=100).drop(columns="eye")]
    )
    assert not hospitals.run(study, {"north": rest})[0].sites["north"].cohort.cells
    assert hospitals.run(study, {"north": many})[0].sites["north"].cohort.cells


def test_a_few_newcomers_wait_and_many_join(hospitals):
    tables, rng = sites(north=(100, 0.4)), np.random.default_rng(1)
    study = study_of(tables, **FOLDS)
    _, before = hospitals.run(study, tables)
    few = pd.concat([tables["north"], draw_patients("north", 2, rng, first=100).drop(columns="eye")])
    assert hospitals.run(study, {"north": few})[1]["north"].held_back == {"north-100", "north-101"}
    many = pd.concat([few, draw_patients("north", 60, rng, first=102).drop(columns="eye")])
    found, after = hospitals.run(study, {"north": many})
    assert found.sites["north"].cohort.size.images == 162
    tested = [set(each["north"].split(0, "test")["patient"]) for each in (before, after)]
    assert tested[0] < tested[1] and len(tested[1]) == 20 + 13


def test_a_site_prepared_again_under_new_ids_or_at_another_size_is_the_same_site(hospitals):
    tables = sites(north=(100, 0.4))
    study, rest = study_of(tables, **FOLDS), without(tables, "north-70")["north"]
    hospitals.run(study, tables)
    for again in (rest.assign(image=rest["image"] + "2"), rest.assign(patient="new " + rest["patient"])):
        assert len(hospitals.run(study, {"north": again})[1]["north"].held_back) == 9


def test_the_record_is_kept_twice_and_a_damaged_one_stops_the_site(hospitals, tmp_path):
    tables = sites(north=(100, 0.4))
    study = study_of(tables, **FOLDS)
    hospitals.run(study, tables)
    shutil.rmtree(tmp_path / "north/ledger")
    assert len(hospitals.run(study, without(tables, "north-70"))[1]["north"].held_back) == 9
    (record,) = tmp_path.glob("north/ledger/released/*.json")
    assert "north" not in record.read_text()
    record.write_text("{")
    assert refusal(hospitals, study, tables) == "history"


def test_a_run_under_a_lower_minimum_does_not_stop_the_next(tmp_path):
    tables = sites(north=(100, 0.4))
    study = study_of(tables, **FOLDS)
    Hospitals(tmp_path, 1).run(study, tables)
    assert (
        Hospitals(tmp_path, 5).run(study, tables)[0] == Hospitals(tmp_path / "fresh", 5).run(study, tables)[0]
    )


def test_five_diseased_patients_in_five_folds_are_refused_unless_other_sites_cover_for_them(hospitals):
    rare = sites(north=(200, 0.025), south=(200, 0.025))
    assert refusal(hospitals, study_of(rare, **HEAD, **FOLDS, privacy=UNMASKED), rare) == "small_group"
    assert refusal(hospitals, study_of(rare, **HEAD, **FOLDS), rare) == "rare_class"
    # Neither refusal has left a trace.
    covered = sites(north=(200, 0.025), south=(200, 0.4))
    shutil.rmtree(hospitals.folder / "south")
    assert not hospitals.run(study_of(covered, **HEAD, **FOLDS, seed=1), covered)[1]["north"].held_back


@pytest.mark.parametrize(("folds", "ill"), [(1, 11), (2, 12), (2, 20)])
def test_a_few_more_validation_patients_hide_the_difference_of_the_folds_from_the_final(
    hospitals, folds, ill
):
    tables, reader = sites(north=(50, ill / 50), south=(50, ill / 50)), Reader()
    study = study_of(tables, **HEAD, evaluation={"folds": folds}, final=True)
    _, data = hospitals.run(study, tables, reader)
    for settled in data.values():
        drawn = SiteData(settled.folder, study)
        assert not settled.held_back and settled.split(0, "test").equals(drawn.split(0, "test"))
        assert (
            0 < sum(len(drawn.split(k, "train")) - len(settled.split(k, "train")) for k in range(folds)) <= 5
        )
    assert isolated(reader.feature_sums, reader.patients, 4) is None


def test_without_masks_a_grade_of_two_patients_is_held_back(hospitals):
    table = sites(north=(200, 0))["north"].assign(label=["4"] * 2 + ["0", "1", "2"] * 66)
    study = study_of(["north"], **HEAD, task={"images": "fundus", "labels": "grades"})
    assert hospitals.run(study, {"north": table})[1]["north"].held_back == {"north-0", "north-1"}


def test_among_pairs_of_one_photograph_of_each_class_a_lone_one_is_held_back(hospitals):
    table = draw_patients("north", 40, np.random.default_rng(0), second_eye=1).assign(label=["0", "2"] * 40)[
        1:
    ]
    found, data = hospitals.run(study_of(["north"]), {"north": table})
    assert data["north"].held_back == {"north-0"}
    assert found.sites["north"].models["fedavg/global"].pooled.metrics["auc"].value > 0.5


def test_a_site_checks_its_own_line_in_the_list_of_covers(hospitals):
    rare = sites(north=(200, 0.025), south=(200, 0.025))
    study, ample = study_of(rare, **HEAD, **FOLDS), [Cover(lends=5, needs="nothing")] * 2
    for forge in (
        lambda told: told | {"north": ample},
        lambda told: told | {"ghost": ample},
        lambda told: {},
    ):
        assert refusal(hospitals, study, rare, forge=forge) == "keys"


def test_a_small_site_is_not_exposed_by_a_study_without_it(hospitals):
    tables = sites(north=(200, 0.4), south=(200, 0.4), small=(40, 0.2))
    hospitals.run(study_of(tables, **HEAD, **FOLDS), tables)
    two = ["north", "south"]
    assert refusal(hospitals, study_of(two, **HEAD, **FOLDS), tables) == "other_sites"
    hospitals.run(study_of(two, **HEAD, **FOLDS, seed=1), tables)
    # The small site's sums were covered under one seed, and nobody can vouch for two.
    assert refusal(hospitals, study_of(tables, **HEAD, **FOLDS, seed=2), tables) == "small_group"


def test_another_study_under_the_id_of_a_run_is_checked_afresh(hospitals):
    rare, run = sites(north=(200, 0.025), south=(200, 0.4)), str(uuid.uuid4())
    hospitals.run(study_of(rare, **HEAD, **FOLDS), rare, run=run)
    assert (
        refusal(hospitals, study_of(rare, **HEAD, **FOLDS, privacy=UNMASKED), rare, run=run) == "small_group"
    )
