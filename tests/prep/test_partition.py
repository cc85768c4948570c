import numpy as np
import pandas as pd
import pytest

from prep.commands import run
from site_data_prep.partition import Shares, sites_by_shares
from site_data_prep.site import Preprocessing, SiteInfo, read_site, write_info
from site_data_prep.tables import write_csv


def manifest(seed=0, patients=150):
    """One to three photographs a patient. 30% of the patients have the label 2."""
    random = np.random.default_rng(seed)
    patient = np.repeat(np.arange(patients), random.integers(1, 4, patients))
    names = [f"{number}.jpg" for number in range(len(patient))]
    return pd.DataFrame(
        {
            "image": [f"images/{name}" for name in names],
            "source": names,
            "patient": [f"P{number}" for number in patient],
            "label": np.where(patient % 10 < 3, "2", "0"),
            "Clinic": np.array(["St Mary's", "ST MARY'S ", "../Zürich", ""])[patient % 4],
        }
    )


@pytest.fixture
def site(tmp_path):
    folder, table = tmp_path / "site", manifest()
    table.loc[table.index[table["patient"].duplicated() & (table["Clinic"] == "")][0], "Clinic"] = "../Zürich"
    (folder / "images").mkdir(parents=True)
    for image in table["image"]:
        (folder / image).write_text(image)
    write_csv(folder / "manifest.csv", table)
    fundus = Preprocessing(images="fundus", method="otsu")
    write_info(
        folder,
        SiteInfo(preprocessing=fundus, grading_scale="icdr", has_patient_ids=True, kept=1, excluded={}),
    )
    return folder


def partition(site, *flags, name="parts"):
    """Each part's manifest, once it is checked that together they are the site."""
    out = site.with_name(name)
    run("partition", site, "--out", out, *flags)
    whole_info, whole = read_site(site)
    parts = {}
    for folder in sorted(out.iterdir()):
        info, rows = read_site(folder)
        assert (info.preprocessing, info.kept) == (whole_info.preprocessing, len(rows))
        assert all((folder / image).read_text() == image for image in rows["image"])
        parts[folder.name] = rows
    assert sorted(pd.concat(parts.values())["source"]) == sorted(whole["source"])
    assert sum(rows["patient"].nunique() for rows in parts.values()) == whole["patient"].nunique()
    return parts


def positive_shares(parts):
    return [(rows["label"] == "2").mean() for rows in parts.values()]


def test_by_a_column_a_patient_at_two_clinics_goes_whole_to_one(site):
    parts = partition(site, "--by", "clinic")
    assert list(parts) == ["st-mary-s", "unknown", "zurich"]
    assert parts["st-mary-s"]["patient"].nunique() == 76
    assert "several values of 'Clinic': 1" in run(
        "partition", site, "--out", site.with_name("again"), "--by", "clinic"
    )


def test_even_sites_have_the_same_size_and_mix(site):
    parts = partition(site, "--sites", 4)
    assert np.ptp([len(rows) for rows in parts.values()]) <= 2
    assert np.ptp(positive_shares(parts)) < 0.03


def test_sizes_and_labels_are_skewed_independently(site):
    parts = partition(site, "--sites", 3, "--size-ratio", 4)
    skewed = partition(site, "--sites", 3, "--size-ratio", 4, "--label-alpha", 0.1, name="skewed")
    for each in (parts, skewed):
        sizes = np.array([len(rows) for rows in each.values()])
        assert sizes == pytest.approx(sizes.sum() * np.array([4, 2, 1]) / 7, abs=3)
    assert np.ptp(positive_shares(parts)) < 0.04
    assert np.ptp(positive_shares(skewed)) > 0.3


@pytest.mark.parametrize("seed", range(15))
def test_no_site_is_empty_and_the_seed_repeats_the_deal(seed):
    random = np.random.default_rng(seed)
    sites = int(random.integers(2, 12))
    table = manifest(seed, patients=sites + int(random.integers(0, 20)))
    shares = Shares(sites, random.choice([1, 5, 1000]), random.choice([None, 0.01, 1.0]), seed)
    dealt = sites_by_shares(table, shares)
    assert dealt.nunique() == sites
    assert sorted(dealt.index) == sorted(set(table["patient"]))
    assert dealt.equals(sites_by_shares(table.sample(frac=1, random_state=seed), shares))


@pytest.mark.parametrize(
    ("flags", "exit_code", "message"),
    [
        ([], 2, "Give one of"),
        (["--by", "Clinic", "--sites", 2], 2, "Give one of"),
        (["--by", "Clinic", "--seed", 1], 2, "go with --sites"),
        (["--by", "ward"], 1, "'Clinic'"),
        (["--sites", 151], 1, "which is 150"),
        (["--sites", 2, "--label-alpha", 0], 1, "above 0"),
        (["--sites", 2, "--size-ratio", "nan"], 1, "from 1 up"),
    ],
)
def test_mistakes_get_a_message_and_write_nothing(site, flags, exit_code, message):
    assert message in run("partition", site, "--out", site.with_name("parts"), *flags, exit_code=exit_code)
    assert not site.with_name("parts").exists()


def test_an_existing_folder_is_not_overwritten(site):
    assert "not empty" in run("partition", site, "--out", site, "--sites", 2, exit_code=1)
