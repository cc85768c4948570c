"""Over small, lopsided and changing synthetic cohorts, no few patients follow from all that left."""

from collections import Counter
from contextlib import suppress

import numpy as np
import pandas as pd

from groups.curious_reader import Reader, isolated
from groups.paper_sites import HEAD, Hospitals, draw_patients, study_of
from ocufed.messages import Refusal

MIN_CELL = 4
SEEDS = range(12)


def changed(site, table, rng):
    """The same site after a withdrawal, a few arrivals, or a new grade."""
    change, patient = rng.integers(3), table["patient"] == rng.choice(table["patient"])
    if change == 0:
        return table[~patient]
    if change == 1:
        return pd.concat(
            [table, draw_patients(site, rng.integers(1, 4), rng, first=rng.integers(100, 10**6))]
        )
    return table.assign(
        label=table["label"].mask(patient, "3" if table["label"][patient].iloc[0] < "2" else "0")
    )


def read_three_studies(folder, seed, min_cell):
    """Return the reader of a study and of its two reruns after changes, and how many of the three ran."""
    rng, reader, hospitals, ran = np.random.default_rng(seed), Reader(), Hospitals(folder, min_cell), 0
    tables = {
        site: draw_patients(
            site, rng.integers(24, 60), rng, rng.choice([0.1, 0.3, 0.5]), rng.choice([0, 0.05, 1])
        )
        for site in ("north", "south")
    }
    settings = {
        "task": {"images": "fundus", "labels": "grades" if seed % 4 == 3 else "referable"},
        "evaluation": {"folds": [1, 2, 3][seed % 3], "split": "stable" if seed % 5 == 4 else "stratified"},
        "privacy": {"secure_aggregation": seed % 6 != 0},
        "final": True,
    }
    study = study_of(tables, **settings, **({} if seed % 4 == 3 else HEAD))
    for _ in range(3):
        with suppress(Refusal):
            hospitals.run(study, tables, reader)
            ran += 1
        tables["north"] = changed("north", tables["north"], rng).reset_index(drop=True)
    return reader, ran


def test_the_reader_isolates_no_small_group(tmp_path):
    studies = equations = 0
    for seed in SEEDS:
        reader, ran = read_three_studies(tmp_path / str(seed), seed, MIN_CELL)
        assert reader.small_group(MIN_CELL) is None, seed
        studies += ran
        equations += len(reader.feature_sums) + sum(map(len, reader.photograph_counts.values()))
    # Refusing everything would pass the test above.
    assert studies >= 2 * len(SEEDS) and equations > 1000


def test_without_the_minimum_the_same_reader_finds_one_every_time(tmp_path):
    kinds = Counter()
    for seed in SEEDS[:4]:
        reader, ran = read_three_studies(tmp_path / str(seed), seed, 1)
        kind, patients = reader.small_group(MIN_CELL)
        assert ran == 3 and len(patients) < MIN_CELL
        kinds[kind] += 1
    assert kinds["features"] and kinds["photographs"]


def test_twelve_clinics_of_thirty_cover_for_each_other(tmp_path):
    rng = np.random.default_rng(0)
    tables = {f"clinic{k}": draw_patients(f"clinic{k}", 30, rng, 0.27) for k in range(12)}
    study, reader = study_of(tables, **HEAD, evaluation={"folds": 5}, final=True), Reader()
    found, data = Hospitals(tmp_path, 5).run(study, tables, reader)
    assert not any(each.held_back for each in data.values())
    assert all(site.models["fedavg/global"].pooled.metrics["auc"].value for site in found.sites.values())
    # The first eight of each clinic are its diseased patients. One clinic's sums alone would give some away.
    ill = reader.patients[reader.patients.str.split("-").str[1].astype(int) < 8]
    assert isolated(reader.feature_sums, ill, 5) is None
    assert isolated(reader.feature_sums, ill[ill.str.startswith("clinic0-")], 5)
