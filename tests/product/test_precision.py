"""What `check` expects of a site's intervals."""

from evaluation.synthetic_scores import make_study
from ocufed.checks.precision import expected_intervals
from ocufed.data.site import SiteData
from site_data_prep.tables import read_csv, write_csv
from small_sites import make_site


def test_patients_with_a_photograph_of_each_class_give_an_auc(tmp_path):
    site = make_site(tmp_path, [0, 3] * 8)
    manifest = read_csv(site / "manifest.csv")
    write_csv(
        site / "manifest.csv", manifest.assign(patient=manifest.groupby("label").cumcount().astype(str))
    )
    data = SiteData(site, make_study(), external=True)
    told = expected_intervals(data, min_cell=5)
    assert told.startswith(
        "tests 8 patients, 8 of them positive and 8 with a negative photograph: AUC 0.90 ("
    )
